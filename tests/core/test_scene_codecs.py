from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from link_core.arrays import psnr_db, resize
from link_core.errors import PeerError
from link_core.scene.map_codec import decode_map, encode_map, map_size
from link_core.scene.motion import Box, Motion
from link_core.scene.picture_codec import decode_picture, encode_picture, picture_size
from link_core.scene.records import records_of, sprite_update
from tests.footage import street, with_person


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_compact_maps_are_lossless(mask):
    assert np.array_equal(decode_map(encode_map(mask)), mask)


def test_a_compact_map_is_a_twentieth_of_its_jpeg():
    mask = with_person(with_person(np.zeros((240, 320, 3), np.uint8), 60), 200).any(2)
    compact, jpeg = encode_map(mask), encode_map(mask, "jpeg")
    assert np.array_equal(decode_map(compact), mask)
    assert (decode_map(jpeg) == mask).mean() > 0.999
    assert 20 * len(compact) < len(jpeg)


@given(st.integers(1, 300), st.integers(1, 70), st.integers(30, 90))
def test_a_picture_of_any_size_comes_back(width, height, quality):
    image = resize(street()[:100, :100], width, height)
    result = decode_picture(encode_picture(image, quality))
    assert result.shape == image.shape
    assert psnr_db(image, result) > 20


@pytest.mark.parametrize(
    ("decode", "size", "valid"),
    [
        (decode_map, map_size, encode_map(np.eye(30) > 0)),
        (decode_map, map_size, encode_map(np.eye(30) > 0, "jpeg")),
        (decode_picture, picture_size, encode_picture(street()[:40, :40], 50)),
    ],
    ids=["compact", "jpeg", "picture"],
)
@given(
    edits=st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=6),
    keep=st.integers(0, 999),
    tail=st.binary(),
)
def test_damaged_bytes_decode_to_their_stated_size_or_are_refused(decode, size, valid, edits, keep, tail):
    data = bytearray(valid)
    for at, value in edits.items():
        data[at % len(data)] = value
    with suppress(PeerError):
        assert decode(data := bytes(data[:keep]) + tail).shape[1::-1] == size(data)


def test_huge_sizes_are_refused_from_the_header():
    with pytest.raises(PeerError, match="over"):
        decode_map(b"\xfe\xff\xff\xff\xff")
    with pytest.raises(PeerError, match="header"):
        decode_picture(b"\x80\xff\xff\xff\xff")


def test_motion_follows_its_speed_and_growth():
    assert Motion.of(Box(10, 20, 8, 6), (10, -5, 0)).after(2000).box == Box(30, 10, 8, 6)
    assert Motion.of(Box(10, 20, 8, 6), (1, 0, 0.5)).after(1000) == Motion.of(Box(8, 17, 16, 12), (4, 0, 1))


@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(0.85, 1.15), st.floats(-9, 9))
def test_a_nudge_lands_within_a_pixel_or_two(x, y, zoom, speed):
    start, goal = Motion.of(Box(50, 50, 20, 30)), Motion.of(Box(50 + x, 50 + y, 20 * zoom, 30 * zoom), (speed, 0, 0))
    nudge = start.nudge_towards(goal)
    assert 0 <= nudge < 2**26
    assert start.nudged(nudge).box == pytest.approx(goal.box, abs=1.7)
    assert start.nudged(nudge).speed_x == pytest.approx(goal.speed_x, abs=4)


@given(
    st.integers(1, 100),
    st.tuples(
        *[st.integers(-10, 600)] * 2, *[st.integers(1, 600)] * 2, *[st.integers(-600, 600)] * 2, st.integers(-200, 200)
    ),
    st.binary(min_size=1, max_size=300),
    st.binary(max_size=50),
)
def test_an_objects_record_comes_back_whether_or_not_it_packs(identity, values, shape, look):
    motion = Motion(*(4 * value for value in values[:4]), *values[4:])
    assert records_of(sprite_update(identity, motion, 2, shape, look)) == [(identity, motion, 2, shape, look)]
