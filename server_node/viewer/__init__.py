"""The web viewer, and pictures for other tools."""
