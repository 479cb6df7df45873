"""The client and the query commands, against one running link."""

import asyncio
import csv
import io
import json
import socket
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import av
import pytest

import semlink
from link_core.arrays import psnr_db
from link_core.errors import NotFoundError, UnreachableError
from link_lab.processes import Service
from tests import tools
from tests.footage import campus, small_clip
from tests.tools import eventually


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder, zones = tmp_path_factory.mktemp("link"), "zones={'=1+1': {polygon: [[0, 0], [1, 0], [1, 1], [0, 1]]}}"
    with ExitStack() as stack:
        server = stack.enter_context(
            Service(folder / "server.log", "server", "--listen", "127.0.0.1:0", "--data", folder)
        )
        options = (
            "--loop",
            "--server",
            server.address,
            "--data",
            folder,
            "--max-kbps",
            80,
            "--set",
            zones,
            "--set",
            "snapshot_s=3",
        )
        stack.enter_context(Service(folder / "edge.log", "edge", small_clip(), *options))
        client = stack.enter_context(semlink.Client(server.address))
        eventually(lambda: client.frame("camera", "3s ago").objects)
        yield client


def ask(client, *words):
    return tools.semlink(*words, "--server", client.address)


def test_frames_come_with_their_time_and_provenance(client):
    first, second = (frame for frame, _ in zip(client.watch("camera", fps=5), range(2), strict=False))
    assert (first.image.shape, first.provenance in ("generated", "predicted")) == ((240, 320, 3), True)
    assert first.time < second.time <= datetime.now(UTC)


def test_the_async_client_does_the_same(client):
    async def use():
        async with semlink.AsyncClient(client.address, encoding="jpeg") as link:
            assert (await anext(link.watch("camera"))).image.shape == (240, 320, 3)
            assert (await link.streams())[0].zones == ("=1+1",)
            assert await link.events() and await link.counts()
            assert (await anext(link.watch_events("camera"))).stream == "camera"
            assert (await link.snapshot("camera", region=(10, 10, 40, 30))).image.shape == (30, 40, 3)

    asyncio.run(use())


def test_a_snapshot_is_the_cameras_own_picture_and_shows_progress(client):
    progress = []
    frame = client.snapshot("camera", "1s ago", progress=lambda done, total: progress.append((done, total)))
    assert frame.provenance == "true"
    assert max(psnr_db(frame.image, image) for image in campus()) > 30
    assert progress[0][0] < progress[-1][0] == progress[-1][1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.frame("gate"), "there is: camera"),
        (lambda client: client.events("gate"), "there is: camera"),
        (lambda client: client.frame("camera", "2020-01-01"), r"history runs from 2\d{3}-.* to 2"),
        (lambda client: client.frame("camera", datetime.now() + timedelta(hours=1)), "history runs from"),
        (lambda client: client.snapshot("camera", "1h ago"), "does not have that moment"),
        (lambda client: client.snapshot("camera", region=(300, 0, 50, 50)), "not inside the 320x240"),
    ],
)
def test_what_does_not_exist_is_answered_with_what_does(client, call, message):
    with pytest.raises(NotFoundError, match=message):
        call(client)


def test_a_server_that_never_answers_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(UnreachableError, match="cannot reach 127.0.0.1"),
    ):
        semlink.Client(f"127.0.0.1:{mute.getsockname()[1]}").streams()


def test_events_as_json_and_as_csv_that_a_spreadsheet_will_not_run(client):
    assert {event["zone"] for event in json.loads(ask(client, "events", "--json").stdout)} == {"", "=1+1"}
    rows = list(csv.DictReader(io.StringIO(ask(client, "events", "--counts", "--format", "csv").stdout)))
    assert {row["zone"] for row in rows} == {"'=1+1"}


def test_export_is_marked_and_a_failed_one_destroys_nothing(client, tmp_path):
    assert ask(client, "export", "camera", "--since", "2s ago", "--out", out := tmp_path / "a.mp4").returncode == 0
    failed = ask(client, "export", "camera", "--since", "2020-01-01", "--until", "2020-01-02", "--out", out)
    assert "history runs from" in failed.stderr
    with av.open(out) as video:
        assert "Reconstructed" in video.metadata["comment"]
        assert 15 <= len(list(video.decode(video=0))) <= 25
