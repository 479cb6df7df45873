"""UAV mode's sender."""
