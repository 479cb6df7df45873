"""The three services, and the secrets that guard them."""

import logging
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from semlink.commands.options import LINK_FLAGS, with_settings

if TYPE_CHECKING:
    from link_core.settings import Settings

app = typer.Typer()


def _until_signal(job: Coroutine[Any, Any, None]) -> None:
    import asyncio
    import signal

    from link_core.memory import keep_freed_memory

    async def main() -> None:
        task = asyncio.create_task(job)
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            await task

    keep_freed_memory()
    logging.getLogger().setLevel(logging.INFO)
    asyncio.run(main())


async def _hold(service: AbstractAsyncContextManager[object]) -> None:
    import asyncio

    async with service:
        await asyncio.Event().wait()


@app.command()
@with_settings("server", "stream", "loop", *LINK_FLAGS, "data", "listen", "http", "secrets")
def edge(
    settings: "Settings",
    source: Annotated[str | None, typer.Argument(help="A video file, a folder of pictures or an RTSP URL.")] = None,
) -> None:
    """Send a camera, or every camera in the config, to a server."""
    from edge_node.service import run_edge

    _until_signal(run_edge(settings))


@app.command()
@with_settings("listen", "server", "mode", "channel", "snr_db", "plan", "seed", "http", "secrets")
def channel(settings: "Settings") -> None:
    """Emulate a radio link in front of a server (on 127.0.0.1:50052)."""
    from channel_emulator.service import running_emulator

    _until_signal(_hold(running_emulator(settings)))


@app.command()
@with_settings("listen", "http", "data", "mode", "seed", "models", "republish", "secrets")
def server(settings: "Settings") -> None:
    """Receive streams, keep their history and rebuild frames (on 127.0.0.1:50051)."""
    from server_node.service import running_server

    _until_signal(_hold(running_server(settings)))


@app.command()
def secrets(
    folder: Annotated[Path, typer.Argument(help="Where to write. What is already there is kept.")],
    host: Annotated[list[str] | None, typer.Option(help="A name or address that the server is reached by.")] = None,
    stream: Annotated[
        list[str] | None, typer.Option(help="A stream that the edge may publish (default camera).")
    ] = None,
    edge: Annotated[str, typer.Option(help="The name of this edge's folder; run again for each edge.")] = "edge",
) -> None:
    """Make the certificate and the tokens: one folder for each role."""
    from semlink.secrets import make_secrets

    for role in make_secrets(folder, host or [], stream or ["camera"], edge):
        print(f"--secrets {role}")
