"""Pushes every stream to an RTSP server, where it looks like an ordinary camera."""

import asyncio
import hashlib
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing

from link_core.errors import SemlinkError
from link_core.frame_messages import image_of
from link_core.rtsp import checked_url
from link_core.video_writer import VideoWriter
from link_core.wire.query_pb2 import ENCODING_RAW
from server_node.frames import Frames, Style
from server_node.hub import Hub

log = logging.getLogger(__name__)


def path_for(stream: str) -> str:
    """A name that is not plain is spelled out safely, with a hash to keep it distinct."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", stream)
    return plain if plain == stream else f"{plain}-{hashlib.sha256(stream.encode()).hexdigest()[:8]}"


class Republisher:
    def __init__(self, hub: Hub, frames: Frames, url: str) -> None:
        self._hub, self._frames, self._url = hub, frames, checked_url(url)[0].rstrip("/")

    async def run(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                tasks = {name: task for name, task in tasks.items() if not task.done()}
                for name in set(self._hub.names()) - tasks.keys():
                    tasks[name] = group.create_task(self._keep_pushing(name))
                await asyncio.sleep(0.5)

    async def _keep_pushing(self, name: str) -> None:
        said = ""
        while name in self._hub.names():
            try:
                await self._push(name)
            except SemlinkError as error:
                if str(error) != said:
                    log.warning("%s: republishing: %s; retrying", name, said := str(error))
            await asyncio.sleep(2)

    async def _push(self, name: str) -> None:
        loop, worker, stack = asyncio.get_running_loop(), ThreadPoolExecutor(1), ExitStack()
        try:
            writer, first_ms = stack.enter_context(VideoWriter(f"{self._url}/{path_for(name)}")), 0
            async with aclosing(self._frames.watch(name, 0, Style(ENCODING_RAW, marked=True))) as frames:
                async for frame in frames:
                    first_ms = first_ms or frame.time_ms
                    await loop.run_in_executor(worker, writer.write, image_of(frame), frame.time_ms - first_ms)
        finally:
            worker.submit(stack.close)
            worker.shutdown(wait=False)
