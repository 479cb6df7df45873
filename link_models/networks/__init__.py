"""Torch definitions, imported only for training and on CUDA."""
