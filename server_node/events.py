"""Finds events in a stream's states, with nothing rendered."""

from collections.abc import Mapping

import cv2
import numpy as np

from link_core.scene.motion import Box
from link_core.wire.query_pb2 import Event
from server_node.receiver import Sighting
from server_node.state import State

_STEP_MS = 80
"""How finely predicted motion is followed between requests."""
_PART_SHARE = 0.5
"""A new object with this much of its box inside another's was part of it."""


class EventFinder:
    """An object enters a zone when its centre does, and at most once. A part that breaks off one in a zone does not."""

    def __init__(self, stream: str, state: State) -> None:
        self._stream, self._state = stream, state
        self._kinds: dict[int, str] = {}
        self._seen: Mapping[int, Sighting] = {}
        self._entered: dict[int, set[str]] = {}
        self._read_zones()
        self._look(state, state.heard_ms)

    def _read_zones(self) -> None:
        zones = self._state.hello.zones
        self._zones = {zone.name: np.array(zone.outline, np.float32).reshape(-1, 2) / 1000 for zone in zones}

    def advance(self, state: State) -> list[Event]:
        before, self._state, events = self._state, state, []
        if self._zones and self._kinds:
            for time_ms in range(before.heard_ms + _STEP_MS, before.shown_ms(state.heard_ms), _STEP_MS):
                events += self._look(before, time_ms)
        if state.hello is not before.hello:
            self._read_zones()
        if state.camera_lost != before.camera_lost:
            events.append(
                Event(
                    stream=self._stream,
                    time_ms=state.heard_ms,
                    type="camera_lost" if state.camera_lost else "camera_back",
                )
            )
        return events + self._look(state, state.heard_ms)

    def _zones_around(self, box: Box) -> set[str]:
        """Those entered by what a new object was part of."""
        wholes = (other for other, seen in self._seen.items() if seen[1]().within(box).area > _PART_SHARE * box.area)
        return {zone for other in wholes for zone in self._entered[other]}

    def _look(self, state: State, time_ms: int) -> list[Event]:
        sightings, found = state.receiver.sightings(state.shown_ms(time_ms)), []
        for identity in sightings.keys() - self._kinds.keys():
            self._entered[identity] = self._zones_around(sightings[identity][1]()) if self._zones else set()
        for identity in self._kinds.keys() - sightings.keys():
            found.append(("left", self._kinds.pop(identity), identity, ""))
            del self._entered[identity]
        for identity, (kind, box_of) in sightings.items():
            if identity not in self._kinds:
                found.append(("appeared", kind, identity, ""))
            self._kinds[identity], entered = kind, self._entered[identity]
            centre = box_of().centre if self._zones.keys() - entered else (0, 0)
            for zone, outline in self._zones.items():
                if zone not in entered and cv2.pointPolygonTest(outline, centre, False) >= 0:
                    entered.add(zone)
                    found.append(("entered_zone", kind, identity, zone))
        self._seen = sightings
        return [
            Event(stream=self._stream, time_ms=time_ms, type=what, kind=kind, object_id=identity, zone=zone)
            for what, kind, identity, zone in found
        ]
