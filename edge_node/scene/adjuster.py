"""Tells the server of a move of the camera or a change of light, which cost a few bytes for the whole picture."""

import cv2
import numpy as np

from edge_node.scene.alignment import fit_light, light_change
from edge_node.scene.background import Background
from link_core.arrays import Image, resize
from link_core.camera_motion import find_corners, grey, measure_move, rescaled
from link_core.scene.reference import LIGHT_UNITS, SHIFT_UNITS, TURN_UNITS, Reference, corner_travel, move_matrix, relit
from link_core.wire.uplink_pb2 import ReferenceChange

_DRIFT_EVERY_MS = 1000


class Adjuster:
    def __init__(self, background: Background) -> None:
        self._background, self._checked_ms = background, background.born_ms
        self._seen: tuple[Reference, Image] | None = None

    def view(self, shown: Reference, image: Image) -> Image:
        """The server's reference on the map grid."""
        if self._seen is None or self._seen[0] is not shown:
            self._seen = shown, resize(shown.picture(), *image.shape[1::-1])
        return self._seen[1]

    def next(self, shown: Reference, image: Image, time_ms: int, seconds_in_hand: float) -> ReferenceChange | None:
        background, view, grid_px = self._background, self.view(shown, image), shown.width / image.shape[1]
        tolerance_px = grid_px * float(np.interp(seconds_in_hand, (0.5, 6), (1.2, 0.6)))
        if time_ms - self._checked_ms >= _DRIFT_EVERY_MS:
            # A slow drift melts into the background unnoticed, and shows only against what was sent.
            self._checked_ms, before = time_ms, grey(view)
            drift = measure_move(before, after := grey(image), find_corners(before, 50), 0.7)
            if drift is not None and 0.7 < corner_travel(drift, *before.shape[::-1]) < 10:
                aligned = cv2.warpAffine(
                    before, drift[:2], before.shape[::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
                )
                if cv2.norm(aligned, after) < 0.97 * cv2.norm(before, after):
                    background.moved, tolerance_px = rescaled(drift, grid_px), 0
        if corner_travel(moved := background.moved, shown.width, shown.height) > tolerance_px:
            turn = np.array([moved[0, 0] - 1, moved[1, 0]]) * TURN_UNITS
            move = np.round([*turn, *moved[:2, 2] * SHIFT_UNITS]).astype(int).tolist()
            background.moved = moved @ np.linalg.inv(move_matrix(move))
            return ReferenceChange(move=move)
        if max(map(abs, np.subtract(cv2.mean(view), cv2.mean(image)))) < 3:
            return None
        gain, offset = fit_light(view, image)
        if light_change(gain, offset) < 4 or cv2.norm(relit(view, gain, offset), image) > 0.95 * cv2.norm(view, image):
            return None
        return ReferenceChange(light=np.round([*(gain - 1) * LIGHT_UNITS, *offset]).astype(int).tolist())
