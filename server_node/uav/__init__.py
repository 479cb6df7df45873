"""UAV mode's receiver."""
