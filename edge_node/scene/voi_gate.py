"""The paper's value-of-information gate: whole maps, sent when they have changed enough."""

import numpy as np

from edge_node.sender import Allowance
from link_core.arrays import Array, Mask
from link_core.scene.map_codec import encode_map
from link_core.scene.sprite import shrink_shape
from link_core.settings import SceneSettings
from link_core.wire.uplink_pb2 import SceneUpdate

_MAP_PX_PER_BYTE_S = {"jpeg": 4, "compact": 150}


def change_degree(now: Mask, before: Mask) -> float:
    """Eq. 8, and 0 when both maps are empty."""
    total = np.count_nonzero(now) + np.count_nonzero(before)
    return float(np.count_nonzero(now != before) / total) if total else 0.0


def value_of_information(now: Mask, before: Mask, age_s: float, settings: SceneSettings) -> float:
    """Eq. 7 and 9."""
    return settings.age_weight * age_s + settings.change_weight * change_degree(now, before)


class VoiGate:
    def __init__(self, settings: SceneSettings) -> None:
        self._settings = settings
        self._sent: Mask | None = None
        self._sent_ms = 0

    def forget(self) -> None:
        """The server's map is not the one last sent."""
        self._sent = None

    def choose(self, labels: Array, time_ms: int, allowance: Allowance) -> SceneUpdate | None:
        mask, settings = labels > 0, self._settings
        age_s = (time_ms - self._sent_ms) / 1000
        if self._sent is not None and value_of_information(mask, self._sent, age_s, settings) < settings.voi_threshold:
            return None
        area_px = max(64 * 48, allowance.rate_bytes_s * _MAP_PX_PER_BYTE_S[settings.map_codec])
        coded = encode_map(shrink_shape(mask, area_px), settings.map_codec)
        update = SceneUpdate(whole_map=coded, whole_map_kind=int(np.bincount(labels[mask], minlength=1).argmax()))
        if update.ByteSize() > allowance.room_bytes:
            return None
        self._sent, self._sent_ms = mask, time_ms
        return update
