"""Commands that run the whole link on one machine, and that train its models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from semlink.commands.options import LINK_FLAGS, needing, with_settings

if TYPE_CHECKING:
    from link_core.settings import Settings

app = typer.Typer()
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the results.")]
KeepFrames = Annotated[bool, typer.Option("--frames", help="Also write every frame and map as PNG.")]


def _run(settings: "Settings", out: Path, frames: bool) -> None:
    from link_core.memory import keep_freed_memory
    from link_lab.run import run

    keep_freed_memory()
    print(*run(settings, out, frames), sep="\n")


@app.command()
@with_settings(*LINK_FLAGS)
def demo(settings: "Settings", out: Out = Path("out/demo"), frames: KeepFrames = False) -> None:
    """Send the bundled clip through the whole link."""
    from link_core.config import changed
    from link_lab.run import sample_clip

    flying = settings.mode == "uav" and "name" not in settings.channel.model_fields_set
    _run(changed(settings, {"source": str(sample_clip()), "channel": "a2g" if flying else {}}), out, frames)


@app.command()
@with_settings(*LINK_FLAGS)
def run(
    settings: "Settings",
    source: Annotated[str, typer.Argument(help="A video file, or a folder of pictures.")],
    out: Out = Path("out/run"),
    frames: KeepFrames = False,
) -> None:
    """Send any file or folder through the whole link, reproducibly."""
    _run(settings, out, frames)


@app.command()
@with_settings("seed")
def train(
    settings: "Settings",
    data: Annotated[Path, typer.Option(metavar="DIR", help="The training data, laid out as docs/models.md says.")],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="segmenter, decoder, stvae, deepjscc, forecast; or all."),
    ] = None,
    out: Out = Path("out/models"),
    steps: Annotated[int | None, typer.Option(min=1, help="In place of each recipe's own.")] = None,
) -> None:
    """Train models, on a GPU if there is one. Run it again to resume."""
    with needing("train"):
        from link_lab.training.recipes import train_models

    train_models(settings, names or [], data, out, steps)
    print(f"Use them with --models {out}")


@app.command()
@with_settings("seed", "models")
def fit(
    settings: "Settings",
    source: Annotated[str, typer.Argument(metavar="VIDEO", help="A minute or more from one fixed camera.")],
    out: Out = Path("out/fit"),
    minutes: Annotated[float, typer.Option(min=0.01, max=1440, help="How long to train.")] = 5,
) -> None:
    """Tune the segmenter and decoder to one camera, from unlabelled footage."""
    with needing("train"):
        from link_lab.training.fit import fit

    print(*fit(settings, out, minutes), f"Give both edge and server --models {out}", sep="\n")
