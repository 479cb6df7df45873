"""Reads flight plans: QGroundControl .plan, Mission Planner .waypoints, and CSV."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from link_core.errors import InputError
from link_core.uav.flight import DEFAULT_FLIGHT, Flight
from link_core.user_files import MAX_TABLE_BYTES, parse_number, read_table, read_text

DEFAULT_SPEED_M_S = 15.0
_EARTH_RADIUS_M = 6_371_000
_MAX_RANGE_M = 2_000_000
# MAVLink's commands and frames.
_GO_TO = {16, 17, 18, 19, 22, 31, 82, 84}
_LAND, _RETURN, _CHANGE_SPEED = {21, 85}, 20, 178
_ABOVE_SEA = {0, 5}
_GLOBAL_FRAMES = _ABOVE_SEA | {3, 6, 10, 11}


class _Item(NamedTuple):
    where: str
    command: int
    frame: int
    values: list[float]
    """Four parameters, latitude, longitude and altitude."""


def _local(where: str, place: list[float], home: list[float]) -> list[float]:
    latitude, longitude = place[:2]
    if abs(latitude) > 90 or abs(longitude) > 180:
        raise InputError(f"{where}: {latitude:g}, {longitude:g} is not a latitude and longitude")
    east = math.radians((longitude - home[1] + 180) % 360 - 180) * math.cos(math.radians(home[0])) * _EARTH_RADIUS_M
    north = math.radians(latitude - home[0]) * _EARTH_RADIUS_M
    if math.hypot(east, north) > _MAX_RANGE_M:
        raise InputError(f"{where}: more than {_MAX_RANGE_M // 1000} km from home")
    return [east, north]


def _finish(path: Path, points: list[list[float]], speeds: list[float]) -> Flight:
    flight = Flight.through(np.array(points).reshape(-1, 3), np.array(speeds))
    if not 0 < flight.times_s[-1] < math.inf:
        raise InputError(f"{path}: holds no route")
    return flight


def _fly(path: Path, home: list[float], items: list[_Item], speed: float) -> Flight:
    points, speeds = [[0.0, 0.0, 0.0]], []
    for where, command, frame, values in items:
        here, legs = points[-1], list[list[float]]()
        if command == _CHANGE_SPEED and values[1] > 0 and values[0] in (0, 1):
            speed = values[1]
        elif command == _RETURN:
            legs = [[0, 0, here[2]], [0, 0, 0]]
        elif command in _GO_TO | _LAND:
            if frame not in _GLOBAL_FRAMES:
                raise InputError(f"{where}: coordinate frame {frame} is not latitude, longitude and altitude")
            place = _local(where, values[4:], home) if any(values[4:6]) else here[:2]
            # Survey tools also write heights above home under the sea-level frame; no route is underground.
            height = values[6] - home[2] if frame in _ABOVE_SEA and values[6] >= home[2] else values[6]
            legs = [[*place, here[2]], [*place, 0]] if command in _LAND else [[*place, height]]
        points += legs
        speeds += [speed] * len(legs)
    return _finish(path, points, speeds)


def _plan_items(where: str, entries: list[Any]) -> Iterator[_Item]:
    for number, entry in enumerate(entries, 1):
        place = f"{where}, item {number}"
        if "TransectStyleComplexItem" in entry:
            yield from _plan_items(place, entry["TransectStyleComplexItem"]["Items"])
        elif entry.get("type") == "ComplexItem":
            raise InputError(f"{place}: a {entry.get('complexItemType')} stores no waypoints; export them instead")
        else:
            values = [parse_number(str(value or 0), place) for value in entry["params"] + entry.get("coordinate", [])]
            if len(values) != 7:
                raise InputError(f"{place}: expected 7 parameters, found {len(values)}")
            yield _Item(place, int(entry["command"]), int(entry["frame"]), values)


def _read_plan(path: Path, text: str) -> Flight:
    try:
        mission = json.loads(text)["mission"]
        latitude, longitude, altitude = (
            parse_number(str(v or 0), f"{path}, home") for v in mission["plannedHomePosition"]
        )
        hovers = mission.get("vehicleType") in (2, 3, 4, 13, 14, 15)
        speed = parse_number(str(mission.get("hoverSpeed" if hovers else "cruiseSpeed") or 0), f"{path}, speed")
        items = list(_plan_items(str(path), mission["items"]))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: not valid JSON ({error.msg})") from error
    except KeyError as error:
        raise InputError(f"{path}: not a QGroundControl plan ({error} is missing)") from error
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: not a QGroundControl plan") from error
    return _fly(path, [latitude, longitude, altitude], items, speed if speed > 0 else DEFAULT_SPEED_M_S)


def _read_waypoints(path: Path, text: str) -> Flight:
    items = []
    for number, line in enumerate(text.splitlines(), 1):
        cells, where = line.split(), f"{path}, row {number}"
        if not cells or cells[0].upper().startswith(("#", "QGC")):
            continue
        if len(cells) != 12:
            raise InputError(f"{where}: expected 12 values, found {len(cells)}")
        values = [
            0.0 if cell.lower() == "nan" and 4 <= at < 8 else parse_number(cell, where) for at, cell in enumerate(cells)
        ]
        items.append(_Item(where, int(values[3]), int(values[2]), values[4:11]))
    placed = [item for item in items if any(item.values[4:6])]
    if not placed:
        raise InputError(f"{path}: holds no route")
    home = [*placed[0].values[4:6], items[0].values[6]]
    return _fly(path, home, items[1:], DEFAULT_SPEED_M_S)


def _read_csv(path: Path) -> Flight:
    """The first row's position is home. Times, if given, set the pace."""
    heights = ("alt_rel_m", "alt", "altitude", "alt_m", "altitude_m", "height", "height_m", "alt_msl_m")
    required = {
        "lat": ("lat", "latitude", "lat_deg"),
        "lon": ("lon", "longitude", "lng", "long", "lon_deg"),
        "alt": heights,
    }
    optional = {"time": ("t_s", "time_s", "t"), "speed": ("speed_m_s", "speed", "speed_mps"), "sea": heights[-1:]}
    rows = read_table(path, required, optional)
    points, speeds = [], []
    for number, row in rows:
        if missing := [key for key in required if key not in row]:
            raise InputError(f"{path}, row {number}: no {missing[0]}")
        first = rows[0][1]
        ground = first["alt"] if first.get("sea") == first["alt"] else 0
        place = _local(f"{path}, row {number}", [row["lat"], row["lon"]], [first["lat"], first["lon"]])
        points.append([*place, row["alt"] - ground])
        speeds.append(row["speed"] if row.get("speed", 0) > 0 else DEFAULT_SPEED_M_S)
    flight = _finish(path, points, speeds[:-1])
    if not any("time" in row for _, row in rows):
        return flight
    return Flight(rising_times(path, rows), flight.points_m)


def rising_times(path: Path, rows: list[tuple[int, dict[str, float]]]) -> Any:
    """The rows' times in seconds, from zero."""
    for (_, before), (number, row) in zip([rows[0], *rows], rows, strict=False):
        if "time" not in row or row["time"] < before["time"]:
            raise InputError(f"{path}, row {number}: the time is missing or earlier than in the row before")
    times_s = np.array([row["time"] for _, row in rows])
    if times_s[-1] == times_s[0]:
        raise InputError(f"{path}: needs rows at two or more different times")
    return times_s - times_s[0]


def load_flight(path: Path | None) -> Flight:
    if path is None:
        return DEFAULT_FLIGHT
    text = read_text(path, MAX_TABLE_BYTES)
    if text.lstrip().startswith("{") or path.suffix.lower() == ".plan":
        return _read_plan(path, text)
    if text.lstrip().upper().startswith("QGC WPL") or path.suffix.lower() == ".waypoints":
        return _read_waypoints(path, text)
    return _read_csv(path)
