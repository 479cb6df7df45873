"""Limits that every hop enforces alike."""

import re

from link_core.errors import InputError, LimitError

MAX_MESSAGE_BYTES = 48 * 2**20
MAX_DIGITAL_BYTES = 2**20
"""For an uplink message that carries no analog symbols."""
MAX_SIDE_PX = 4096
MAX_FRAME_PX = 4096 * 2304
MAX_OBJECTS = 255
MAX_ZONES = 64
MAX_ZONE_POINTS = 256
MAX_TIME_MS = 2**44
GRPC_FRAMING_BYTES = 19


def check_frame_size(width: int, height: int) -> None:
    if min(width, height) < 1 or max(width, height) > MAX_SIDE_PX or width * height > MAX_FRAME_PX:
        raise LimitError(
            f"a picture of {width}x{height} is outside the limit of {MAX_SIDE_PX} a side and 4096x2304 in area"
        )


def check_name(name: str, what: str = "stream") -> str:
    if not (name.isprintable() and re.fullmatch(r"\S(.{0,62}\S)?", name)):
        raise InputError(f"{what} name {name[:80]!r} must be 1 to 64 printable characters, with no space at either end")
    return name
