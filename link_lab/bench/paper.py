"""The scene paper's results, on this system: Table I and Fig. 2 to 4."""

from collections.abc import Iterator
from itertools import islice

import cv2
import numpy as np

from channel_emulator.link import Link
from edge_node.frames import Frame
from edge_node.sources import Source
from link_core.arrays import Image, resize
from link_core.config import changed
from link_core.scene.map_codec import JPEG_QUALITY
from link_core.scene.motion import Box
from link_core.settings import PRESETS, Settings
from link_core.wire.control_pb2 import Traffic
from link_core.wire.uplink_pb2 import PublishRequest, SceneUpdate
from link_lab.bench.segmentation import bench_segmentation, true_masks
from link_lab.lockstep import Moment, play
from link_lab.panels import side_by_side
from link_lab.report import Report
from link_lab.weather import WEATHERS, add_weather
from link_models import diffusion
from link_models.catalogue import find_model
from link_models.runtime import load_graph

THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.5)
_FAST_RADIO = {"name": "fading", "bandwidth_hz": 1e6}
"""Wide enough for JPEG frames too."""
_STRIP_STEPS = (1000, 600, 300, 150, 60, 20, 0)


def _weathered(settings: Settings, weather: str, count: int) -> Iterator[Frame]:
    rng = np.random.default_rng(settings.seed)
    for frame in islice(Source(settings).frames(), count):
        yield Frame.of(add_weather(frame.rgb, weather, rng), frame.time_ms)


def _jpeg_energy_j(settings: Settings, frames: Iterator[Frame]) -> float:
    link = Link(settings, Traffic(stream=settings.stream))
    for frame in frames:
        jpeg = cv2.imencode(".jpg", frame.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
        start_ms = max(frame.time_ms, link.up.busy_until_ms)
        link.send_up(PublishRequest(scene=SceneUpdate(whole_map=jpeg)), start_ms)
        link.up.due(start_ms)
    return link.traffic.energy_j


def _energy(settings: Settings, report: Report, count: int) -> None:
    ours = changed(settings, {"channel": _FAST_RADIO})
    paper = changed(ours, PRESETS["paper"])

    def energy_j(scheme: Settings, weather: str) -> float:
        return play(scheme, _weathered(settings, weather, count), lambda _: None, wanted=()).traffic.energy_j

    curves: dict[str, list[float]] = {}
    rows = []
    for weather in WEATHERS:
        curves[weather] = [energy_j(changed(paper, {"scene": {"voi_threshold": x}}), weather) for x in THRESHOLDS]
        row = {"weather": weather, "JPEG frames": _jpeg_energy_j(ours, _weathered(settings, weather, count))}
        row |= {f"gate {x:g}": joules for x, joules in zip(THRESHOLDS, curves[weather], strict=True)}
        rows.append(row | {"defaults": energy_j(ours, weather)})
    report.table("energy", f"Energy (J) for {count} frames over fading (Fig. 4)", rows, "The weather is synthetic.")
    lines = {f"paper's scheme, {weather}": (THRESHOLDS, joules) for weather, joules in curves.items()}
    for name in ("JPEG frames", "defaults"):
        lines[f"{name}, clear"] = THRESHOLDS, [float(str(rows[0][name]))] * len(THRESHOLDS)
    report.plot("energy", "Energy against the gate's threshold (Fig. 4)", "threshold", "energy (J)", lines, log="y")


def _denoising_strip(settings: Settings, report: Report, count: int) -> None:
    moments: list[Moment] = []
    play(settings, islice(Source(settings).frames(), count), moments.append, range(0, count, 5), edge_maps=True)
    seen = [(Box(o.left, o.top, o.width, o.height), o.kind, m) for m in moments if m.reply for o in m.reply.objects]
    whole = Box(0, 0, *moments[0].source.shape[1::-1])
    crops = [
        (box.grown(box.width * diffusion.MARGIN, box.height * diffusion.MARGIN), box, kind, m) for box, kind, m in seen
    ]
    if not (inside := [entry for entry in crops if entry[0].within(whole).area > 0.999 * entry[0].area]):
        return
    crop, box, kind, moment = max(inside, key=lambda entry: entry[1].area)
    assert moment.edge_map is not None
    size, traits = (
        (diffusion.SMALL,) * 2,
        diffusion.traits_of(1 if kind == "person" else 2, box.width / box.height, None),
    )
    backdrop = np.median([m.source[crop.slices()] for m in moments], 0).astype(np.uint8)
    shape = cv2.resize(moment.edge_map, whole.pixels()[2:], interpolation=cv2.INTER_NEAREST)[box.slices()] > 0
    condition = diffusion.Condition.of(resize(backdrop, *size), shape, None, traits)
    decoder, guidance = (
        load_graph(find_model("decoder", settings.models), "decoder"),
        PRESETS["paper"]["scene"]["guidance"],
    )
    steps = list(diffusion.denoise(decoder, [condition], [settings.seed], "ancestral", diffusion.TIMESTEPS, guidance))
    panels: list[tuple[str, Image]] = [
        (f"step {left}", diffusion.to_pixels(steps[max(0, len(steps) - 1 - left)][0]).astype(np.uint8))
        for left in _STRIP_STEPS
    ]
    panels.append(("source", moment.source[crop.slices()]))
    strip = side_by_side([(words, resize(image, 2 * size[0], 2 * size[1])) for words, image in panels])
    report.picture("denoising", "Guided ancestral sampling from the map and the reference alone (Fig. 3)", strip)


def bench_paper(settings: Settings, report: Report, count: int, from_frame: int) -> None:
    if true_masks(settings) is not None:
        bench_segmentation(settings, report, from_frame)
    steps, training, held_out = zip(*find_model("decoder", settings.models).card["curve"], strict=True)
    report.plot(
        "loss",
        "The decoder's training (Fig. 2)",
        "step",
        "loss",
        {"training": (steps, training), "held out": (steps, held_out)},
    )
    _denoising_strip(settings, report, count)
    _energy(settings, report, count)
