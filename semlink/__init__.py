"""Semlink's Python client: `semlink.Client` and `semlink.AsyncClient`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from link_core.errors import SemlinkError

if TYPE_CHECKING:
    from semlink.client import AsyncClient, Client
    from semlink.results import Event, Frame, ObjectBox, Stream

__all__ = ["AsyncClient", "Client", "Event", "Frame", "ObjectBox", "SemlinkError", "Stream"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts without gRPC and NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("semlink.client" if name.endswith("Client") else "semlink.results"), name)
