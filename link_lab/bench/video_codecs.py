"""The rivals: ordinary codecs through ffmpeg, each at the frame rate, size and quality that suit it best."""

import math
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

from link_core.arrays import Image, resize
from link_core.errors import InputError
from link_lab.bench.clip import Clip
from link_lab.bench.judge import Judge, Score

CODECS = {
    "av1": (63, "ivf", "-c:v libaom-av1 -usage realtime -cpu-used 7 -lag-in-frames 0 -b:v 0"),
    "h265": (51, "hevc", "-c:v libx265 -tune zerolatency -x265-params log-level=none:info=0"),
    "h264": (51, "h264", "-c:v libx264 -tune zerolatency"),
}
"""The coarsest CRF, the container and the options."""
_FRAME_RATES = (2.5, 5, 8.3, 12.5, 25)
_HEIGHTS = (120, 180, 240, 360, 480, 720)
_BITS_PER_PIXEL = 0.016
"""About where these codecs do best; the candidates are the settings nearest to it."""
_RACE = ((8, 1 / 6), (3, 5 / 12), (1, 1))
"""How many candidates are judged on what share of the frames."""


@dataclass(frozen=True)
class Coded:
    """Every `step`th frame, at `size`."""

    clip: Clip
    path: Path
    step: int
    size: tuple[int, int]
    crf: int
    kbps: float

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]}, {self.clip.fps / self.step:.3g} fps, CRF {self.crf}"

    def shown(self) -> Iterator[Image]:
        """The last frame decoded, for each source frame."""
        with av.open(self.path) as container:
            for frame in container.decode(video=0):
                yield from [frame.to_ndarray(format="rgb24")] * self.step

    def judged(self) -> dict[int, Image]:
        originals = self.clip.originals
        return {
            at: resize(image, *originals[at].shape[1::-1]) for at, image in enumerate(self.shown()) if at in originals
        }


class Rival:
    def __init__(self, codec: str, clip: Clip, scratch: Path) -> None:
        if codec not in CODECS:
            raise InputError(f"no codec {codec!r}; choose from {', '.join(CODECS)}")
        if shutil.which("ffmpeg") is None:
            raise InputError("comparing with video codecs needs ffmpeg, with libaom, libx265 and libx264")
        self._codec, self._clip, self._scratch = codec, clip, scratch
        self._made: dict[tuple[int, tuple[int, int], int], Coded] = {}

    def _raw(self, step: int, size: tuple[int, int]) -> Path:
        path = self._scratch / f"{step}-{size[1]}.yuv"
        if not path.exists():
            with path.open("wb") as raw:
                for index, frame in enumerate(self._clip.source.frames()):
                    if index % step == 0:
                        raw.write(cv2.cvtColor(frame.scaled(*size), cv2.COLOR_RGB2YUV_I420).tobytes())
        return path

    def _encode(self, step: int, size: tuple[int, int], crf: int) -> Coded:
        if (step, size, crf) not in self._made:
            _, container, options = CODECS[self._codec]
            path = self._scratch / f"{step}-{size[1]}-{crf}.{container}"
            source = f"-f rawvideo -pix_fmt yuv420p -s {size[0]}x{size[1]} -r {self._clip.fps / step:.4f} -i".split()
            settings = f"{options} -g 9999 -crf {crf} -threads 1 -f {container}".split()
            command = [
                "ffmpeg",
                "-nostdin",
                "-v",
                "error",
                "-y",
                *source,
                str(self._raw(step, size)),
                *settings,
                str(path),
            ]
            if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise InputError(f"ffmpeg cannot encode {self._codec}: {result.stderr.strip().splitlines()[-1]}")
            with av.open(path) as coded:
                kbps = self._clip.kbps(sum(packet.size for packet in coded.demux(video=0)))
            self._made[step, size, crf] = Coded(self._clip, path, step, size, crf, kbps)
        return self._made[step, size, crf]

    def _finest_within(self, step: int, size: tuple[int, int], kbps: float) -> Coded | None:
        best = self._encode(step, size, CODECS[self._codec][0])
        if best.kbps > kbps:
            return None
        too_fine = 9
        while best.crf - too_fine > 1:
            guess = best.crf - round(math.log(kbps / best.kbps) * 8)
            coded = self._encode(step, size, min(max(guess, too_fine + 1), best.crf - 1))
            best, too_fine = (coded, too_fine) if coded.kbps <= kbps else (best, coded.crf)
        return best

    def best_within(self, kbps: float, judge: Judge) -> tuple[Coded, Score] | None:
        clip = self._clip
        steps = {max(1, round(clip.fps / fps)) for fps in _FRAME_RATES}
        heights = {min(height, clip.height) // 2 * 2 for height in _HEIGHTS}
        shapes = [
            (step, (round(height * clip.width / clip.height / 2) * 2, height)) for step in steps for height in heights
        ]
        shapes.sort(
            key=lambda shape: abs(np.log(1000 * kbps * shape[0] / clip.fps / math.prod(shape[1]) / _BITS_PER_PIXEL))
        )
        field: list[Coded] = []
        for step, size in shapes:
            if len(field) < _RACE[0][0] and (coded := self._finest_within(step, size, kbps)):
                field.append(coded)
        scores: dict[Coded, Score] = {}
        for count, share in _RACE:
            sample = clip.judged[: math.ceil(share * len(clip.judged))]
            scores = {coded: judge.score(clip.originals, coded.judged(), sample) for coded in field[:count]}
            field = sorted(scores, key=lambda coded: (-np.nan_to_num(scores[coded].f1), -scores[coded].object_psnr_db))
        return (field[0], scores[field[0]]) if field else None
