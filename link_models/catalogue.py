"""Finds model files and checks them against their cards."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from link_core.errors import InputError

SHIPPED = Path(__file__).parent / "weights"


@dataclass(frozen=True)
class Model:
    """One trained model: `NAME.json` is its card, and lists its files with their hashes."""

    name: str
    folder: Path

    @cached_property
    def card(self) -> dict[str, Any]:
        path = self.folder / f"{self.name}.json"
        try:
            card: dict[str, Any] = json.loads(path.read_bytes())
            card["files"][f"{self.name}.safetensors"].upper()
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{path}: the model's card is missing or corrupt") from error
        return card

    @property
    def version(self) -> str:
        return str(self.card["files"][f"{self.name}.safetensors"][:12])

    def read(self, file_name: str) -> bytes:
        path = self.folder / file_name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot read the model file ({error.strerror})") from error
        if hashlib.sha256(content).hexdigest() != self.card["files"].get(file_name):
            raise InputError(f"{path}: the model file is corrupt (its hash differs from its card's)")
        return content

    def verify(self) -> None:
        for file_name in self.card["files"]:
            self.read(file_name)


@cache
def find_model(name: str, bundle: Path | None = None) -> Model:
    """A bundle holds only the models that it replaces."""
    if bundle is None:
        return Model(name, SHIPPED)
    if not (any(bundle.glob("*.json")) and any(bundle.glob("*.onnx"))):
        raise InputError(f"{bundle}: not a folder of models")
    return Model(name, bundle if any(bundle.glob(f"{name}.*")) else SHIPPED)
