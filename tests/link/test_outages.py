"""Loss, duplicates, reordering and restarts never leave the two ends disagreeing."""

import itertools

import numpy as np
import pytest

from link_core.wire import query_pb2 as pb
from tests.footage import campus, found_share, people_in, street, with_car, worst_patch


def whole(request):
    return [request]


def agree(link):
    return link.session.sender.mirror.scene.digest == link.stream.state.receiver.digest


def test_a_seeded_run_of_faults_loses_nothing_acknowledged_and_recovers_within_5_s(pair):
    link, rng, late = pair(), np.random.default_rng(0), []
    images = itertools.cycle([image[50:146, 130:290].copy() for image in campus() + campus()[::-1]])

    def reordered(request):
        late.append(request)
        return [late.pop(), late.pop()] if len(late) > 1 else []

    channels = {"cut": lambda request: [], "lossy": lambda request: [request] * rng.integers(3), "reordered": reordered}
    for fault in rng.choice([*channels, "deaf", "camera", "edge", "server", "offline"], 104):
        link.up, link.down = channels.get(fault, whole), lambda fault=fault: fault not in ("deaf", "cut")
        if fault == "offline":
            link.session.disconnect()
        link.play(
            (None if fault == "camera" else next(images) for _ in range(rng.integers(1, 9))),
            int(rng.choice([100, 1000])),
        )
        link.up, link.down = whole, lambda: True
        late.clear()
        {"edge": link.restart_edge, "server": link.restart_server, "offline": link.connect}.get(fault, list)()
        link.play(itertools.islice(images, 16), 300)
        assert agree(link), fault
        assert link.stream.state.provenance(link.now_ms) != pb.PROVENANCE_STALE
    link.restart_server()
    assert len(link.acked) > 500
    assert link.acked <= set(link.hub.store._all("SELECT session, seq FROM records"))


@pytest.mark.parametrize("outage", ["cut", "offline", "offline, and the edge restarts"])
def test_the_live_picture_returns_first_and_then_the_history_fills_in(pair, outage):
    link = pair(max_kbps=20)
    link.play(campus()[:50])
    link.up = lambda request: []
    if outage != "cut":
        link.session.disconnect()
    link.play(campus()[50:130])
    missed_ms = link.now_ms
    assert link.stream.state.provenance(missed_ms) == pb.PROVENANCE_STALE
    link.play(campus()[130:140])
    link.up = whole
    {"cut": list, "offline": link.connect}.get(outage, link.restart_edge)()
    link.play(campus()[140:175])
    assert found_share(people_in(campus()[174]), people_in(link.shown())) > 0.7
    live, live_ms = link.shown(), link.now_ms
    link.play([campus()[174]] * 80, 400)
    assert link.stream.state_at(missed_ms, link.now_ms).provenance(missed_ms) != pb.PROVENANCE_STALE
    assert found_share(people_in(campus()[129]), people_in(link.shown(missed_ms))) > 0.7
    assert np.array_equal(link.shown(live_ms), live)
    assert link.spool.oldest(0, 0) is None


def test_the_spool_is_bounded_and_counts_what_it_drops(pair):
    link = pair(max_kbps=400, spool_mb=0.1)
    link.session.disconnect()
    link.play(campus()[:150])
    assert link.spool.dropped
    assert link.spool._db.execute("SELECT sum(length(request)) FROM updates").fetchone()[0] < 100_000


def test_a_server_that_lost_its_history_gets_the_scene_anew(pair):
    link = pair()
    link.play([parked := with_car(street(), 200)] * 20, 200)
    link.hub.store.drop_before("camera")
    link.restart_server()
    link.play([parked] * 20, 200)
    assert worst_patch(link.shown(), parked) < 25


def test_a_lost_camera_is_told_from_a_lost_link(pair):
    link = pair()
    link.play([street()] * 5)
    link.play([None] * 10, 1000)
    assert link.stream.state.health(link.now_ms) == pb.HEALTH_CAMERA_LOST
    assert link.stream.state.health(link.now_ms + 9000) == pb.HEALTH_LINK_LOST
    link.step(street(), 9000)
    link.play([street()] * 5, 500)
    events = [event.type for event in link.hub.store.events("camera", 0, 2**50)]
    assert events[-4:] == ["camera_lost", "link_lost", "link_back", "camera_back"]
