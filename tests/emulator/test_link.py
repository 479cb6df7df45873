import math

import numpy as np
import pytest

from channel_emulator.link import Link
from link_core.config import changed
from link_core.errors import PeerError
from link_core.settings import Settings
from link_core.uav.layout import slot_symbols
from link_core.wire.control_pb2 import Traffic
from link_core.wire.uplink_pb2 import PublishRequest, SceneUpdate, UavPicture, UavSlot


def link(**channel):
    return Link(changed(Settings(), {"channel": channel}), Traffic(stream="a"))


def message(size=1000):
    return PublishRequest(scene=SceneUpdate(whole_map=bytes(size - 25)))


def picture(value=1.0, first_slot=0):
    slots = [UavSlot(index=index, symbols=np.full(4000, value, "<f2").tobytes(), side_bits=8) for index in range(10)]
    return PublishRequest(uav=UavPicture(first_slot=first_slot, slots=slots))


def test_messages_take_their_size_over_the_rate_and_queue():
    satellite = link(name="satellite")
    satellite.send_up(message(), 0)
    satellite.send_up(message(), 0)
    assert [len(satellite.up.due(time_ms)) for time_ms in (749, 751, 1149, 1151)] == [0, 1, 0, 1]
    assert (satellite.traffic.uplink_bytes, satellite.traffic.energy_j) == (2000, pytest.approx(0.8))


def test_with_no_rate_given_it_is_equation_2():
    awgn = link(name="awgn")
    awgn.send_up(message(), 0)
    assert awgn.up.next_due_ms == pytest.approx(8e6 / (10_000 * math.log2(1 + 10**1.5)))


def test_the_queue_is_bounded_and_its_drops_are_counted():
    slow = link(rate_kbps=8)
    for _ in range(100):
        slow.send_up(message(), 0)
    assert (len(slow.up.due(1e9)), slow.traffic.messages_lost) == (30, 70)


def test_random_loss_has_its_rate():
    lossy = link(loss=0.2)
    for time_ms in range(2500):
        lossy.send_up(message(), time_ms)
    assert lossy.traffic.messages_lost == pytest.approx(500, abs=4 * 20)


def test_noise_has_the_variance_that_the_snr_says():
    awgn = link(name="awgn", snr_db=10)
    awgn.send_up(picture(), 0)
    assert not awgn.up.due(99)
    noise = np.concatenate([slot_symbols(slot) - 1 for slot in awgn.up.due(100)[0].uav.slots])
    assert noise.var() == pytest.approx(0.1, rel=4 * (2 / 40_000) ** 0.5)
    assert awgn.traffic.symbols == awgn.traffic.symbol_energy == 40_080


def test_a_slot_under_the_threshold_delivers_nothing():
    blockage = link(name="blockage")
    for horizon in range(20):
        blockage.send_up(picture(first_slot=10 * horizon), 100 * horizon)
    pictures = [request.uav for request in blockage.up.due(1e9)]
    assert all([slot.index for slot in p.slots] == [i for i, snr in enumerate(p.snr_db) if snr >= 5] for p in pictures)
    assert min(len(p.slots) for p in pictures) < 10


def test_reports_tell_only_of_the_past():
    (response,) = link(name="blockage").report(1000)
    assert response.snr.first_slot + len(response.snr.snr_db) < 100
    assert not response.snr.oracle_db


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_symbols_that_are_not_finite_are_refused(value):
    with pytest.raises(PeerError, match="NaN"):
        link().send_up(picture(value), 0)
