"""Commands that ask a running server, or steer a running emulator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from link_core.errors import InputError
from semlink.commands.options import with_settings
from semlink.tables import Format, print_rows

if TYPE_CHECKING:
    from link_core.settings import Settings
    from semlink.client import Client
    from semlink.results import Frame

app = typer.Typer()
_TIMES = "ISO 8601, 14:30, or '5m ago'"
StreamName = Annotated[str, typer.Argument(metavar="STREAM")]
PictureFile = Annotated[Path, typer.Option(metavar="FILE", help="A .png, .jpg or .webp to write.")]
At = Annotated[str | None, typer.Option(metavar="TIME", help=f"{_TIMES}; now if left out.")]
Since = Annotated[str | None, typer.Option("--since", "--from", metavar="TIME", help=f"{_TIMES}.")]
Until = Annotated[str | None, typer.Option("--until", "--to", metavar="TIME")]
As = Annotated[Format, typer.Option("--format")]
Json = Annotated[bool, typer.Option("--json", help="The same as --format json.")]


def _client(settings: "Settings") -> "Client":
    from semlink.client import Client

    return Client(settings.server, security=settings.security)


def _check_picture_file(out: Path) -> None:
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise InputError(f"{out}: the name must end in .png, .jpg or .webp")
    out.parent.mkdir(parents=True, exist_ok=True)


def _save(frame: "Frame", out: Path) -> None:
    import PIL.Image

    from link_core.times import format_time, to_ms

    PIL.Image.fromarray(frame.image).save(out, quality=92, compress_level=2)
    state = frame.provenance if frame.health == "live" else f"{frame.provenance}, {frame.health.replace('_', ' ')}"
    print(f"{out}: {frame.stream} at {format_time(to_ms(frame.time))}, {state}, evidence {frame.age_s:.1f} s old")


@app.command()
@with_settings("server", "secrets")
def frame(settings: "Settings", name: StreamName, out: PictureFile, at: At = None) -> None:
    """Save one frame, live or from the history."""
    _check_picture_file(out)
    with _client(settings) as client:
        _save(client.frame(name, at), out)


@app.command()
@with_settings("server", "secrets")
def snapshot(
    settings: "Settings",
    name: StreamName,
    out: PictureFile,
    at: At = None,
    region: Annotated[str, typer.Option(metavar="LEFT,TOP,WIDTH,HEIGHT", help="In pixels; whole if left out.")] = "",
) -> None:
    """Fetch the true pixels of a recent moment from the edge."""
    from link_lab.progress import progress_bar

    _check_picture_file(out)
    numbers = region.replace(",", " ").split()
    if not all(number.isdecimal() for number in numbers):
        raise InputError("a region is left, top, width and height in pixels")
    with _client(settings) as client, progress_bar("bytes") as report:
        result = client.snapshot(name, at, [int(number) for number in numbers], report)
    _save(result, out)


@app.command()
@with_settings("server", "secrets")
def streams(settings: "Settings", form: As = Format.table, json: Json = False) -> None:
    """List the server's streams."""
    from semlink.results import Stream

    with _client(settings) as client:
        print_rows(
            list(Stream.__annotations__), [vars(stream) for stream in client.streams()], Format.json if json else form
        )


@app.command()
@with_settings("server", "secrets")
def events(
    settings: "Settings",
    name: Annotated[str, typer.Argument(metavar="[STREAM]", help="Every stream if left out.")] = "",
    since: Since = None,
    until: Until = None,
    follow: Annotated[bool, typer.Option("--follow", help="Print events as they happen.")] = False,
    counts: Annotated[bool, typer.Option("--counts", help="Count the objects that entered each zone.")] = False,
    form: As = Format.table,
    json: Json = False,
) -> None:
    """List objects that appeared, left or entered a zone, and outages."""
    from semlink.results import Event

    if follow and (counts or since or until):
        raise InputError("--follow cannot go with --counts, --since or --until")
    form = Format.json if json else form
    with _client(settings) as client:
        if counts:
            columns = ["stream", "zone", "kind", "count"]
            rows = [
                dict(zip(columns, (*key, count), strict=True))
                for key, count in client.counts(name, since, until).items()
            ]
            print_rows(columns, rows, form)
        elif follow:
            print_rows(list(Event.__annotations__), map(vars, client.watch_events(name)), form)
        else:
            print_rows(list(Event.__annotations__), [vars(event) for event in client.events(name, since, until)], form)


@app.command()
@with_settings("server", "secrets")
def export(
    settings: "Settings",
    name: StreamName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The MP4 to write.")],
    since: Since = None,
    until: Until = None,
    fps: Annotated[float, typer.Option(min=0.001, max=60)] = 10,
) -> None:
    """Save a stretch of history as MP4, marked as reconstructed."""
    from semlink.export import export_video

    with _client(settings) as client:
        print(f"{out}: {export_video(client, name, out, since, until, fps)} reconstructed frames")


@app.command()
@with_settings("server", "secrets")
def health(settings: "Settings") -> None:
    """Exit with 0 if the service at --server is up."""
    with _client(settings) as client:
        client.check()


@app.command()
def control(
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The emulator.")] = "127.0.0.1:50052",
    channel: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    snr_db: Annotated[float | None, typer.Option(metavar="X")] = None,
    cut: Annotated[bool | None, typer.Option("--cut/--restore", help="Cut the link, or bring it back.")] = None,
    secrets: Annotated[Path | None, typer.Option(metavar="DIR", help="The control folder.")] = None,
) -> None:
    """Change or cut a running emulator's channel."""
    import grpc

    from link_core import rpc
    from link_core.config import load_settings
    from link_core.wire.control_pb2 import SetChannelRequest
    from link_core.wire.control_pb2_grpc import ControlServiceStub

    security, request = (
        load_settings(flags={"security.folder": secrets}).security,
        SetChannelRequest(name=channel, snr_db=snr_db, cut=cut),
    )
    with rpc.open_channel(server, security, grpc) as connection:
        try:
            state = ControlServiceStub(connection).SetChannel(request, timeout=5, metadata=rpc.credentials_of(security))
        except grpc.RpcError as failure:
            raise rpc.error_from(failure, server) from None
    print(f"{state.name} at {state.snr_db:g} dB{', cut' * state.cut}")
