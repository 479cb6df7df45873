"""Training and export of every shipped model. Needs the `train` extra."""
