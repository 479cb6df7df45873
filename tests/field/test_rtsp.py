"""Real cameras' faults, on a real RTSP server."""

import json
import signal
import subprocess

import pytest

import semlink
from tests.footage import small_clip
from tests.tools import eventually, free_port, need

ANY = "127.0.0.1:0"


@pytest.fixture
def link(start, stack, tmp_path):
    def link(url, *options, serving=()):
        server = start("server", "--listen", ANY, "--http", ANY, "--data", tmp_path / "server", *serving)
        channel = start("channel", "--listen", ANY, "--server", server.address)
        edge = start("edge", url, "--server", channel.address, "--data", tmp_path / "edge", "--http", ANY, *options)
        return edge, server, stack.enter_context(semlink.Client(server.address))

    return link


def health_becomes(client, health):
    return eventually(lambda: client.frame("camera").health == health)


@pytest.mark.parametrize("mode", ["scene", "uav"])
def test_a_camera_that_vanishes_or_goes_silent_is_reported_and_found_again(rtsp, link, mode):
    publisher = rtsp.publish(small_clip())
    _, _, client = link(f"{rtsp.url}/cam", "--mode", mode)
    assert health_becomes(client, "live")
    publisher.kill()
    assert health_becomes(client, "camera_lost")
    assert client.frame("camera").provenance == "stale"
    rtsp.publish(small_clip())
    assert health_becomes(client, "live")
    if mode == "scene":
        rtsp.process.send_signal(signal.SIGSTOP)
        assert health_becomes(client, "camera_lost")
        rtsp.process.send_signal(signal.SIGCONT)
        assert health_becomes(client, "live")


def test_a_late_key_frame_is_waited_for_without_reconnecting(rtsp, link):
    rtsp.publish(small_clip(key_every=100))
    edge, _, client = link(f"{rtsp.url}/cam")
    assert edge.said("(waiting for a key frame)")
    assert health_becomes(client, "live")
    assert "reconnecting" not in edge.log.read_text().partition("waiting for a key frame")[2]


def test_an_awkward_password_works_and_no_password_is_ever_told(rtsp, link, start, tmp_path):
    rtsp.publish(small_clip(), "locked")
    (tmp_path / "password").write_text(f"{rtsp.PASSWORD}\n")
    login = "--set", "username=viewer", "--set", f"password_file={tmp_path}/password"
    nowhere = f"rtsp://me:hunter2@127.0.0.1:{free_port()}"
    edge, server, client = link(f"{rtsp.url}/locked", *login, serving=("--republish", nowhere))
    wrong_url = f"rtsp://viewer:hunter2@127.0.0.1:{rtsp.port}/locked?pass=hunter2"
    wrong = start(
        "edge", wrong_url, "--stream", "wrong", "--server", server.address, "--data", tmp_path / "wrong", "--http", ANY
    )
    assert health_becomes(client, "live")
    assert wrong.said("(401|Unauthorized)") and server.said("(republishing)")
    pages = [
        subprocess.check_output(["curl", "-s", f"{service.http}/metrics"], text=True)
        for service in (edge, wrong, server)
    ]
    told = repr(
        [pages, client.streams(), client.events(), [service.log.read_text() for service in (edge, wrong, server)]]
    )
    assert "semlink_edge_frames_total" in told
    assert "hunter2" not in told
    assert "p@ss" not in told and "p%40ss" not in told


def test_ffprobe_reads_the_mjpeg_and_the_republished_stream(rtsp, link):
    _, server, client = link(small_clip(), serving=("--republish", f"{rtsp.url}/out"))
    assert health_becomes(client, "live")

    def probe(*source):
        command = [need("ffprobe"), "-v", "quiet", "-of", "json", "-show_streams", *source]
        streams = json.loads(subprocess.run(command, capture_output=True, timeout=60).stdout).get("streams", [])
        return [(stream["codec_name"], stream["width"], stream["height"]) for stream in streams]

    assert probe("-analyzeduration", "1", f"{server.http}/streams/camera.mjpeg") == [("mjpeg", 320, 240)]
    assert eventually(lambda: probe("-rtsp_transport", "tcp", f"{rtsp.url}/out/camera")) == [("h264", 320, 240)]
