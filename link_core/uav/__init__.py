"""UAV mode's block layout, geometry and flight plans."""
