"""Outside programs that the tests run."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest

from link_core.errors import SemlinkError
from link_core.scene.motion import Box
from link_lab.processes import SEMLINK, wait_for
from link_models.catalogue import find_model

SOURCES = {"ffmpeg": "apt", "ffprobe": "apt (ffmpeg)", "chromium": "apt", "chromedriver": "apt (chromium-driver)"}


def need(program):
    if path := shutil.which(program):
        return path
    message = f"{program} is missing: get it from {SOURCES.get(program, 'conda-forge')}"
    pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def ffmpeg(*arguments):
    words = [word for item in arguments for word in (item.split() if isinstance(item, str) else [item])]
    subprocess.run([need("ffmpeg"), "-nostdin", "-v", "error", "-y", *words], check=True)


def semlink(*arguments, **options):
    return subprocess.run([*SEMLINK, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def eventually(condition, timeout_s=30):
    """Waits for a true result, through refusals."""

    def attempt():
        with suppress(SemlinkError):
            return condition()

    return wait_for(attempt, "a condition", timeout_s)


def accepts(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


class RtspServer:
    """MediaMTX on loopback. Reading `locked` takes the login viewer, PASSWORD."""

    PASSWORD = "p@ss#w+rd"

    def __init__(self, folder):
        self.port, self._publishers = free_port(), []
        self.url = f"rtsp://127.0.0.1:{self.port}"
        (config := folder / "mediamtx.yml").write_text(f"""
rtspAddress: 127.0.0.1:{self.port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - user: any
    permissions: [{{action: publish}}, {{action: read, path: "~^(cam|out).*$"}}]
  - user: viewer
    pass: "{self.PASSWORD}"
    permissions: [{{action: read}}]
paths:
  all_others:
""")
        self.process = subprocess.Popen(
            [need("mediamtx"), config], stdout=subprocess.DEVNULL, cwd=folder, env={"MTX_MOQ": "false"}
        )
        wait_for(lambda: accepts(self.port), "MediaMTX", 10)

    def publish(self, clip, path="cam"):
        command = [need("ffmpeg"), "-nostdin", "-v", "quiet", "-re", "-stream_loop", "-1", "-i", clip, "-c", "copy"]
        self._publishers.append(
            subprocess.Popen([*command, "-f", "rtsp", "-rtsp_transport", "tcp", f"{self.url}/{path}"])
        )
        return self._publishers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self._publishers, self.process):
            process.kill()
            process.wait()


def other_bundle(folder, name):
    """A shipped model under another version."""
    shipped = find_model(name)
    shutil.copytree(
        shipped.folder, folder, ignore=lambda _, names: [other for other in names if not other.startswith(name)]
    )
    (folder / f"{name}.safetensors").write_bytes(b"other")
    files = shipped.card["files"] | {f"{name}.safetensors": hashlib.sha256(b"other").hexdigest()}
    (folder / f"{name}.json").write_text(json.dumps({"files": files}))
    return folder


def box_of(item):
    return Box(item.left, item.top, item.width, item.height)
