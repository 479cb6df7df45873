"""Each stream's recent rate, SNR and age, for the viewer's plots."""

import asyncio
from collections import deque

from server_node.hub import Hub, wall_ms

KEPT_S = 600
Sample = tuple[int, float, float | None, float]
"""Time in ms, kbit/s, SNR in dB, age in seconds."""


class Trends:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.samples: dict[str, deque[Sample]] = {}

    async def keep_sampling(self) -> None:
        while True:
            now = wall_ms()
            self.samples = {name: self.samples.get(name) or deque(maxlen=KEPT_S) for name in self._hub.names()}
            for name, samples in self.samples.items():
                if stream := self._hub.loaded(name):
                    age_s = max(0, now - stream.state.evidence_ms) / 1000
                    heard = now - stream.state.heard_ms < stream.state.hello.stale_after_ms
                    samples.append((now, round(stream.kbps(now), 2), stream.snr_db if heard else None, age_s))
            await asyncio.sleep(1)
