import asyncio
import time

from edge_node.camera import Camera
from link_core.settings import Settings
from tests.footage import small_clip


def test_a_slow_consumer_gets_the_newest_frame_and_no_growing_delay():
    async def consume():
        started = time.monotonic()
        camera = Camera(Settings(source=str(small_clip())), lambda: round(1000 * (time.monotonic() - started)))
        camera.start()
        times_ms = []
        for _ in range(4):
            times_ms.append((await camera.next_frame(10)).time_ms)
            await asyncio.sleep(0.6)
        camera.stop()
        return times_ms, camera.dropped_frames

    times_ms, dropped = asyncio.run(consume())
    assert times_ms[-1] - times_ms[0] > 1000
    assert dropped >= 8
