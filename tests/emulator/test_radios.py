import math

import numpy as np
import pytest
from scipy import integrate, special

from channel_emulator.radios import make_radio
from channel_emulator.radios.air_to_ground import AirToGround
from channel_emulator.radios.fading import draw_gains, mean_gain, mean_power_w
from link_core.config import changed
from link_core.errors import InputError
from link_core.settings import CHANNELS, Settings
from link_core.uav.flight import Flight

N = 100_000


def settings(**channel):
    return changed(Settings(), {"channel": channel})


def circling(radius_m, height_m, speed_m_s):
    angles = np.linspace(0, 2 * np.pi, 721)
    return Flight.through(
        np.column_stack([radius_m * np.cos(angles), radius_m * np.sin(angles), 0 * angles + height_m]), speed_m_s
    )


@pytest.mark.parametrize(("m", "m_s"), [(6, 6), (3, 9)])
def test_fading_gains_follow_equation_1(m, m_s):
    fading = settings(fading={"m": m, "m_s": m_s}).channel.fading
    gains = draw_gains(fading, N, np.random.default_rng(0)) / mean_gain(fading)

    def density(g):
        return m**m * (m_s - 1) ** m_s * g ** (m - 1) / special.beta(m, m_s) / (m * g + m_s - 1) ** (m + m_s)

    for level in (0.3, 0.7, 1, 2):
        assert (gains < level).mean() == pytest.approx(integrate.quad(density, 0, level)[0], abs=2 / N**0.5)
    moment = (
        (m_s - 1) ** -1
        * special.gamma(m - 1)
        * special.gamma(m_s + 1)
        / (m**-1 * special.gamma(m) * special.gamma(m_s))
    )
    assert (1 / gains).mean() == pytest.approx(moment, abs=4 * (1 / gains).std() / N**0.5)  # eq. 5


def test_mean_power_follows_equation_6():
    uncapped = settings(name="fading", fading={"max_power_dbm": 100})
    radio = make_radio(uncapped, "a")
    power_w = np.array([radio.slot(slot)[1] for slot in range(N)])
    assert mean_power_w(uncapped.channel) == pytest.approx(1.44 * 10**1.5 * 1e-12 / 10 ** (-(35.3 + 75.2) / 10))
    assert power_w.mean() == pytest.approx(mean_power_w(uncapped.channel), abs=4 * power_w.std() / N**0.5)


def test_fading_is_out_exactly_when_it_would_need_over_43_dbm():
    free, capped = (make_radio(settings(name="fading", fading={"max_power_dbm": dbm}), "a") for dbm in (100, 43))
    out = [(free.slot(slot)[1] > 10**1.3, capped.slot(slot)[0] < 5) for slot in range(10_000)]
    assert set(out) == {(True, True), (False, False)}


def test_blockage_has_its_share_depth_and_shadowing():
    flat = make_radio(settings(name="blockage", blockage={"shadowing_db": 0}), "a").snr_db(0, N)
    assert set(flat) == {15, -5}
    assert (flat < 0).mean() == pytest.approx(0.25, abs=4 * math.sqrt(0.25 * 0.75 * 3.5 / N))
    shadowed = make_radio(settings(name="blockage", blockage={"depth_db": 0}), "a").snr_db(0, N)
    assert (shadowed.std(), np.corrcoef(shadowed[1:], shadowed[:-1])[0, 1]) == pytest.approx((4, 0.9), rel=0.03)


@pytest.mark.parametrize("speed_m_s", [5, 15])
def test_air_to_ground_shadowing_follows_the_speed(speed_m_s):
    snr_db = AirToGround(settings(), "a", circling(100, 60, speed_m_s)).snr_db(0, N)
    assert (np.median(snr_db), snr_db.std()) == pytest.approx((15, 4), abs=0.4)
    assert np.corrcoef(snr_db[1:], snr_db[:-1])[0, 1] == pytest.approx(math.exp(-speed_m_s * 0.01 / 1.4), abs=0.006)


def test_path_loss_is_free_space_plus_excess():
    loss_db = AirToGround(settings(), "a").path_loss_db(np.array([100, 1000, 100]), np.array([True, True, False]))
    assert loss_db == pytest.approx([81.05, 101.05, 100.05], abs=0.01)


def test_both_line_of_sight_models():
    assert AirToGround(settings(), "a").sight_chance(np.array([14.9, 15])).tolist() == [0, 1]
    logistic = settings(a2g={"sight": "logistic", "shadowing_db": (0, 0), "sight_decorrelation_m": 0.01})
    snr_db = AirToGround(logistic, "a", circling(100, 100 * math.tan(math.radians(25)), 15)).snr_db(0, 20_000)
    assert (snr_db > 5).mean() == pytest.approx(1 / (1 + 9.61 * math.exp(-0.16 * (25 - 9.61))), abs=2 / 20_000**0.5)


@pytest.mark.parametrize("name", CHANNELS)
def test_a_seed_fixes_the_channel_however_it_is_read(name):
    whole = make_radio(settings(name=name), "a").snr_db(0, 5000)
    assert np.array_equal(make_radio(settings(name=name), "a").snr_db(3500, 1500), whole[3500:])


@pytest.mark.parametrize(
    "text", ["t_s,snr_db\n0,10\n1,20\n", "Flight 2\r\nSINR;Time\r\n10,0;5\r\n\r\n;5,5\r\n20;6\r\n"]
)
def test_a_trace_is_interpolated_to_slots(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert make_radio(settings(name=f"trace:{tmp_path}/t.csv"), "a").snr_db(0, 100)[[0, 25, 99]] == pytest.approx(
        [10, 12.5, 19.9]
    )


@pytest.mark.parametrize(
    ("rows", "message"), [("0,1\n1,inf", "row 3.*finite"), ("1,1\n0,1", "row 3.*earlier"), ("", "no SNR")]
)
def test_a_bad_trace_names_the_row(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"t_s,snr_db\n{rows}")
    with pytest.raises(InputError, match=message):
        make_radio(settings(name=f"trace:{tmp_path}/t.csv"), "a")
