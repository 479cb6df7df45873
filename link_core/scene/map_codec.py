"""Binary maps as bytes: `compact` (context-coded, lossless) or the paper's JPEG."""

import io
import struct
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import constriction
import numpy as np
import PIL.Image

from link_core.arrays import Array, Mask
from link_core.errors import PeerError
from link_core.range_coding import decoder_of, shortest_bytes

MapCodec = Literal["compact", "jpeg"]
MAX_MAP_PX = 2**18
CONTEXTS = 1024
JPEG_QUALITY = 75
_WIDE, _JPEG = 254, 255
_NEIGHBOURS = ((-2, -1), (-2, 0), (-2, 1), (-1, -2), (-1, -1), (-1, 0), (-1, 1), (-1, 2), (0, -2), (0, -1))


def contexts(mask: Mask) -> Array:
    """Each pixel's ten already-coded neighbours as one number."""
    height, width = mask.shape
    padded = np.pad(mask.astype(bool), 2).astype(np.int32)
    result = np.zeros(mask.shape, np.int32)
    for dy, dx in _NEIGHBOURS:
        result = result << 1 | padded[2 + dy : 2 + dy + height, 2 + dx : 2 + dx + width]
    return result


@cache
def _models() -> list[Any]:
    """The table is part of the wire format: the chance of a set pixel in each context, in 65,536ths."""
    table = files(__package__).joinpath("map_contexts.txt").read_text().split()
    return [constriction.stream.model.Bernoulli(int(count) / 65536, perfect=False) for count in table]


def encode_map(mask: Mask, codec: MapCodec = "compact") -> bytes:
    mask = mask.astype(bool)
    if codec == "jpeg":
        jpeg = io.BytesIO()
        PIL.Image.fromarray(mask * np.uint8(255)).save(jpeg, "JPEG", quality=JPEG_QUALITY)
        return jpeg.getvalue()
    height, width = mask.shape
    encoder, models = constriction.stream.queue.RangeEncoder(), _models()
    pixels, context = mask.ravel().astype(np.int32), contexts(mask).ravel()
    starts = [0, *(np.flatnonzero(np.diff(context)) + 1).tolist(), len(pixels)]
    for start, end in zip(starts, starts[1:], strict=False):
        encoder.encode(pixels[start:end], models[context[start]])
    size = bytes([width, height]) if max(width, height) < _WIDE else struct.pack(">BHH", _WIDE, width, height)
    return size + shortest_bytes(encoder)


def map_size(data: bytes) -> tuple[int, int]:
    """Width and height, checked against the limit without decoding anything."""
    try:
        if data[0] == _JPEG:
            width, height = PIL.Image.open(io.BytesIO(data), formats=["JPEG"]).size
        else:
            width, height = struct.unpack_from(">xHH" if data[0] == _WIDE else "BB", data)
    except (IndexError, OSError, struct.error, PIL.Image.DecompressionBombError) as error:
        raise PeerError("a map has a bad header") from error
    if not 0 < width * height <= MAX_MAP_PX or max(width, height) > 4096:
        raise PeerError(f"a map of {width}x{height} is empty or over {MAX_MAP_PX} pixels")
    return width, height


def decode_map(data: bytes) -> Mask:
    """Returns [y, x] bool."""
    width, height = map_size(data)
    try:
        if data[0] == _JPEG:
            return np.asarray(PIL.Image.open(io.BytesIO(data), formats=["JPEG"]).convert("L")) > 127
        return _decode_compact(data[5 if data[0] == _WIDE else 2 :], width, height)
    except (OSError, AssertionError) as error:  # constriction reports impossible data as an AssertionError
        raise PeerError("a map does not decode") from error


def _decode_compact(payload: bytes, width: int, height: int) -> Mask:
    decode, models = decoder_of(payload).decode, _models()
    rows = [[0] * (width + 2)] * 2
    for _ in range(height):
        far, near, row = rows[-2], rows[-1], list[int]()
        context = far[0] << 7 | near[0] << 3 | near[1] << 2
        for x in range(width):
            context = (context << 1 & 0b1101111010) | far[x + 1] << 7 | near[x + 2] << 2 | (row[-1] if x else 0)
            row.append(decode(models[context]))
        rows.append([*row, 0, 0])
    return np.array(rows[2:], bool)[:, :width]
