"""The proxy that stands in for the radio."""
