"""constriction's range coder works in 32-bit words. These carry its output in bytes or bits, with none to spare."""

from typing import Any, NamedTuple

import constriction
import numpy as np


class Bits(NamedTuple):
    value: int
    length: int

    def padded(self) -> bytes:
        return (self.value << -self.length % 8).to_bytes(-(-self.length // 8))


def prefix_free_bits(encoder: Any) -> Bits:
    """The fewest bits that fall in the coder's final interval whatever follows, so their length is not sent."""
    position, (lower, span) = encoder.pos()
    point = int.from_bytes(encoder.get_compressed()[: position + 1].astype(">u4").tobytes()) << 32
    low, shift = point - (point - lower) % 2**64, span.bit_length() - 1
    if (-(-low >> shift) + 1) << shift > low + span:
        shift -= 1
    return Bits(-(-low >> shift), 32 * position + 64 - shift)


def shortest_bytes(encoder: Any) -> bytes:
    """The fewest bytes that fall in the coder's final interval when zeros follow them."""
    position, (_, span) = encoder.pos()
    words = encoder.get_compressed()[: position + 1].astype(">u4").tobytes()
    point = int.from_bytes(words)
    for shift in (32, 24, 16, 8):
        rounded = -(-point >> shift) << shift
        if rounded - point < (span >> 32) - 2 and rounded.bit_length() <= 8 * len(words):
            return rounded.to_bytes(len(words)).rstrip(b"\0")
    return encoder.get_compressed().astype(">u4").tobytes().rstrip(b"\0")


def decoder_of(data: bytes) -> Any:
    words = np.frombuffer(data + bytes(-len(data) % 4 + 8), ">u4").astype(np.uint32)
    return constriction.stream.queue.RangeDecoder(words)
