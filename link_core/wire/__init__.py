"""Stubs generated from proto/ by scripts/make_stubs.py."""

WIRE_VERSION = 1
