"""A learned look as bytes: its level, then its integer values, range-coded group by group.

A value v has a chance in proportion to (s / (1 + s)) ** |v|. Its scale s is the level's own, plus a weighted sum of
the magnitudes before it. The weights are float16, so their sums are exact in float64 and every processor agrees.
"""

import math

import constriction
import numpy as np

from link_core.arrays import Array
from link_core.errors import PeerError
from link_core.range_coding import decoder_of, shortest_bytes
from link_core.scene.sprite import LEARNED

LEVELS, VALUES, GROUP, LARGEST = 16, 512, 32, 31
PRIOR_FILE = "decoder_look_prior.bin"
_USUAL_BYTES = (9, 17, 31, 47, 63, 78)
"""At evenly spaced levels, as measured with the shipped model."""
_FAMILY = constriction.stream.model.Categorical(perfect=False)
_MAGNITUDES = np.abs(np.arange(-LARGEST, LARGEST + 1))


def level_for(wanted_bytes: float) -> int:
    return round(float(np.interp(wanted_bytes, _USUAL_BYTES, np.linspace(0, LEVELS - 1, len(_USUAL_BYTES)))))


def picture_level(look: bytes) -> float:
    """For the denoiser, the levels run on past the learned codec's, to looks that are AV1 pictures."""
    return LEVELS + 2 + 3 * math.log2(max(1, len(look) / 60))


def _chances(scales: Array) -> Array:
    ratios = np.ones((len(scales), LARGEST + 1))
    ratios[:, 1:] = (scales / (1 + scales))[:, None]
    return np.ascontiguousarray(ratios.cumprod(1)[:, _MAGNITUDES])


class LookCode:
    def __init__(self, prior: bytes) -> None:
        table = np.frombuffer(prior, "<f2").reshape(LEVELS + VALUES, VALUES).astype(np.float64)
        self._own, self._weights = table[:LEVELS], table[LEVELS:]

    def _added(self, values: Array, first: int) -> Array:
        (used,) = values.nonzero()
        return np.abs(values[used]) @ self._weights[first + used]

    def pack(self, values: Array, level: int) -> bytes:
        encoder = constriction.stream.queue.RangeEncoder()
        encoder.encode(
            (values + LARGEST).astype(np.int32), _FAMILY, _chances(self._own[level] + self._added(values, 0))
        )
        return bytes([LEARNED | level]) + shortest_bytes(encoder)

    def unpack(self, look: bytes) -> tuple[Array, int]:
        level, values = look[0] % LEVELS, np.zeros(VALUES, np.int32)
        decoder, scales = decoder_of(look[1:]), self._own[level].copy()
        for first in range(0, VALUES, GROUP):
            try:
                values[first : first + GROUP] = (
                    decoder.decode(_FAMILY, _chances(scales[first : first + GROUP])) - LARGEST
                )
            except AssertionError as error:  # how constriction reports impossible data
                raise PeerError("a look does not decode") from error
            scales += self._added(values[first : first + GROUP], first)
        return values, level
