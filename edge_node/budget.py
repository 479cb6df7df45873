"""Rate control: a cap that is never passed, and a pace that follows a link slower than the cap."""

import math

from link_core.token_bucket import TokenBucket

DEPTH_S = 10
_QUEUED_MS, _EMPTY_MS = 1200, 500
_GROWTH_PER_S = 0.05
_LEAST_BYTES_S = 60.0
_FIRST_WINDOW_BYTES = 2000.0


class Budget:
    """`cap` pays for what is really sent. `pace` pays for what is made, even while the link is down."""

    def __init__(self, max_kbps: float) -> None:
        self.cap, self.pace = (TokenBucket.full(max_kbps * 125, DEPTH_S) for _ in range(2))
        self._least_round_trip_ms = math.inf
        self._acked_ms = 0
        self.window_bytes = _FIRST_WINDOW_BYTES
        """How much may be unacknowledged. It opens as the link proves itself, so no first burst can jam a slow one."""

    def room_bytes(self, time_ms: int) -> float:
        self.cap.advance(time_ms)
        self.pace.advance(time_ms)
        return min(self.cap.level, self.pace.level)

    @property
    def round_trip_ms(self) -> float:
        return self._least_round_trip_ms if math.isfinite(self._least_round_trip_ms) else 0.0

    def delivered(self, size: int, first_sent_ms: int, last_sent_ms: int, time_ms: int) -> None:
        """An acknowledgement came for `size` bytes. Delay beyond the least seen is a queue on the link."""
        self._least_round_trip_ms = min(self._least_round_trip_ms, time_ms - last_sent_ms)
        queued_ms = time_ms - last_sent_ms - self._least_round_trip_ms
        busy_ms = time_ms - max(self._acked_ms, first_sent_ms + self._least_round_trip_ms)
        rate = self.pace.rate_per_s
        if queued_ms > _QUEUED_MS and busy_ms > 0:
            rate = max(0.85 * 1000 * size / busy_ms, _LEAST_BYTES_S)
            if rate < self.cap.rate_per_s:
                rate = rate if rate < self.pace.rate_per_s else math.sqrt(rate * self.pace.rate_per_s)
                self.pace.level = min(self.pace.level, 2 * rate)
                self.window_bytes = max(_FIRST_WINDOW_BYTES / 2, rate * (2 + self.round_trip_ms / 1000))
        elif queued_ms < _EMPTY_MS:
            self.window_bytes = min(self.window_bytes + size, max(self.window_bytes, DEPTH_S * rate))
            rate *= 1 + _GROWTH_PER_S * min(time_ms - self._acked_ms, 3000) / 1000
        self.pace.rate_per_s, self._acked_ms = min(rate, self.cap.rate_per_s), time_ms

    def reconnected(self) -> None:
        """The path may be a new one."""
        self.pace.rate_per_s, self._least_round_trip_ms = self.cap.rate_per_s, math.inf
