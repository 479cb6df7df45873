"""Scene mode's receiver."""
