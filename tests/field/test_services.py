"""The three services as separate processes, on real video."""

import json
import signal
import socket
import threading
import time
import urllib.request
from contextlib import suppress

import grpc
import numpy as np
import pytest

import semlink
from link_core import rpc
from link_core.settings import SecuritySettings
from link_core.wire import query_pb2 as pb
from link_core.wire.query_pb2_grpc import QueryServiceStub
from link_core.wire.uplink_pb2 import Canvas, Hello, PublishRequest, SceneUpdate
from link_lab.bench.speed.rig import metrics
from link_models.catalogue import find_model
from tests import tools
from tests.footage import campus, found_share, people_in, small_clip
from tests.tools import eventually, free_port

ANY = "127.0.0.1:0"


def hello(stream, **fields):
    usual = {"wire_version": 1, "mode": "scene", "model_version": find_model("decoder").version, "stale_after_ms": 3000}
    return PublishRequest(hello=Hello(stream=stream, session=1, **usual | fields))


@pytest.fixture
def server(start, tmp_path):
    return start("server", "--listen", ANY, "--http", ANY, "--data", tmp_path / "server")


@pytest.mark.parametrize("scheme", [(), ("--preset", "paper", "--set", "scene.steps=12")], ids=["defaults", "paper"])
def test_a_frame_fetched_through_fading_holds_the_objects(start, stack, tmp_path, scheme):
    server = start("server", "--listen", ANY, "--data", tmp_path / "server", *scheme)
    channel = start(
        "channel",
        "--listen",
        ANY,
        "--server",
        server.address,
        "--channel",
        "fading",
        "--set",
        "channel.bandwidth_hz=1e6",
    )
    edge = start("edge", small_clip(8), "--server", channel.address, "--data", tmp_path / "edge", *scheme)
    assert edge.process.wait(60) == 0
    client = stack.enter_context(semlink.Client(server.address))
    end = eventually(lambda: [event for event in client.events() if event.type == "camera_lost"])[0].time
    frame = client.frame("camera", f"{end.timestamp() - 1.3}", with_map=True)
    boxes = [tools.box_of(item) for item in frame.objects]
    assert max(found_share(people_in(image), boxes) for image in campus()[62:76]) >= 0.75
    assert found_share(people_in(frame.image), boxes) >= 0.75
    assert frame.provenance != "stale"
    assert np.bincount(frame.map.ravel())[1:].argmax() == 0  # people
    for service in (channel, server):
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(10) == 0
        assert "Traceback" not in service.log.read_text()


def test_counted_bytes_are_within_a_tenth_of_what_tcp_carries(start, server, stack, tmp_path):
    listener, carried = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []

    def pump(source, sink, count):
        with suppress(OSError):
            while data := source.recv(65536):
                count.append(len(data))
                sink.sendall(data)

    def relay():
        near, far = stack.enter_context(listener.accept()[0]), stack.enter_context(socket.create_connection(upstream))
        threading.Thread(target=pump, args=(far, near, []), daemon=True).start()
        pump(near, far, carried)

    upstream = rpc.split_address(server.address)
    threading.Thread(target=relay, daemon=True).start()
    edge = start("edge", small_clip(8), "--server", listener.getsockname()[1], "--max-kbps", 5, "--data", tmp_path)
    assert edge.process.wait(60) == 0
    assert metrics(server)["stream_uplink_bytes_total"] == pytest.approx(sum(carried), rel=0.1)


