import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from link_core.uav.layout import Geometry, Part
from link_core.uav.patches import PRICE_BANDS, STRUCTURE_SYMBOLS, TEXTURE_SYMBOLS
from link_core.uav.side import GAIN_BITS, gain_of, header_coder, read_side, with_gain
from link_core.wire.uplink_pb2 import UavSlot
from link_models.catalogue import find_model
from link_models.runtime import load_graph
from link_models.spectra import SPECTRA, load_spectra
from tests.footage import street

namings = st.lists(st.integers(0, SPECTRA - 1), max_size=80).map(lambda names: np.array(names, int))


def shipped():
    return load_spectra(find_model("stvae"))


@given(
    st.tuples(st.integers(200, 999), st.integers(200, 999)) | st.just((256, 256)),
    st.integers(0, 12),
    st.integers(0, 60),
    namings.filter(len),
    st.integers(0, PRICE_BANDS - 1),
    st.integers(0, 2**GAIN_BITS - 1),
)
def test_a_slots_side_information_comes_back(size, start, first, names, band, step):
    part = Part(Geometry(*size, 8192), range(start, start + 4), range(first, first + len(names)), band)
    bits = with_gain(shipped().write(header_coder(part), names, band), step)
    side = read_side(
        UavSlot(symbols=bytes(2 * part.structure_symbols), side=bits.padded(), side_bits=bits.length), 8192
    )
    assert (side.part, side.gain) == (part, gain_of(step))
    assert np.array_equal(shipped().read(side.names, len(names), band), names)


@given(namings, st.integers(0, 40_000))
def test_a_slot_is_filled_exactly_with_what_should_be_largest(names, symbols):
    sent, levels = shipped().sent(names, symbols), shipped().levels[names]
    assert sent.sum() == min(symbols, TEXTURE_SYMBOLS * len(names))
    assert levels[sent].min(initial=255) >= levels[~sent].max(initial=0)


@pytest.mark.parametrize("per_patch", [12, 26, 122])
def test_the_choice_spends_about_its_room_and_keeps_more_than_one_spectrum_would(per_patch):
    (coefficients,) = load_graph(find_model("stvae"), "stvae_analysis")(street()[None, :240, :320])
    energy = coefficients[0, STRUCTURE_SYMBOLS:].reshape(TEXTURE_SYMBOLS, -1).T ** 2
    choice = shipped().choose(energy, room := per_patch * len(energy))
    assert choice.symbols.sum() == pytest.approx(room, rel=0.25)
    sent = shipped().sent(choice.names, room - round(choice.bits.sum()))
    assert energy[~sent].sum() < 0.8 * energy[:, per_patch:].sum()
