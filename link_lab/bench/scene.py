"""Semlink against video codecs on one clip."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from link_core.settings import Settings
from link_core.video_writer import VideoWriter
from link_lab.bench.clip import Clip
from link_lab.bench.judge import USABLE_F1, Judge
from link_lab.bench.video_codecs import Coded, Rival
from link_lab.lockstep import Moment
from link_lab.panels import side_by_side
from link_lab.progress import progress_bar
from link_lab.report import Report


def usable_kbps(points: Sequence[tuple[float, float]]) -> str:
    """Where (rate, F1) first reaches the usable level, interpolated on the logarithm of the rate."""
    points = sorted(points)
    if any(np.isnan(f1) for _, f1 in points):
        return "the detector finds nothing"
    for index, (kbps, f1) in enumerate(points):
        if f1 >= USABLE_F1:
            if not index:
                return f"{kbps:.2g} or less"
            below_kbps, below_f1 = points[index - 1]
            return f"{np.exp(np.interp(USABLE_F1, (below_f1, f1), np.log([below_kbps, kbps]))):.3g}"
    return f"over {points[-1][0]:.3g}" if points else "cannot go so low"


def _film(clip: Clip, kbps: float, name: str, rival: Coded, path: Path) -> None:
    theirs = rival.shown()
    with VideoWriter(path) as video:

        def write(moment: Moment) -> None:
            rows = [("source", moment.source), (f"Semlink, within {kbps:.1f} kbit/s", moment.shown)]
            video.write(
                side_by_side([*rows, (f"{name.upper()} {rival.kbps:.1f} kbit/s", next(theirs))]), moment.time_ms
            )

        clip.play_at(kbps, write, None)


def bench_scene(
    settings: Settings, report: Report, rates: Sequence[float], codecs: Sequence[str], count: int, from_frame: int
) -> None:
    clip, judge = Clip(settings, count, from_frame), Judge(report.folder / "detections.sqlite")
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as scratch, progress_bar("points") as progress:
        rivals, filmed = {codec: Rival(codec, clip, Path(scratch)) for codec in codecs}, None
        for done, kbps in enumerate(sorted(rates)):
            progress(done, len(rates))
            spent, shown = clip.through_semlink(kbps)
            score = judge.score(clip.originals, shown, clip.judged)
            rows.append({"codec": "semlink", "kbps": spent, **vars(score), "settings": "defaults"})
            for codec, rival in rivals.items():
                if best := rival.best_within(kbps, judge):
                    rows.append({"codec": codec, "kbps": best[0].kbps, **vars(best[1]), "settings": str(best[0])})
                    if codec == codecs[0] and (filmed is None or not filmed[3]):
                        filmed = kbps, codec, best[0], score.f1 >= USABLE_F1
        if filmed:
            _film(clip, *filmed[:3], report.folder / "compare.mp4")
            report.video("At the same rate", report.folder / "compare.mp4")
    own = {codec: [row for row in rows if row["codec"] == codec] for codec in ("semlink", *codecs)}
    for key, label in (("f1", "detector's F1"), ("object_psnr_db", "PSNR of objects (dB)"), ("psnr_db", "PSNR (dB)")):
        curves = {codec: ([row["kbps"] for row in its], [row[key] for row in its]) for codec, its in own.items()}
        report.plot(key, f"Rate and {label}", "kbit/s", label, curves, log="x")
    report.table(
        "points",
        "Rate and quality",
        [row for its in own.values() for row in its],
        f"Judged on {len(clip.judged)} frames.",
    )
    usable = [
        {"codec": codec, "kbps": usable_kbps([(row["kbps"], row["f1"]) for row in its])} for codec, its in own.items()
    ]
    report.table("usable", f"Usable rate (F1 {USABLE_F1:.2f})", usable)
