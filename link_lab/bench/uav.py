"""UAV mode against its baselines on a folder of pictures, or through outages on a video."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import cv2
import numpy as np

from edge_node.frames import Frame
from edge_node.sources import Source
from edge_node.uav.slot_scheduler import best_shares
from link_core.arrays import Image, psnr_db
from link_core.config import changed
from link_core.errors import InputError
from link_core.settings import Settings
from link_lab.bench import uav_baselines as rivals
from link_lab.lockstep import Moment, play
from link_lab.panels import side_by_side
from link_lab.progress import progress_bar
from link_lab.report import Report
from link_models.catalogue import find_model

OURS = {
    "semlink": {},
    "paper-scheduler": {"scheduler": "paper"},
    "uniform-scheduler": {"scheduler": "uniform"},
    "no-generation": {"texture": "none"},
    "uniform-no-generation": {"scheduler": "uniform", "texture": "none"},
}
SCHEMES = (*OURS, "deepjscc", "deepjscc-scheduled", "linear", "avif")
_MARGINS = (1.0, 0.85, 0.7, 0.55, 0.4)
_BLOCKAGE = {"name": "blockage"}
SWEEPS: dict[str, tuple[str, str, Sequence[float], Callable[[Any], Mapping[str, Any]]]] = {
    "budget": ("Steady SNR", "symbols", (512, 2048, 8192, 32768), lambda x: {"channel": "awgn", "uav": {"symbols": x}}),
    "snr": (
        "Blockage, true forecast",
        "SNR (dB)",
        (5, 10, 15, 20, 25),
        lambda x: {"channel": _BLOCKAGE | {"snr_db": x}, "uav": {"forecast_error_db": 0}},
    ),
    "error": (
        "Blockage",
        "forecast error (dB)",
        (0, 3, 6, 10),
        lambda x: {"channel": _BLOCKAGE, "uav": {"forecast_error_db": x}},
    ),
}
"""A heading, the axis, its values, and the settings for each."""


def ssim(original: Image, result: Image) -> float:
    """Wang et al. 2004, with its 11-pixel Gaussian window, averaged over RGB."""
    a, b = original.astype(np.float32), result.astype(np.float32)
    mean_a, mean_b, power, cross = (cv2.GaussianBlur(x, (11, 11), 1.5) for x in (a, b, a * a + b * b, a * b))
    means, c1, c2 = mean_a**2 + mean_b**2, 2.55**2, 7.65**2
    return float(
        (
            (2 * mean_a * mean_b + c1) * (2 * (cross - mean_a * mean_b) + c2) / ((means + c1) * (power - means + c2))
        ).mean()
    )


class _Contest:
    def __init__(self, images: list[Image]) -> None:
        self.images, self._avifs = images, [rivals.Avif(image) for image in images]

    def _mean_psnr(self, results: list[Image]) -> float:
        return float(np.mean(list(map(psnr_db, self.images, results))))

    def scores(self, results: list[Image]) -> dict[str, float]:
        return {"psnr_db": self._mean_psnr(results), "ssim": float(np.mean(list(map(ssim, self.images, results))))}

    def results(self, scheme: str, settings: Settings) -> list[Image]:
        if scheme in OURS:
            shown: list[Image] = []
            frames = (Frame.of(image, 100 * index) for index, image in enumerate(self.images))
            play(
                changed(settings, {"uav": OURS[scheme]}), frames, lambda moment: shown.append(moment.shown), stills=True
            )
            return shown
        horizons = list(islice(rivals.horizons(settings), len(self.images)))
        if scheme == "linear":
            return list(map(rivals.linear_analog, self.images, horizons))
        if scheme == "avif":
            sure = settings.channel.name == "awgn" or settings.uav.forecast_error_db == 0
            if settings.channel.name == "awgn":  # a steady SNR is known exactly
                horizons = list(
                    islice(rivals.horizons(changed(settings, {"uav": {"forecast_error_db": 0}})), len(self.images))
                )
            tries = (
                list(map(partial(rivals.digital, margin=m), self._avifs, self.images, horizons))
                for m in _MARGINS[: 1 if sure else None]
            )
            return max(tries, key=self._mean_psnr)
        rival = partial(rivals.deepjscc, find_model("deepjscc", settings.models))
        return list(
            map(partial(rival, rule=best_shares) if scheme == "deepjscc-scheduled" else rival, self.images, horizons)
        )


def _sweep(contest: _Contest, settings: Settings, report: Report, sweep: str, schemes: Sequence[str]) -> None:
    heading, axis, values, settings_at = SWEEPS[sweep]
    if sweep == "budget":  # with nothing lost, these are all the same
        schemes = [scheme for scheme in schemes if scheme in ("semlink", "deepjscc", "linear", "avif")]
    scores, examples = dict[tuple[str, float], dict[str, float]](), [("source", contest.images[0])]
    with progress_bar(sweep) as progress:
        for scheme in schemes:
            for value in values:
                progress(len(scores), len(schemes) * len(values))
                results = contest.results(scheme, changed(settings, settings_at(value)))
                scores[scheme, value] = contest.scores(results)
                examples += [(scheme, results[0])] * (value == values[2])
    for metric, label in (("psnr_db", "PSNR (dB)"), ("ssim", "SSIM")):
        curves = {scheme: (values, [scores[scheme, value][metric] for value in values]) for scheme in schemes}
        rows = [
            {"scheme": scheme} | {f"{x:g}": y for x, y in zip(*curve, strict=True)} for scheme, curve in curves.items()
        ]
        report.table(f"{sweep}_{metric}", f"{heading}: {label} by {axis}", rows)
        report.plot(f"{sweep}_{metric}", f"{heading}: {label}", axis, label, curves, log="x" * (sweep == "budget"))
    report.picture(f"{sweep}_example", f"The first picture, {axis} {values[2]}", side_by_side(examples))


def _outages(settings: Settings, frames: Callable[[], Iterable[Frame]], report: Report) -> None:
    rows = []
    for name, predict in (("predicted", True), ("frozen", False)):
        seen: list[tuple[float, int]] = []

        def note(moment: Moment, seen: list[tuple[float, int]] = seen) -> None:
            if moment.reply and (moment.reply.width or seen):
                seen.append((psnr_db(moment.source, moment.shown), moment.reply.age_ms if moment.reply.width else -1))

        play(changed(settings, {"uav": {"predict": predict}}), frames(), note)
        missed = [psnr for psnr, age_ms in seen if age_ms >= 100]
        rows.append(
            {
                "picture": name,
                "psnr_db": float(np.mean([psnr for psnr, _ in seen])) if seen else None,
                "frames in outage": len(missed),
                "psnr_db in outage": float(np.mean(missed)) if missed else None,
                "blank frames": sum(age_ms < 0 for _, age_ms in seen),
            }
        )
    report.table("outages", f"Video over {settings.channel.name}", rows)


def bench_uav(settings: Settings, report: Report, sweeps: Sequence[str], schemes: Sequence[str], count: int) -> None:
    settings, source = changed(settings, {"mode": "uav"}), Source(settings)
    if not source.pictures:
        _outages(
            changed(settings, {"channel": "a2g"}) if settings.channel.name == "clear" else settings,
            source.frames,
            report,
        )
        return
    for given, known in ((sweeps, [*SWEEPS, "point"]), (schemes, SCHEMES)):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    contest, schemes = _Contest([frame.rgb for frame in islice(source.frames(), count)]), schemes or SCHEMES
    for sweep in sweeps or SWEEPS:
        if sweep == "point":
            rows = [{"scheme": scheme} | contest.scores(contest.results(scheme, settings)) for scheme in schemes]
            report.table(
                "point",
                f"{settings.channel.name} at {settings.channel.snr_db:g} dB, {settings.uav.symbols} symbols",
                rows,
            )
        else:
            _sweep(contest, settings, report, sweep, schemes)
