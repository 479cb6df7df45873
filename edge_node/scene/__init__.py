"""Scene mode's sender."""
