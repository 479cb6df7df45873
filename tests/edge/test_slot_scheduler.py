import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_node.uav.encoder import Encoder
from edge_node.uav.slot_scheduler import RULES, Forecast, proportional_shares, schedule
from link_core.arrays import resize
from link_core.uav.layout import picture_budget, slot_symbols
from link_core.uav.side import read_side
from link_models.catalogue import find_model
from tests.footage import street

snrs = st.lists(st.floats(-20, 40), min_size=10, max_size=10).map(np.array)
budgets = st.sampled_from([512, 2048, 8192, 32768]) | st.integers(512, 32768)


def sure(snr_db):
    return Forecast(snr_db, (snr_db >= 5).astype(float), snr_db, 5)


@given(st.sampled_from(list(RULES)), snrs, st.integers(1, 400), st.integers(1, 300), budgets)
def test_what_is_sent_keeps_every_limit_and_carries_the_whole_structure(rule, snr_db, width, height, symbols):
    slots = Encoder(find_model("stvae"))(
        resize(street(), width, height), schedule(rule, sure(snr_db), width, height, symbols)
    )
    budget, costs = picture_budget(symbols, width, height), [len(slot.symbols) // 2 + slot.side_bits for slot in slots]
    assert sum(costs) <= budget
    assert max(costs, default=0) <= budget // 4
    if slots:
        assert sorted(n for slot in slots for n in read_side(slot, symbols).part.structure) == list(range(16))
        assert np.square(np.concatenate([slot_symbols(slot) for slot in slots])).mean() <= 1.001
        assert rule == "uniform" or all(snr_db[slot.index] >= 5 for slot in slots)


@given(st.sampled_from(["best", "paper"]), snrs)
def test_structure_goes_first_into_the_best_slot(rule, snr_db):
    plan = schedule(rule, sure(snr_db), 256, 256, 8192)
    assert bool(plan.grants) == (snr_db.max() >= 5)
    if plan.grants:
        assert snr_db[plan.grants[0].slot] == pytest.approx(snr_db.max())
        assert 0 in plan.grants[0].structure


@pytest.mark.parametrize("rule", ["best", "paper"])
def test_a_horizon_with_no_usable_slot_sends_nothing(rule):
    assert Encoder(find_model("stvae"))(street(), schedule(rule, sure(np.zeros(10)), 320, 240, 8192)) == []


def test_the_papers_shares_follow_capacity():
    snr_db = np.array([20, 10, 10, 10, 10, 10, 10, 10, 0, 0.0])
    shares = dict(proportional_shares(sure(snr_db), 8192))
    assert sum(shares.values()) == 8192
    assert shares[0] / shares[1] == pytest.approx(np.log2(101) / np.log2(11), rel=0.002)