def test_bad_messages_get_their_status_and_disturb_no_other_stream(start, server, stack, tmp_path):
    channel = start("channel", "--listen", ANY, "--server", server.address)
    start("edge", small_clip(), "--server", channel.address, "--data", tmp_path / "edge")
    client = stack.enter_context(semlink.Client(server.address))
    eventually(lambda: client.frame("camera"))
    huge_canvas = SceneUpdate(canvas=Canvas(width=50_000, height=50_000))
    cases = [
        ("INVALID_ARGUMENT", [b"\xff\xff\xff"]),
        ("INVALID_ARGUMENT", [PublishRequest(seq=1)]),
        ("INVALID_ARGUMENT", [hello("a\nb")]),
        ("INVALID_ARGUMENT", [hello("a", lockstep=True)]),
        ("FAILED_PRECONDITION", [hello("b", wire_version=9)]),
        ("FAILED_PRECONDITION", [hello("c", model_version="other")]),
        ("FAILED_PRECONDITION", [hello("camera")]),
        ("RESOURCE_EXHAUSTED", [hello("../d"), PublishRequest(seq=1, scene=huge_canvas)]),
        ("RESOURCE_EXHAUSTED", [hello("e"), PublishRequest(seq=1, scene=SceneUpdate(whole_map=bytes(2**21)))]),
        ("RESOURCE_EXHAUSTED", [bytes(50 * 2**20)]),
    ]
    for address in (server.address, channel.address):
        publish = stack.enter_context(grpc.insecure_channel(address)).stream_stream("/semlink.v1.UplinkService/Publish")
        for status, requests in cases:
            with pytest.raises(grpc.RpcError) as refusal:
                list(publish((r if isinstance(r, bytes) else r.SerializeToString() for r in requests), timeout=20))
            assert refusal.value.code().name == status, refusal.value.details()
    assert client.frame("camera").health == "live"
    assert not any(event.type == "link_lost" for event in client.events("camera"))
    assert "Traceback" not in server.log.read_text() + channel.log.read_text()


def test_a_second_edge_cannot_take_over_a_stream(start, server, tmp_path):
    start("edge", small_clip(), "--server", server.address, "--data", tmp_path / "a").said("(connected)")
    for folder in ("a", "b"):
        second = tools.semlink("edge", small_clip(), "--server", server.address, "--data", tmp_path / folder)
        assert (second.returncode, "already has a publisher" in second.stderr) == (1, True)


def test_several_cameras_start_before_their_server_and_one_is_4k(start, stack, tmp_path):
    tools.ffmpeg("-i", small_clip(), "-t 0.5 -s 3840x2160 -preset ultrafast", tmp_path / "4k.mp4")
    cameras = {"gate/1": {"source": str(small_clip())}, "big": {"source": str(tmp_path / "4k.mp4"), "mode": "scene"}}
    (tmp_path / "c.yaml").write_text(json.dumps({"loop": True, "mode": "uav", "cameras": cameras}))
    address = f"127.0.0.1:{free_port()}"
    start("edge", "--config", tmp_path / "c.yaml", "--server", address, "--data", tmp_path / "edge").said(
        "(cannot reach)"
    )
    server = start("server", "--listen", address, "--http", ANY, "--data", tmp_path / "server")
    client = stack.enter_context(semlink.Client(address))
    assert eventually(lambda: client.frame("big", with_map=True), 60).image.shape == (2160, 3840, 3)
    assert [(stream.name, stream.mode) for stream in client.streams()] == [("big", "scene"), ("gate/1", "uav")]
    assert urllib.request.urlopen(f"{server.http}/streams/gate%2F1.jpg").read(2) == b"\xff\xd8"


def test_viewers_share_rendering_and_hundreds_of_idle_calls_block_nothing(start, server, stack, tmp_path):
    start("edge", small_clip(), "--server", server.address, "--data", tmp_path / "edge")
    client = stack.enter_context(semlink.Client(server.address))
    eventually(lambda: client.frame("camera"))
    query = QueryServiceStub(stack.enter_context(rpc.open_channel(server.address, SecuritySettings(), grpc)))
    idle = [query.WatchEvents(pb.WatchEventsRequest()) for _ in range(300)]
    started, watchers = time.monotonic(), [query.WatchFrames(pb.WatchFramesRequest(stream="camera")) for _ in range(20)]
    assert all(next(watcher).frame.image for _ in range(20) for watcher in watchers[1:])  # the first never reads
    for call in idle + watchers:
        call.cancel()
    assert metrics(server)["server_render_runs_total"] < 40 * (time.monotonic() - started) + 10


def test_a_thousand_reconnects_leave_nothing_behind(server):
    def reconnect(count):
        for _ in range(count):
            with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
                next(channel.stream_stream("/semlink.v1.UplinkService/Publish")(iter([hello("a").SerializeToString()])))
        return server.process.num_threads(), server.process.num_fds(), server.process.memory_info().rss / 1e6

    address = server.address
    before, after = reconnect(100), reconnect(1000)
    assert after == pytest.approx(before, abs=12)
