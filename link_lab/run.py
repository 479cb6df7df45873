"""`semlink run`: a source through the whole link, into videos and a report."""

import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge_node.sources import Source
from link_core.arrays import Array, psnr_db
from link_core.errors import InputError
from link_core.frame_messages import encode, map_of, name_of
from link_core.settings import Settings
from link_core.video_writer import VideoWriter
from link_core.wire import query_pb2 as pb
from link_lab import panels
from link_lab.lockstep import Moment, Totals, play
from link_lab.progress import progress_bar
from link_lab.report import Report

_FOLDERS = ("frames", "edge_maps", "maps")
_RATE_WINDOW_MS = 5000


def sample_clip() -> Path:
    """Inside the package when it is installed, and in samples/ in a checkout."""
    packaged = Path(__file__).with_name("campus.mp4")
    return packaged if packaged.exists() else Path(__file__).parent.parent / "samples/campus.mp4"


class _Recorder:
    def __init__(
        self, settings: Settings, out: Path, keep_frames: bool, stack: ExitStack, expected: int | None
    ) -> None:
        self._analog, self._out, self._keep_frames, self._expected = settings.mode == "uav", out, keep_frames, expected
        self._video = stack.enter_context(VideoWriter(out / "video.mp4", "Reconstructed by Semlink"))
        self._compare = stack.enter_context(VideoWriter(out / "compare.mp4", crf=25))
        self._progress = stack.enter_context(progress_bar("frames"))
        self._spent: deque[tuple[int, int]] = deque([(0, 0)])
        self._symbols = settings.uav.symbols
        self.psnr_sum_db = 0.0
        self.seconds: list[tuple[float, float, float, float]] = []
        """Time, kbit/s, PSNR and mean SNR, once a second."""

    def __call__(self, moment: Moment) -> None:
        shown, reply, size = moment.shown, moment.reply or pb.Frame(), panels.panel_size(moment.source)
        self.psnr_sum_db += (quality_db := psnr_db(moment.source, shown))
        self._spent.append((moment.time_ms, moment.uplink_bytes))
        while moment.time_ms - self._spent[1][0] > _RATE_WINDOW_MS:
            self._spent.popleft()
        kbps = 8 * (moment.uplink_bytes - self._spent[0][1]) / max(1000, moment.time_ms - self._spent[0][0])
        snr_db = float(np.mean(reply.horizon.snr_db or [np.nan]))
        if moment.time_ms >= 1000 * len(self.seconds):
            self.seconds.append((moment.time_ms / 1000, kbps, quality_db, snr_db))
        held = map_of(reply)
        held = np.zeros((1, 1), np.uint8) if held is None else held
        if self._analog:
            blocks = reply.horizon.blocks if reply.age_ms < 200 else ()
            middle, cost = ("blocks that arrived", panels.blocks_picture(blocks, size)), f"{self._symbols} symbols"
        else:
            middle, cost = ("map", panels.map_picture(held, size)), f"{kbps:.1f} kbit/s"
        state = name_of(pb.Provenance, reply.provenance).replace("stale", "STALE") if reply.width else "nothing yet"
        self._video.write(shown, moment.time_ms)
        self._compare.write(
            panels.side_by_side([("source", moment.source), middle, (f"{cost}, {state}", shown)]), moment.time_ms
        )
        if self._keep_frames:
            self._save("frames", moment, shown)
            if moment.edge_map is not None:
                self._save("edge_maps", moment, moment.edge_map)
                self._save("maps", moment, held)
        self._progress(moment.index + 1, self._expected)

    def _save(self, folder: str, moment: Moment, image: Array) -> None:
        (self._out / folder).mkdir(exist_ok=True)
        image = cv2.resize(image, moment.source.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        (self._out / folder / f"{moment.index:06d}.png").write_bytes(encode(image, pb.ENCODING_PNG))


def _prepare(out: Path, source: Path) -> None:
    """Clears an earlier run's numbered pictures, unless the source is among what would be replaced."""
    outputs = [
        out.resolve() / name for name in ("video.mp4", "compare.mp4", "rate.png", "quality.png", "snr.png", *_FOLDERS)
    ]
    if source.resolve() == out.resolve() or any(source.resolve().is_relative_to(output) for output in outputs):
        raise InputError(f"{out}: the results would overwrite or mix with the source; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    for folder in _FOLDERS if (out / "report.json").exists() else ():
        for old in (out / folder).glob(f"{'[0-9]' * 6}.png"):
            old.unlink()


def _figures(settings: Settings, source: Source, totals: Totals, psnr: float, wall_s: float) -> dict[str, Any]:
    traffic = totals.traffic
    figures = {
        "mode": settings.mode,
        "channel": settings.channel.name,
        "seed": settings.seed,
        "device": totals.device,
        "frames": totals.frames,
        "duration_s": totals.duration_s,
        "wall_s": wall_s,
        "source_bytes": source.stored_bytes,
        "damaged_packets": source.damaged_packets,
        "uplink_bytes": traffic.uplink_bytes,
        "downlink_bytes": traffic.downlink_bytes,
        "updates_sent": totals.updates_sent,
        "messages_lost": traffic.messages_lost,
        "energy_j": traffic.energy_j,
        "edge_ms_per_frame": totals.edge_ms_per_frame,
        "server_ms_per_frame": totals.server_ms_per_frame,
        "psnr_db": psnr,
        "zone_counts": [{"zone": c.zone, "kind": c.kind, "count": c.count} for c in totals.zone_counts],
    }
    if settings.mode == "uav":
        figures["symbols_per_frame"] = traffic.symbols / max(1, traffic.pictures)
        figures["symbol_power"] = traffic.symbol_energy / max(1, traffic.symbols)
    return figures


def _summary(figures: dict[str, Any]) -> list[str]:
    if figures["mode"] == "uav":
        cost = f"{figures['symbols_per_frame']:,.0f} symbols for each of {figures['updates_sent']} pictures"
    else:
        saving = figures["source_bytes"] / figures["uplink_bytes"]
        cost = f"{figures['uplink_bytes']:,} bytes, {figures['uplink_bytes'] / 125 / figures['duration_s']:.2f} kbit/s"
        cost += f" (the source is {saving:,.{1 if saving < 10 else 0}f} times that)"
    return [
        f"Sent     {cost}",
        f"Channel  {figures['channel']}: {figures['messages_lost']} messages lost, {figures['energy_j']:.3g} J",
        f"Picture  {figures['psnr_db']:.1f} dB PSNR over {figures['frames']} frames"
        + f" ({figures['damaged_packets']} damaged packets skipped)" * bool(figures["damaged_packets"]),
        f"Speed    {figures['duration_s'] / figures['wall_s']:.1f} times real time; "
        f"{figures['edge_ms_per_frame']:.1f} ms a frame "
        f"at the edge, {figures['server_ms_per_frame']:.1f} ms at the server ({figures['device']})",
        *(f"Zone     {count['zone']}: {count['count']} of class {count['kind']}" for count in figures["zone_counts"]),
    ]


def run(settings: Settings, out: Path, keep_frames: bool = False) -> list[str]:
    """Returns the summary."""
    started, source = time.monotonic(), Source(settings)
    if source.live:
        raise InputError("`run` takes a file or a folder; for a live camera use `semlink edge`")
    _prepare(out, Path(source.name))
    with ExitStack() as stack:
        recorder = _Recorder(settings, out, keep_frames, stack, source.expected_frames)
        totals = play(
            settings, source.frames(), recorder, stills=bool(source.pictures), with_map=True, edge_maps=keep_frames
        )
    figures = _figures(settings, source, totals, recorder.psnr_sum_db / totals.frames, time.monotonic() - started)
    report = Report(f"Semlink on {Path(source.name).name}", out, figures)
    report.words("Summary", summary := _summary(figures))
    report.video("Source, what was sent, and what the viewer sees", out / "compare.mp4")
    times_s, kbps, quality_db, snr_db = zip(*recorder.seconds, strict=True)
    if settings.mode == "uav":
        report.plot(
            "snr", "Channel", "time (s)", "mean SNR of the last horizon to arrive (dB)", {"SNR": (times_s, snr_db)}
        )
    else:
        report.plot("rate", "Uplink", "time (s)", "kbit/s over 5 s", {"sent": (times_s, kbps)})
    report.plot("quality", "Picture", "time (s)", "PSNR (dB)", {"shown against source": (times_s, quality_db)})
    return [*summary, f"Report   {report.save()}"]
