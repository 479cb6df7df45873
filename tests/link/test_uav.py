"""UAV mode through the real services."""

import cv2
import numpy as np
import pytest

from edge_node.frames import Frame
from link_core.arrays import psnr_db, resize
from link_core.config import changed
from link_core.settings import Settings
from link_lab.lockstep import play
from tests.footage import campus, street


def fly(images, step_ms=100, stills=False, **options):
    moments, frames = [], (Frame.of(image, step_ms * index) for index, image in enumerate(images))
    totals = play(changed(Settings(), {"mode": "uav"} | options), frames, moments.append, stills=stills)
    return moments, totals.traffic


def mean_psnr(moments):
    return np.mean([psnr_db(moment.source, moment.shown) for moment in moments])


def panning(count):
    wide = resize(street(), 640, 480)
    return [wide[100:292, 5 * step :][:, :256].copy() for step in range(count)]


def test_quality_rises_with_the_budget_which_is_kept_at_unit_power():
    scores = []
    for symbols in (512, 2048, 8192, 32768):
        moments, traffic = fly(
            [resize(campus()[0], 256, 256)] * 2, stills=True, channel="awgn", uav={"symbols": symbols}
        )
        assert 0.95 * symbols < traffic.symbols / 2 <= symbols
        assert 0.85 < traffic.symbol_energy / traffic.symbols <= 1.001
        scores.append(mean_psnr(moments))
    assert min(np.diff(scores)) > 1.5
    assert scores[2] > 26


def test_a_folder_may_mix_sizes():
    moments, _ = fly([resize(street(), *size) for size in ((1, 1), (333, 77), (16, 500), (640, 360))], stills=True)
    assert all(
        (m.reply.height, m.reply.width) == m.source.shape[:2] and psnr_db(m.source, m.shown) > 20 for m in moments
    )


def test_the_scheduler_beats_uniform_shares_under_blockage():
    scores = {
        rule: mean_psnr(
            fly(campus()[:20], stills=True, channel="blockage", uav={"scheduler": rule, "forecast_error_db": 0})[0]
        )
        for rule in ("best", "paper", "uniform")
    }
    assert scores["best"] > scores["paper"] > scores["uniform"]


def test_generated_texture_is_nearer_the_truth_than_none_or_a_sample():
    shown = {
        texture: fly(campus()[:8], stills=True, channel="blockage", uav={"scheduler": "uniform", "texture": texture})[0]
        for texture in ("mean", "none", "sample")
    }
    assert mean_psnr(shown["mean"]) > max(mean_psnr(shown["none"]), mean_psnr(shown["sample"])) + 0.1


@pytest.fixture
def outage(tmp_path):
    (tmp_path / "t.csv").write_text("t_s,snr_db\n0,20\n0.99,20\n1,-9\n1.49,-9\n1.5,20\n9,20\n")
    return f"trace:{tmp_path}/t.csv"


def test_prediction_through_an_outage_beats_freezing(outage):
    predicted, frozen = (
        fly(panning(20), channel=outage, uav={"predict": predict})[0][10:15] for predict in (True, False)
    )
    assert all(moment.reply.age_ms for moment in predicted)
    assert mean_psnr(predicted) > mean_psnr(frozen) + 3


def test_a_lost_still_is_grey_and_not_the_one_before(outage):
    assert (fly(campus()[:13], stills=True, channel=outage)[0][12].shown == 128).all()


def test_a_faster_videos_other_frames_are_predicted_from_what_has_arrived():
    moments, traffic = fly(panning(50), step_ms=40)
    assert 19 <= traffic.pictures <= 21
    assert all(m.reply.age_ms == 0 if m.sent else m.reply.age_ms >= 100 for m in moments[4:])
    assert mean_psnr([moment for moment in moments[10:] if not moment.sent]) > 22


def test_lost_blocks_are_filled_from_before_but_never_across_a_cut(pair):
    def after(earlier):
        link = pair(mode="uav")
        link.play([earlier] * 2)
        link.up = lambda request: request.uav.slots.pop() and request.uav.slots.pop() and [request]
        link.step(street())
        return link.shown()

    other = cv2.flip(street(), -1)
    assert np.array_equal(after(other), after(255 - other))
    assert psnr_db(street(), after(street())) > psnr_db(street(), after(other)) + 2
