"""Real processes under faults, and over time. FAULTS and SOAK_MINUTES make the runs longer."""

import asyncio
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import grpc
import numpy as np
import pytest

import semlink
from edge_node.service import Uplink
from link_core import rpc
from link_core.settings import SecuritySettings, Settings
from link_core.wire.control_pb2 import SetChannelRequest
from link_core.wire.control_pb2_grpc import ControlServiceStub
from link_core.wire.uplink_pb2_grpc import UplinkServiceStub, add_UplinkServiceServicer_to_server
from server_node.store import Store
from tests.footage import small_clip
from tests.tools import eventually, free_port


class Tap:
    """A proxy that notes which updates the server acknowledged."""

    def __init__(self, stack, server):
        self._stub = UplinkServiceStub(stack.enter_context(rpc.open_channel(server, SecuritySettings(), grpc)))
        proxy, self.acknowledged = grpc.server(ThreadPoolExecutor(16)), set()
        add_UplinkServiceServicer_to_server(self, proxy)
        self.address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        stack.callback(proxy.stop, 0)

    def Publish(self, requests, context):
        hello, seqs = next(requests), []

        def noted():
            yield hello
            for request in requests:
                seqs.append(request.seq)
                yield request

        context.add_callback((call := self._stub.Publish(noted())).cancel)
        try:
            for response in call:
                self.acknowledged |= {(hello.hello.session, seq) for seq in seqs if seq <= response.ack.through_seq}
                yield response
        except grpc.RpcError as failure:
            context.abort(grpc.StatusCode.UNAVAILABLE, failure.details())


def test_faults_lose_nothing_acknowledged_and_the_picture_comes_back(rtsp, start, stack, tmp_path):
    at = {name: f"127.0.0.1:{free_port()}" for name in ("server", "channel")}
    tap, client = Tap(stack, at["server"]), stack.enter_context(semlink.Client(at["server"]))
    control = ControlServiceStub(stack.enter_context(rpc.open_channel(at["channel"], SecuritySettings(), grpc)))
    commands = {
        "edge": (f"{rtsp.url}/cam", "--server", at["channel"], "--data", tmp_path / "edge"),
        "channel": ("--listen", at["channel"], "--server", tap.address, "--channel", "fading"),
        "server": ("--listen", at["server"], "--data", tmp_path / "server"),
    }
    running, camera = {name: start(name, *words) for name, words in commands.items()}, rtsp.publish(small_clip())

    def seconds_until_live():
        since = datetime.now(UTC)

        def live():
            frame = client.frame("camera")
            return frame.provenance != "stale" and frame.time.timestamp() - frame.age_s > since.timestamp()

        eventually(live)
        return (datetime.now(UTC) - since).total_seconds()

    seconds_until_live()
    rng, waits_s = np.random.default_rng(0), {}
    for fault in rng.permutation(np.resize([*commands, "cut", "camera"], int(os.environ.get("FAULTS", 5)))).tolist():
        if fault == "cut":
            control.SetChannel(SetChannelRequest(cut=True), wait_for_ready=True)
        else:
            process = camera if fault == "camera" else running[fault].process
            process.terminate() if rng.random() < 0.25 else process.kill()
            process.wait()
        time.sleep(rng.choice([0.2, 1, 6], p=[0.5, 0.35, 0.15]))
        if fault == "cut":
            control.SetChannel(SetChannelRequest(cut=False))
        elif fault == "camera":
            camera = rtsp.publish(small_clip())
        else:
            running[fault] = start(fault, *commands[fault])
        waits_s.setdefault(fault, []).append(seconds_until_live())
    print("worst seconds from recovery to a live picture:", {fault: max(waits) for fault, waits in waits_s.items()})
    running["server"].process.kill()
    running["server"].process.wait()
    with closing(sqlite3.connect(tmp_path / "server/history.sqlite")) as history:
        print(len(tap.acknowledged), "updates acknowledged")
        assert tap.acknowledged
        assert tap.acknowledged <= set(history.execute("SELECT session, seq FROM records"))
    assert not any("Traceback" in log.read_text() for log in tmp_path.glob("*.log"))


@pytest.mark.skipif("SOAK_MINUTES" not in os.environ, reason="takes as long as SOAK_MINUTES says")
def test_memory_threads_and_sockets_stay_flat(rtsp, start, stack, tmp_path):
    rtsp.publish(small_clip())
    server = start("server", "--listen", "127.0.0.1:0", "--data", tmp_path / "server", "--set", "history.max_mb=50")
    channel = start("channel", "--listen", "127.0.0.1:0", "--server", server.address, "--channel", "satellite")
    (tmp_path / "c.yaml").write_text(
        f"cameras:\n  a: {{source: '{rtsp.url}/cam'}}\n  b: {{source: '{rtsp.url}/cam', mode: uav}}"
    )
    edge = start("edge", "--config", tmp_path / "c.yaml", "--server", channel.address, "--data", tmp_path / "edge")
    client, samples = stack.enter_context(semlink.Client(server.address)), []
    end = time.monotonic() + 60 * float(os.environ["SOAK_MINUTES"])
    while time.monotonic() < end:
        for name in "ab":
            eventually(lambda name=name: client.frame(name))
        processes = [service.process for service in (edge, channel, server)]
        samples.append([(p.memory_info().rss / 1e6, p.num_threads(), p.num_fds()) for p in processes])
        time.sleep(0.5)
    _, early, _, late = (np.median(part, 0) for part in np.array_split(samples, 4))
    print(
        "MB, threads and files of edge, emulator and server, in the second quarter and the last:", early, late, sep="\n"
    )
    assert (late - early <= (0.05 * early + 2)).all()


@pytest.mark.skipif("LATENCY" not in os.environ, reason="a measurement, made when LATENCY is set")
@pytest.mark.parametrize("mode", ["scene", "uav"])
def test_the_time_from_decoding_a_frame_to_having_it(rtsp, start, stack, tmp_path, mode):
    rtsp.publish(small_clip())
    server = start("server", "--listen", "127.0.0.1:0", "--data", tmp_path / "server")
    channel = start("channel", "--listen", "127.0.0.1:0", "--server", server.address)
    client, seen_ms = stack.enter_context(semlink.Client(server.address)), {}
    uplink = Uplink(Settings(source=f"{rtsp.url}/cam", server=channel.address, mode=mode, data=tmp_path / "edge"))
    born_ms = 1000 * time.time() - uplink._clock_ms()

    def poll():
        eventually(lambda: client.frame("camera"))
        while len(seen_ms) < 150:
            frame = client.frame("camera")
            seen_ms.setdefault(round(1000 * (frame.time.timestamp() - frame.age_s)), 1000 * time.time())
            time.sleep(0.005)

    asyncio.run(rpc.until_first_ends(uplink.run(), asyncio.to_thread(poll)))
    server.process.terminate()
    server.process.wait()
    with closing(Store(tmp_path / "server")) as store:
        epoch_ms = store.progress("camera").epoch_ms
    delays_ms = [at - (born_ms + evidence - epoch_ms) for evidence, at in seen_ms.items()]
    print(mode, "median and 95th percentile in ms:", np.percentile(delays_ms, [50, 95]))
    assert min(delays_ms) > 0
