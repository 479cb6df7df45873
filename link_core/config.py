"""Gathers settings: defaults, a preset, YAML, SEMLINK_* variables, then flags."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, SecretStr, ValidationError

from link_core.errors import InputError
from link_core.settings import PRESETS, Settings, Zone
from link_core.user_files import read_text

MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_VALUES = 200_000
MAX_CONFIG_DEPTH = 12
Layer = dict[str, Any]


def setting_names(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def _parse_yaml(text: str, origin: str) -> Any:
    """Scalars stay text until a setting's type reads them, so `0123` is a password and `no` a name."""
    seen = 0

    def plain(node: yaml.Node, depth: int) -> Any:
        nonlocal seen
        seen += 1
        if seen > MAX_CONFIG_VALUES or depth > MAX_CONFIG_DEPTH:
            raise InputError(f"{origin}: more than {MAX_CONFIG_VALUES} values or {MAX_CONFIG_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        inherited, own = Layer(), Layer()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise InputError(f"{origin}, line {key.start_mark.line + 1}: a key is repeated or is not text")
            content = plain(value, depth + 1)
            if key.tag.endswith(":merge") and isinstance(content, dict):
                inherited |= content
            else:
                own[key.value] = content
        return inherited | own

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:  # its text quotes the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}, line {line}: not valid YAML (check quotes and indents; use no tabs)") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{origin}: not valid YAML") from None
    return None if root is None else plain(root, 0)


def _nested(key: str, value: Any, origin: str) -> Layer:
    if (
        isinstance(value, str)
        and value[:1] in ("[", "{")
        and not key.endswith(("password", "token", "source", "stream"))
    ):
        value = _parse_yaml(value, origin)
    elif value in ("", "null"):
        value = None
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def _merge(base: Layer, layer: Mapping[str, Any]) -> Layer:
    merged = dict(base)
    for key, value in layer.items():
        if key == "channel" and isinstance(value, str):
            value = {"name": value}
        if isinstance(value, dict):
            merged[key] = _merge(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _without_blanks(layer: Layer) -> Layer:
    """A setting with no value means its default. An unknown key, or a blank camera or zone, stays to be reported."""
    known = {part for name in setting_names() for part in name.split(".")}
    return {
        key: _without_blanks(value) if isinstance(value, dict) and key not in ("zones", "cameras") else value
        for key, value in layer.items()
        if value is not None or key not in known
    }


def _validated(values: Layer, where: str = "") -> Settings:
    try:
        return Settings.model_validate(_without_blanks(values))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        if first["type"] != "extra_forbidden":
            reason = first["msg"].removeprefix("Value error, ")
            raise InputError(f"setting {where}{key}: {reason}" if key else reason) from None
        names = list(setting_names())
        if first["loc"][0] == "zones":
            names = [f"zones.{first['loc'][1]}.{name}" for name in Zone.model_fields]
        sections = sorted({name.rpartition(".")[0] for name in names})
        same_end = [name for name in names if name.endswith("." + str(first["loc"][-1]))]
        nearest = same_end or difflib.get_close_matches(key.lower(), names + sections, 1, 0)
        raise InputError(f"unknown setting {where}{key}; did you mean {nearest[0]}?") from None


def load_settings(
    config: Path | None = None,
    preset: str | None = None,
    assignments: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """`assignments` are key=value texts. `flags` maps dotted keys to values, with None for not given."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    layers = [PRESETS[preset]] if preset else []
    if config is not None:
        layers.append(_parse_yaml(read_text(config, MAX_CONFIG_BYTES), str(config)) or {})
        if not isinstance(layers[-1], dict):
            raise InputError(f"{config}: expected settings as `key: value` lines")
    for name, text in sorted(environment.items()):
        if name.startswith("SEMLINK_") and text:
            layers.append(_nested(name.removeprefix("SEMLINK_").lower().replace("__", "."), text, name))
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError("--set takes key=value")
        layers.append(_nested(key.strip(), text, f"--set {key}"))
    layers += [_nested(key, value, key) for key, value in (flags or {}).items() if value is not None]
    return _validated(reduce(_merge, layers, {}))


def changed(settings: Settings, changes: Mapping[str, Any], where: str = "") -> Settings:
    return _validated(_merge(settings.model_dump(), changes), where)


def camera_settings(settings: Settings) -> list[Settings]:
    """One set for each entry of `cameras`, over the shared ones; or the one `source`."""
    if settings.source is not None and not settings.cameras:
        return [settings]
    if not settings.cameras:
        raise InputError("no source: give a file, a folder or an RTSP URL, or list `cameras` in the config")
    if settings.source is not None:
        raise InputError("give either a source or `cameras`, not both")
    shared = settings.model_copy(update={"cameras": {}})
    cameras = [changed(shared, {"stream": name} | own, f"cameras.{name}.") for name, own in settings.cameras.items()]
    for camera in cameras:
        if camera.source is None:
            raise InputError(f"camera {camera.stream} has no source")
    return cameras


def read_secret(value: SecretStr | None, path: Path | None) -> str | None:
    if path is not None:
        return read_text(path, 4096).strip("\r\n")
    return value.get_secret_value() if value else None
