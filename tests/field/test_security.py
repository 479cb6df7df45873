import base64
import ssl
import urllib.error
import urllib.request

import grpc
import pytest

import semlink
from link_core import rpc
from link_core.access import Access
from link_core.errors import DeniedError, InputError, LimitError
from link_core.settings import SecuritySettings, Settings
from link_core.wire import control_pb2, query_pb2
from semlink.secrets import make_secrets
from tests import tools
from tests.field.test_services import ANY, hello
from tests.footage import small_clip

PAGES = [
    "",
    "app.js",
    "metrics",
    "api/streams",
    "api/frame?stream=camera",
    "api/events",
    "api/trend",
    "streams/camera.jpg",
    "streams/camera.mjpeg",
]


def status_of(url, context=None, data=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers), context=context) as reply:
            return reply.status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def test_every_endpoint_refuses_a_caller_without_the_right_and_no_token_is_told(start, stack, tmp_path):
    assert tools.semlink("secrets", keys := tmp_path / "keys").returncode == 0
    tokens = {role: (keys / role / "token").read_text().strip() for role in ("server", "viewer", "control", "edge")}
    server = start("server", "--listen", ANY, "--http", ANY, "--data", tmp_path / "data", "--secrets", keys / "server")
    channel = start("channel", "--listen", ANY, "--http", ANY, "--server", server.address, "--secrets", keys / "server")
    edge = start(
        "edge", small_clip(), "--loop", "--server", channel.address, "--data", tmp_path, "--secrets", keys / "edge"
    )
    client = stack.enter_context(semlink.Client(server.address, secrets=keys / "viewer"))
    assert tools.eventually(lambda: client.frame("camera")).image.shape == (240, 320, 3)

    def methods(module, service):
        return [
            f"/semlink.v1.{service}/{method.name}" for method in module.DESCRIPTOR.services_by_name[service].methods
        ]

    guarded = [(server, method, "viewer", b"") for method in methods(query_pb2, "QueryService")]
    guarded += [(channel, method, "control", b"") for method in methods(control_pb2, "ControlService")]
    guarded += [
        (to, "/semlink.v1.UplinkService/Publish", None, hello("other").SerializeToString()) for to in (server, channel)
    ]
    told = []
    for service, method, holder, request in guarded:
        connection = stack.enter_context(
            rpc.open_channel(service.address, SecuritySettings(ca=keys / "viewer/ca.pem"), grpc)
        )
        for role, token in {**tokens, "nobody": "", "guess": "guess"}.items():
            if role != holder:
                with pytest.raises(grpc.RpcError) as refusal:
                    list(connection.stream_stream(method)(iter([request]), metadata=rpc.bearer(token), timeout=10))
                assert refusal.value.code().name == ("PERMISSION_DENIED" if role in tokens else "UNAUTHENTICATED")
                told.append(refusal.value.details())

    trust = ssl.create_default_context(cafile=keys / "viewer/ca.pem")
    login = base64.b64encode(f"any:{tokens['viewer']}".encode()).decode()
    for url in [*(f"{server.http}/{page}" for page in PAGES), f"{channel.http}/metrics"]:
        callers = "", f"Bearer {tokens['edge']}", f"Bearer {tokens['viewer']}", f"Basic {login}"
        assert [status_of(url, trust, Authorization=caller) for caller in callers] == [401, 403, 200, 200]
    assert status_of(f"{server.http}/api/snapshot?stream=camera", trust, b"") == 401
    with pytest.raises(DeniedError):
        semlink.Client(server.address, ca=keys / "viewer/ca.pem").check()
    assert tools.semlink(
        "control", "--server", channel.address, "--cut", "--secrets", keys / "control"
    ).stdout.endswith("cut\n")

    told += [service.log.read_text() for service in (server, channel, edge)] + [(keys / "server/tokens").read_text()]
    told += [path.read_bytes() for path in (tmp_path / "data").glob("history*")]
    assert not any(token in repr(told) for token in tokens.values())


def test_nothing_listens_beyond_loopback_or_sends_a_token_in_the_clear_unasked():
    with pytest.raises(InputError, match="refusing to listen"):
        rpc.bind("0.0.0.0:0", SecuritySettings())
    with pytest.raises(InputError, match="refusing to send a token"):
        rpc.dial("server.invalid:1", SecuritySettings(token="t"))


def test_another_sites_page_cannot_use_an_open_viewer(start, tmp_path):
    server = start("server", "--listen", ANY, "--http", ANY, "--data", tmp_path)
    assert status_of(f"{server.http}/api/streams") == 200
    assert status_of(f"{server.http}/api/streams", Host="site.invalid") == 403
    assert status_of(f"{server.http}/api/snapshot?stream=a", data=b"") == 400


def test_the_request_rate_is_limited_for_each_caller():
    access = Access(Settings(limits={"requests_per_s": 2}))
    with pytest.raises(LimitError):
        for _ in range(10):
            access.count_request("a")
    access.count_request("b")


def test_making_secrets_again_adds_and_never_replaces(tmp_path):
    make_secrets(tmp_path, [], ["a"], "edge")
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*") if path.name != "tokens"}
    make_secrets(tmp_path, [], ["b"], "north")
    assert all(path.read_bytes() == content and not path.stat().st_mode & 0o077 for path, content in before.items())
    access, north = (
        Access(Settings(security={"folder": tmp_path / "server"})),
        (tmp_path / "north/token").read_text().strip(),
    )
    access.require(north, "publish:b")
    with pytest.raises(DeniedError):
        access.require(north, "publish:a")
