"""Flags that stand for settings, declared once for every command that takes them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from link_core.errors import InputError

Command = Callable[..., None]
_FLAGS: dict[str, tuple[str, type, str, str]] = {
    "mode": ("mode", str, "scene|uav", "scene for a fixed camera (the default), uav for an analog radio."),
    "channel": ("channel.name", str, "NAME", "clear, awgn, fading, satellite, a2g, blockage or trace:FILE."),
    "snr_db": ("channel.snr_db", float, "X", "The channel's SNR (default 15)."),
    "max_kbps": ("max_kbps", float, "K", "The cap on the uplink (default 20)."),
    "symbols": ("uav.symbols", int, "N", "UAV mode's budget for each 256x256 of picture (default 8192)."),
    "plan": ("uav.plan", Path, "FILE", "A flight plan: .plan, .waypoints or CSV."),
    "seed": ("seed", int, "S", "Seeds the channel and the decoder (default 0)."),
    "models": ("models", Path, "DIR", "A bundle from `fit` or `train`, in place of the shipped models."),
    "server": ("server", str, "HOST:PORT", "Where to connect (default 127.0.0.1:50051)."),
    "stream": ("stream", str, "NAME", "The stream's name (default camera)."),
    "listen": ("listen", str, "HOST:PORT", "Where to serve gRPC."),
    "http": ("http", str, "HOST:PORT", "Where to serve HTTP."),
    "data": ("data", Path, "DIR", "Where to keep files (default semlink-data)."),
    "republish": ("republish", str, "URL", "An RTSP server to push every stream to."),
    "secrets": ("security.folder", Path, "DIR", "This role's folder from `semlink secrets`."),
    "loop": ("loop", bool, "", "Play a file again and again."),
}
_ALWAYS = {
    "config": Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML.")],
    "assignments": Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting.")],
    "preset": Annotated[str | None, typer.Option(metavar="paper", help="Each paper's scheme as written.")],
}
LINK_FLAGS = ("mode", "channel", "snr_db", "max_kbps", "symbols", "plan", "seed", "models")


def with_settings(*flags: str) -> Callable[[Command], Command]:
    """Gives a command these flags, and calls it with the settings first. Its `source`, if any, is a setting too."""

    def decorate(command: Command) -> Command:
        options = {
            flag: Annotated[kind | None, typer.Option(f"--{flag.replace('_', '-')}", metavar=metavar, help=text)]
            for flag in flags
            for _, kind, metavar, text in [_FLAGS[flag]]
        }

        @wraps(command)
        def run(config: Path | None, assignments: list[str] | None, preset: str | None, **given: Any) -> None:
            from link_core.config import load_settings

            values = {_FLAGS[flag][0]: given.pop(flag) for flag in flags} | {"source": given.get("source")}
            command(load_settings(config, preset, assignments or (), values), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in (options | _ALWAYS).items()
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return run

    return decorate


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}: in a clone of Semlink, run pip install '.[{extra}]'") from error
