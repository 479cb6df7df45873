"""`semlink bench speed`: each feature through each interface, beside a baseline timed in the same run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.bench.speed import history, load, pipeline, queries
from link_lab.bench.speed.rig import Rig
from link_lab.report import Report

PARTS = {
    "edge": ("The live edge, on one core", pipeline.edge),
    "run": ("semlink run", pipeline.run),
    "length": ("semlink run, on a clip ten times as long", pipeline.length),
    "uav": ("UAV codec at 256x256, on one core", pipeline.uav_codec),
    "start": ("Start-up", queries.start_up),
    "queries": ("One frame through each interface", queries.interfaces),
    "streams": ("Many streams on one server", load.streams),
    "history": ("A frame from a long history, at 5 kbit/s", history.seeking),
}


def bench_speed(settings: Settings, report: Report, parts: Sequence[str]) -> None:
    if unknown := [part for part in parts if part not in PARTS]:
        raise InputError(f"{unknown[0]!r} is not one of {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        rig = Rig(settings, Path(scratch))
        for part in parts or PARTS:
            report.table(part, PARTS[part][0], list(PARTS[part][1](rig)))
