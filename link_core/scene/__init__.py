"""Scene mode's codecs, motion model and shared state."""
