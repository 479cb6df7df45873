"""The models that the server can show streams with, by version."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from link_core.errors import ConflictError
from link_core.settings import Settings
from link_models.catalogue import Model, find_model
from link_models.runtime import Graph, load_graph, pick_device

log = logging.getLogger(__name__)


class Shelf:
    """A model that a stream has used is copied beside the history, which therefore outlives an upgrade."""

    def __init__(self, settings: Settings, names: Iterable[str]) -> None:
        self.settings, self.device = settings, pick_device(settings.device)
        self._archive = settings.data / "models"
        own = (camera.get("models") for camera in settings.cameras.values())
        bundles = [None, settings.models, *(Path(folder) for folder in own if folder)]
        self._models: dict[tuple[str, str], Model] = {}
        for name in names:
            current = [find_model(name, bundle) for bundle in bundles]
            for model in current:
                model.verify()
            for model in [*(Model(name, folder) for folder in self._archive.glob(f"{name}-*")), *current]:
                self._models[name, model.version] = model

    def model(self, name: str, version: str) -> Model:
        if (name, version) not in self._models:
            held = ", ".join(sorted(version for other, version in self._models if other == name))
            raise ConflictError(
                f"the edge needs {name} model {version[:12]!r} and the server has {held}; give both the same `models`"
            )
        return self._models[name, version]

    def graph(self, name: str, version: str, graph: str) -> Graph:
        return load_graph(self.model(name, version), graph, self.device)

    def keep(self, name: str, version: str) -> None:
        model = self.model(name, version)
        target, partial = self._archive / f"{name}-{model.version}", self._archive / "partial"
        if target.exists():
            return
        try:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            for file_name in (f"{name}.json", *model.card["files"]):
                shutil.copyfile(model.folder / file_name, partial / file_name)
            partial.rename(target)
        except OSError as error:
            log.error("cannot keep a copy of the %s model: %s", name, error.strerror)
