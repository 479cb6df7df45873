"""`semlink bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from link_core.errors import InputError
from semlink.commands.options import LINK_FLAGS, needing, with_settings

if TYPE_CHECKING:
    from link_core.settings import Settings

app = typer.Typer()
SUITES = ("scene", "paper", "segmenter", "uav", "forecast", "speed")


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


@app.command()
@with_settings(*LINK_FLAGS)
def bench(
    settings: "Settings",
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUITE] [SOURCE]",
            help=f"{', '.join(SUITES)}; the mode's own if left out. The source is the bundled clip if left out.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR")] = Path("out/bench"),
    count: Annotated[int, typer.Option(min=1, help="How many frames or pictures to judge.")] = 120,
    from_frame: Annotated[int, typer.Option(min=0, help="Judge no earlier frame.")] = 0,
    rates: Annotated[str, typer.Option(help="scene: mean kbit/s to try.")] = "3,6,12",
    codecs: Annotated[str, typer.Option(help="scene: the rivals; empty for none.")] = "av1,h265,h264",
    sweeps: Annotated[str, typer.Option(help="uav: budget, snr, error, or point for the flags as given.")] = "",
    schemes: Annotated[str, typer.Option(help="uav: a choice of schemes in place of all.")] = "",
    parts: Annotated[
        str, typer.Option(help="speed: a choice of edge, run, length, uav, start, queries, streams, history.")
    ] = "",
) -> None:
    """Measure Semlink against its rivals, on your own footage."""
    from link_core.config import changed
    from link_core.memory import keep_freed_memory
    from link_core.user_files import parse_number
    from link_lab.report import Report
    from link_lab.run import sample_clip

    words = list(words or [])
    suite = words.pop(0) if words and words[0] in SUITES else settings.mode
    if len(words) > 1:
        raise InputError(f"{words[0]!r} is not one of {', '.join(SUITES)}, and a benchmark takes one source")
    if words or suite != "forecast":
        settings = changed(settings, {"source": words[0] if words else str(sample_clip())})
    kbps = [parse_number(rate, "--rates") for rate in _listed(rates)]
    if min(kbps, default=0) <= 0:
        raise InputError("--rates takes positive numbers")
    keep_freed_memory()
    report = Report(f"Semlink benchmark: {suite}{f' on {Path(words[0]).name}' if words else ''}", out)
    with needing("bench"):
        from link_lab.bench import forecast, paper, scene, segmentation, speed, uav

        {
            "scene": lambda: scene.bench_scene(settings, report, kbps, _listed(codecs), count, from_frame),
            "paper": lambda: paper.bench_paper(settings, report, count, from_frame),
            "segmenter": lambda: segmentation.bench_segmentation(settings, report, from_frame),
            "uav": lambda: uav.bench_uav(settings, report, _listed(sweeps), _listed(schemes), count),
            "forecast": lambda: forecast.bench_forecast(settings, report),
            "speed": lambda: speed.bench_speed(settings, report, _listed(parts)),
        }[suite]()
    print(f"\nReport: {report.save()}")
