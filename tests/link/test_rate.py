import numpy as np
import pytest

from edge_node.frames import Frame
from link_core.arrays import psnr_db
from link_core.config import changed
from link_core.settings import Settings
from link_lab.lockstep import play
from tests.footage import campus


@pytest.mark.parametrize(
    ("kbps", "gate"), [(1, "object"), (5, "object"), (20, "object"), (200, "object"), (5, "paper")]
)
def test_no_window_passes_the_cap_even_through_loss_and_reconnects(pair, kbps, gate):
    link, rng = pair(max_kbps=kbps, overhead_bytes=60, scene={"gate": gate}), np.random.default_rng(0)
    link.up = lambda request: [request] * (rng.random() > 0.15)
    for index, image in enumerate(campus()[:160]):
        link.step(image if index % 80 < 70 else image[::-1].copy(), 200)
        if index % 50 == 49:
            link.restart_server()
    times_s, sizes = np.array([(time_ms / 1000, request.ByteSize() + 60) for time_ms, request in link.sent]).T
    spent = sizes.cumsum() - (sizes.cumsum() - sizes)[:, None]
    assert np.triu(spent - 125 * kbps * (times_s - times_s[:, None] + 10)).max() <= 1e-6
    assert sizes.sum() > 125 * min(kbps, 5) * 25


def test_more_bits_give_a_better_picture(pair):
    scores = []
    for kbps in (1, 4, 20, 200):
        link = pair(max_kbps=kbps)
        scores.append(np.mean([link.step(image) or psnr_db(link.shown(), image) for image in campus()[:90]][40:]))
    assert min(np.diff(scores)) > 0.5
    assert scores[-1] > 30


def test_the_pace_follows_a_link_slower_than_the_budget():
    ages_ms, frames = [], (Frame.of(image, 100 * index) for index, image in enumerate(campus()))
    slow = changed(Settings(), {"max_kbps": 50, "channel": {"rate_kbps": 5}})
    play(slow, frames, lambda moment: ages_ms.append(moment.reply.age_ms), wanted=range(180, 300))
    assert np.percentile(ages_ms, 90) < 2500
