"""One stream's radio link, with no I/O: messages and the time go in, and what survives comes out later."""

import math
from collections import deque
from typing import Generic, TypeVar

import numpy as np

from channel_emulator.radios import make_radio
from link_core.errors import PeerError
from link_core.settings import Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.uav.forecast_features import AHEAD, HISTORY
from link_core.uav.layout import check_slots, slot_symbols
from link_core.wire.control_pb2 import Traffic
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse, SnrReport, UavPicture

Message = TypeVar("Message", PublishRequest, PublishResponse)
MAX_QUEUE_MS = 30_000
MAX_QUEUE_BYTES = 64 * 2**20
MAX_STALL_SLOTS = 20
"""A digital message waits out a fade this long. A longer one loses it."""
REPORT_LAG_SLOTS = 2
_NOISE, _LOSS, _ORACLE = 1, 2, 3


class Lane(Generic[Message]):
    """One direction: first in, first out."""

    def __init__(self) -> None:
        self.busy_until_ms, self.held_bytes = 0.0, 0
        self._queue: deque[tuple[float, Message]] = deque()

    def put(self, due_ms: float, message: Message) -> None:
        self._queue.append((due_ms, message))
        self.held_bytes += message.ByteSize() + 200

    @property
    def next_due_ms(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def due(self, time_ms: float) -> list[Message]:
        messages = []
        while self.next_due_ms <= time_ms:
            messages.append(self._queue.popleft()[1])
            self.held_bytes -= messages[-1].ByteSize() + 200
        return messages


class Link:
    def __init__(self, settings: Settings, traffic: Traffic) -> None:
        self.up: Lane[PublishRequest] = Lane()
        self.down: Lane[PublishResponse] = Lane()
        self.traffic, self.cut = traffic, False
        self._reported_slot, self._unreported_j = 0, 0.0
        self.tune(settings)

    def tune(self, settings: Settings) -> None:
        self._settings, channel = settings, settings.channel
        self._radio = radio = make_radio(settings, self.traffic.stream)
        self._rate_bps = channel.rate_kbps * 1000 if channel.rate_kbps else radio.default_rate_bps
        self.one_way_ms = (radio.round_trip_ms if channel.round_trip_ms is None else channel.round_trip_ms) / 2
        self._loss = radio.rng(_LOSS)

    def _size(self, message: PublishRequest | PublishResponse) -> int:
        return message.ByteSize() + self._settings.overhead_bytes

    def greet(self, message: PublishRequest | PublishResponse) -> float:
        """A hello and its answer are repeated until they arrive. Counts one, and returns its delay in ms."""
        if isinstance(message, PublishRequest):
            self.traffic.uplink_bytes += self._size(message)
        else:
            self.traffic.downlink_bytes += self._size(message)
        return self.one_way_ms + 8000 * self._size(message) / self._rate_bps

    def send_up(self, request: PublishRequest, time_ms: float) -> None:
        self.traffic.uplink_bytes += self._size(request)
        if request.HasField("uav"):
            due_ms, energy_j = self._carry_analog(request.uav, time_ms)
        else:
            due_ms, energy_j = self._carry_digital(self.up, self._size(request), time_ms)
        self.traffic.energy_j += energy_j
        self._unreported_j += energy_j
        if due_ms is None or self.up.held_bytes > MAX_QUEUE_BYTES:
            self.traffic.messages_lost += 1
            return
        request.reception.energy_j, self._unreported_j = self._unreported_j, 0.0
        if math.isfinite(self._rate_bps):
            request.reception.snr_db = self._radio.slot(max(0, int((due_ms - self.one_way_ms - 1e-6) // SLOT_MS)))[0]
        self.up.put(due_ms, request)

    def send_down(self, response: PublishResponse, time_ms: float) -> None:
        self.traffic.downlink_bytes += self._size(response)
        due_ms, _ = self._carry_digital(self.down, self._size(response), time_ms)
        if due_ms is not None:
            self.down.put(due_ms, response)

    def _carry_digital(self, lane: Lane[Message], size: int, time_ms: float) -> tuple[float | None, float]:
        """When the message arrives, if it does, and its energy: power times airtime (scene paper, eq. 4)."""
        at_ms, airtime_ms = max(time_ms, lane.busy_until_ms), 8000 * size / self._rate_bps
        if self.cut or at_ms + airtime_ms - time_ms > MAX_QUEUE_MS:
            return None, 0.0
        energy_j, stalled, slot = 0.0, MAX_STALL_SLOTS, int(at_ms // SLOT_MS)
        while True:
            snr_db, power_w = self._radio.slot(slot)
            slot += 1
            usable = snr_db >= self._radio.threshold_db
            stalled = 0 if usable else stalled + 1
            if stalled > MAX_STALL_SLOTS:
                lane.busy_until_ms = at_ms
                return None, energy_j
            spent_ms = min(airtime_ms, slot * SLOT_MS - at_ms) if usable else slot * SLOT_MS - at_ms
            at_ms += spent_ms
            if usable:
                energy_j, airtime_ms = energy_j + power_w * spent_ms / 1000, airtime_ms - spent_ms
                if airtime_ms <= 1e-9:
                    lane.busy_until_ms = at_ms
                    lost = self._loss.random() < self._settings.channel.loss
                    return None if lost else at_ms + self.one_way_ms, energy_j

    def _carry_analog(self, picture: UavPicture, time_ms: float) -> tuple[float | None, float]:
        """Eq. 7 of the UAV paper, after the receiver has divided by the gain. Noise is added here alone."""
        check_slots(picture)
        due_ms = (picture.first_slot + HORIZON_SLOTS) * SLOT_MS + self.one_way_ms
        if due_ms - self.one_way_ms - time_ms > MAX_QUEUE_MS:
            raise PeerError("a picture's slots lie far in the future")
        picture.snr_db[:] = self._radio.snr_db(picture.first_slot, HORIZON_SLOTS).tolist()
        self.traffic.pictures += 1
        energy_j = 0.0
        for position, slot in reversed(list(enumerate(picture.slots))):
            symbols, (snr_db, power_w) = slot_symbols(slot), self._radio.slot(picture.first_slot + slot.index)
            self.traffic.symbols += len(symbols) + slot.side_bits
            self.traffic.symbol_energy += float(symbols @ symbols) + slot.side_bits
            energy_j += power_w * SLOT_MS / 1000
            if self.cut or snr_db < self._radio.threshold_db or self._loss.random() < self._settings.channel.loss:
                del picture.slots[position]
                continue
            noise = self._radio.rng(_NOISE, picture.first_slot + slot.index).standard_normal(len(symbols), np.float32)
            slot.symbols = (symbols + noise * 10 ** (-snr_db / 20)).clip(-6e4, 6e4).astype("<f2").tobytes()
        return due_ms if picture.slots else None, energy_j

    def report(self, time_ms: float) -> list[PublishResponse]:
        """What the edge has learned of the channel by now. Of a slot too weak for a report, it learns only that."""
        now = int(time_ms // SLOT_MS)
        end = now - REPORT_LAG_SLOTS - math.ceil(self.one_way_ms / SLOT_MS)
        first = max(self._reported_slot, end - HISTORY)
        self._reported_slot = max(first, end)
        if self.cut:
            return []
        snr_db, threshold_db = self._radio.snr_db(first, max(0, end - first)), self._radio.threshold_db
        report = SnrReport(first_slot=first, snr_db=np.where(snr_db >= threshold_db, snr_db, np.nan))
        if math.isfinite(threshold_db):
            report.threshold_db = threshold_db
        self.traffic.downlink_bytes += self._size(PublishResponse(snr=report))
        if (error_db := self._settings.uav.forecast_error_db) is not None:
            report.oracle_first_slot = now
            report.oracle_db[:] = self._radio.snr_db(now, AHEAD) + self._radio.rng(_ORACLE, now).normal(
                0, error_db, AHEAD
            )
        return [PublishResponse(snr=report)]
