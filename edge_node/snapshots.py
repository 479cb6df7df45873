"""Keeps recent true frames, and cuts the ones that are ordered into chunks for the link."""

from collections import deque

import cv2
import numpy as np

from edge_node.frames import Frame
from link_core.scene.picture_codec import encode_picture
from link_core.settings import Settings
from link_core.wire.uplink_pb2 import SnapshotChunk, SnapshotOrder

KEEP_EVERY_MS = 500
MAX_KEPT_BYTES = 64 * 2**20
MAX_WAITING_BYTES = 16 * 2**20
_WANTED_SECONDS = 10
"""Of the budget. Quality gives way to stay near this; resolution never does."""


class Snapshots:
    def __init__(self, settings: Settings) -> None:
        self._keep_ms = settings.snapshot_s * 1000
        self._refusal = "" if self._keep_ms else "this edge keeps no true frames (snapshot_s is 0)"
        if settings.mode == "scene" and not settings.scene.appearance:
            self._refusal = "this edge sends no true frames (scene.appearance is false)"
        self._kept: deque[tuple[int, bytes]] = deque()
        self._kept_bytes = 0
        self._served: deque[int] = deque(maxlen=64)
        self.waiting: deque[SnapshotChunk] = deque()

    def keep(self, frame: Frame) -> None:
        if self._refusal or (self._kept and frame.time_ms - self._kept[-1][0] < KEEP_EVERY_MS):
            return
        bgr = cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2BGR)
        self._kept.append((frame.time_ms, cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()))
        self._kept_bytes += len(self._kept[-1][1])
        while frame.time_ms - self._kept[0][0] > self._keep_ms or self._kept_bytes > MAX_KEPT_BYTES:
            self._kept_bytes -= len(self._kept.popleft()[1])

    def order(self, order: SnapshotOrder, rate_bytes_s: float) -> None:
        """The server repeats an order until it has an answer."""
        if order.id in self._served:
            return
        self._served.append(order.id)
        answer = self._answer(order, rate_bytes_s)
        if isinstance(answer, str):
            self.waiting.appendleft(SnapshotChunk(id=order.id, refusal=answer))
            return
        (captured_ms, data), step = answer, max(100, min(16_000, round(rate_bytes_s / 2)))
        self.waiting.extend(
            SnapshotChunk(
                id=order.id, offset=at, total_bytes=len(data), data=data[at : at + step], captured_ms=captured_ms
            )
            for at in range(0, len(data), step)
        )

    def _answer(self, order: SnapshotOrder, rate_bytes_s: float) -> tuple[int, bytes] | str:
        if self._refusal:
            return self._refusal
        if sum(len(chunk.data) for chunk in self.waiting) > MAX_WAITING_BYTES:
            return "the edge is still sending earlier snapshots"
        captured_ms, jpeg = min(self._kept, key=lambda kept: abs(kept[0] - order.time_ms), default=(0, b""))
        if not jpeg or abs(captured_ms - order.time_ms) > 3 * KEEP_EVERY_MS:
            held_s = (self._kept[-1][0] - self._kept[0][0]) / 1000 if self._kept else 0
            return f"the edge does not have that moment; it holds its camera's last {held_s:.0f} s"
        image = np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB))
        size = f"{image.shape[1]}x{image.shape[0]}"
        if len(order.region) == 4:
            left, top, width, height = order.region
            image = image[top : top + height, left : left + width]
            if not image.size or image.shape[:2] != (height, width):
                return f"the region is not inside the {size} picture"
        for quality in (75, 50, 30):
            data = encode_picture(image, quality)
            if len(data) <= _WANTED_SECONDS * rate_bytes_s:
                break
        return captured_ms, data
