"""Networks, shipped weights and their loader."""
