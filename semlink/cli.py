"""The command line. Commands import what they need when they run, so that --help is instant."""

import logging
import os
import sys

import typer

from link_core.errors import InputError, SemlinkError
from semlink.commands import bench, lab, queries, services

app = typer.Typer(
    help="Keeps a remote camera or drone watchable over a link too thin for video.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (lab.app, bench.app, services.app, queries.app):
    app.add_typer(commands)


def main() -> None:
    # Each stream has its own thread. Libraries' pools would only spin against them.
    for name, value in (
        ("GRPC_VERBOSITY", "NONE"),
        ("OPENCV_FOR_THREADS_NUM", "1"),
        ("OPENCV_LOG_LEVEL", "OFF"),
        ("OPENBLAS_NUM_THREADS", "1"),
    ):
        os.environ.setdefault(name, value)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    try:
        app(prog_name="semlink")
    except (SemlinkError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print("semlink:", " ".join(cause.splitlines()), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
