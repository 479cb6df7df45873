import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from link_core.arrays import psnr_db, resize
from link_core.scene.sprite import PERSON, is_learned
from link_models.catalogue import find_model
from link_models.diffusion import to_pixels
from link_models.look_code import LARGEST, LEVELS, PRIOR_FILE, VALUES, LookCode
from link_models.looks import SIDE, Looks
from link_models.networks.graphs import load_network
from tests.footage import campus, people_in

MODEL = find_model("decoder")
CODE = LookCode(MODEL.read(PRIOR_FILE))


@pytest.fixture
def person():
    return campus()[60][max(people_in(campus()[60]), key=lambda box: box.area).slices()]


@given(st.dictionaries(st.integers(0, VALUES - 1), st.integers(-LARGEST, LARGEST)), st.integers(0, LEVELS - 1))
def test_any_code_comes_back_exactly(nonzero, level):
    values = np.zeros(VALUES, np.int32)
    values[list(nonzero)] = list(nonzero.values())
    assert is_learned(look := CODE.pack(values, level))
    unpacked, unpacked_level = CODE.unpack(look)
    assert np.array_equal(unpacked, values) and unpacked_level == level


def test_a_higher_level_costs_more_and_looks_closer(person):
    mask, looks = np.ones(person.shape[:2], bool), Looks(MODEL)
    coded = [looks.encode(person, mask, mask, PERSON, 0.4, level) for level in (1, 7, 13)]
    scores_db = [psnr_db(resize(person, SIDE, SIDE), to_pixels(paint).astype(np.uint8)) for _, paint in coded]
    assert min(np.diff([len(look) for look, _ in coded])) > 5
    assert min(np.diff(scores_db)) > 0.5
    assert all(np.array_equal(looks.decode(look, mask, PERSON, 0.4)[0], paint) for look, paint in coded)


def test_a_look_is_as_long_as_training_believes(person):
    mask = np.ones(person.shape[:2], bool)
    look, _ = Looks(MODEL).encode(person, mask, mask, PERSON, 0.4, 10)
    magnitudes = torch.tensor(np.abs(CODE.unpack(look)[0])[None]).float()
    bits = load_network(MODEL).prior(magnitudes, torch.eye(LEVELS)[10:11]).item()
    assert len(look) - 1 == pytest.approx(bits / 8, abs=1.5)
