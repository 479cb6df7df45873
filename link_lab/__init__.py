"""Offline runs, reports, benchmarks and training."""
