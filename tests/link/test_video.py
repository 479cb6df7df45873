"""Where objects over a reference would fail, scene mode falls back to video, and comes back."""

import cv2
import numpy as np
import pytest

from edge_node.frames import Frame
from edge_node.scene.video_encoder import Plan, VideoEncoder
from link_core.arrays import psnr_db
from link_core.scene.picture_codec import one_frame_of
from link_core.wire import query_pb2 as pb
from server_node.state import State
from tests.footage import campus, crowd, found_share, noisy, people_in, street, worst_patch

ALWAYS = {"video": "always"}


def filming(link):
    return bool(link.session.sender.mirror.scene.video)


def test_a_crowd_is_shown_as_true_pixels_and_the_quiet_street_returns_cheaply(pair):
    link, gains_db, shown_shares = pair(max_kbps=8), [], []
    link.play([street()] * 30, 200)
    for step in range(70):
        link.step(image := crowd(step))
        people, shown = (cv2.absdiff(picture, street()).max(2) > 30 for picture in (image, link.shown()))
        gains_db.append(psnr_db(link.shown(), image) - psnr_db(street(), image))
        shown_shares.append(shown[people].mean())
    assert filming(link)
    assert min(shown_shares[20:]) > 0.5
    assert np.mean(gains_db[20:]) > 2
    link.play((noisy(street(), seed) for seed in range(100)), 400)
    quiet_ms = link.time_ms
    link.play((noisy(street(), seed) for seed in range(60)), 400)
    assert not filming(link)
    assert worst_patch(link.shown(), street()) < 25
    assert link.kbps(since_ms=quiet_ms) < 0.4


@pytest.mark.parametrize(("kbps", "drift_px", "expected"), [(20, 0, False), (40, 0, True), (10, 0.2, True)])
def test_video_is_chosen_for_an_ample_rate_or_a_drifting_camera(pair, kbps, drift_px, expected):
    link = pair(max_kbps=kbps)
    for step, image in enumerate(campus()[:50]):
        shift = np.array([[1, 0, drift_px * step], [0, 1, 0]], float)
        link.step(cv2.warpAffine(image, shift, (320, 240), borderMode=cv2.BORDER_REFLECT))
    assert filming(link) == expected
    assert found_share(people_in(image), people_in(link.shown())) > 0.7 or drift_px
    assert len(link.picture().objects) >= 2


def test_prediction_between_frames_beats_holding_the_last(pair):
    link, gains_db = pair(max_kbps=10, scene=ALWAYS), []
    for index, image in enumerate(campus()[:100]):
        link.step(image)
        if index > 20:
            held = cv2.resize(link.session.sender.mirror.scene.video.latest(), (320, 240))
            gains_db.append(psnr_db(link.shown(), image) - psnr_db(held, image))
    assert np.mean(gains_db) > 0.3


def test_lost_pieces_are_made_good_without_a_key_frame_for_each(pair):
    link, rng = pair(max_kbps=30, scene=ALWAYS), np.random.default_rng(0)
    link.up = lambda request: [request] * (rng.random() > 0.1)
    link.play(campus()[:30])
    scores_db = [link.step(image) or psnr_db(link.shown(), image) for image in campus()[30:150]]
    assert link.stream.counts["messages_lost"] > 5
    assert np.median(scores_db) > 25
    assert len({piece.index for _, request in link.sent for piece in request.scene.video if piece.width}) <= 2


def test_the_picture_is_stale_in_an_outage_and_live_again_after_it(pair):
    link = pair(max_kbps=20, scene=ALWAYS)
    link.play(campus()[:40])
    link.up = lambda request: []
    link.play(campus()[40:140])
    assert link.stream.state.provenance(link.now_ms) == pb.PROVENANCE_STALE
    link.up = lambda request: [request]
    link.play(campus()[140:160])
    shares = [link.step(image) or found_share(people_in(image), people_in(link.shown())) for image in campus()[160:190]]
    assert link.stream.state.provenance(link.now_ms) != pb.PROVENANCE_STALE
    assert np.mean(shares) > 0.7


def test_a_packet_makes_at_most_one_frame():
    encoder = VideoEncoder(frame := Frame.of(street(), 0), Plan(4, 5))
    packet = one_frame_of(b"".join(encoder(frame) for _ in range(50)))
    assert len(packet) < 200


def test_history_and_checkpoints_show_what_was_live(pair):
    link, live = pair(scene=ALWAYS), {}
    for index, image in enumerate(campus()[:60]):
        link.step(image)
        if index % 9 == 8:
            live[link.now_ms] = link.shown()
    restored = State.load(link.stream.state.save()).receiver.render(link.hub.shelf, link.now_ms)
    assert np.array_equal(restored.image, link.shown())
    link.stream.tend(link.now_ms)
    link.restart_server()
    assert all(np.array_equal(link.shown(at_ms), live[at_ms]) for at_ms in sorted(live, reverse=True))
