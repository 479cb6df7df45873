"""What a patch of a picture is coded as."""

PATCH_PX = 16
STRUCTURE_SYMBOLS = 5
"""Sent for every patch."""
TEXTURE_SYMBOLS = 443
"""The most that one patch can take."""
PRIOR_SYMBOLS = 91
"""The first of them, which the networks model one by one."""
SYMBOLS = STRUCTURE_SYMBOLS + TEXTURE_SYMBOLS
PRICE_BANDS = 5
"""How dear symbols were when a picture's spectra were chosen. Each band has its own code for them."""
