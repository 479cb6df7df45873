"""The reference stays true, cheaply, whatever happens to the scene."""

import cv2
import numpy as np
import pytest

from link_core.arrays import psnr_db, resize
from tests.footage import noisy, street, with_car, with_person, worst_patch


def held(image, count):
    return (noisy(image, seed) for seed in range(count))


def lit(gain):
    return cv2.convertScaleAbs(street(), alpha=gain)


def shifted(x, y):
    return cv2.warpAffine(street(), np.array([[1, 0, x], [0, 1, y]], float), (320, 240), borderMode=cv2.BORDER_REFLECT)


@pytest.fixture
def link(pair):
    link = pair(max_kbps=8, scene={"park_after_s": 3})
    link.play(held(street(), 30), 200)
    return link


def assert_shows(link, image, objects=0):
    assert worst_patch(link.shown(), image) < 25
    assert len(link.picture().objects) == objects


def test_a_quiet_scene_costs_almost_nothing(link):
    link.play(held(street(), 200), 300)
    assert link.kbps(since_ms=6000) < 0.3
    assert psnr_db(link.shown(), street()) > 30


def test_dusk_is_followed_for_a_few_bytes(link):
    link.play((noisy(lit(1 - step / 170), step) for step in range(100)), 300)
    assert_shows(link, lit(1 - 99 / 170))
    assert link.kbps(since_ms=6000) < 0.8


@pytest.mark.parametrize("gain", [0.55, 1.3])
def test_an_exposure_step_is_followed_at_once(link, gain):
    link.play(held(lit(gain), 8))
    assert_shows(link, lit(gain))


def test_a_lamp_switched_on_is_shown(link):
    glow = cv2.GaussianBlur(
        cv2.circle(np.zeros((240, 320, 3), np.uint8), (80, 190), 45, (110, 100, 70), -1), (0, 0), 12
    )
    link.play(held(cv2.add(street(), glow), 30), 200)
    assert worst_patch(link.shown(), cv2.add(street(), glow)) < 25


def test_a_car_parks_joins_the_reference_and_leaves_no_ghost(link):
    link.play(with_car(street(), x) for x in range(340, 220, -6))
    for image in held(parked := with_car(street(), 220), 40):
        link.step(image, 200)
        assert link.shown()[134, 220, 2] - int(link.shown()[134, 220, 0]) > 80
    assert_shows(link, parked)
    link.play(with_car(street(), x) for x in range(220, 360, 6))
    link.play(held(street(), 20))
    assert_shows(link, street())


def test_an_object_in_the_first_frame_leaves_no_ghost(pair):
    link = pair(max_kbps=8)
    link.play(with_person(street(), x) for x in range(230, 340, 3))
    link.play(held(street(), 10))
    assert_shows(link, street())


def test_a_person_who_stands_still_stays(link):
    link.play(with_person(street(), x) for x in range(330, 240, -4))
    for image in held(standing := with_person(street(), 240), 120):
        link.step(image, 500)
        assert worst_patch(link.shown(), standing) < 45 or link.time_ms < 10_000


def test_a_swaying_camera_makes_no_objects_and_is_followed_within_the_budget(link):
    link.play(noisy(shifted(3 * np.sin(step / 3), 2 * np.sin(step / 5)), step) for step in range(160))
    assert not link.picture().objects
    assert psnr_db(link.shown(), shifted(3 * np.sin(159 / 3), 2 * np.sin(159 / 5))) > 22
    assert link.kbps(since_ms=16_000) < 5


def test_a_drifting_camera_is_followed(link):
    images = (noisy(shifted(step / 5, step / 9), step) for step in range(101))
    assert np.median([link.step(image, 200) or psnr_db(link.shown(), image) for image in images][50:]) > 26


@pytest.mark.parametrize("size", [(320, 240), (480, 270)])
def test_a_new_view_or_size_replaces_the_old(link, size):
    view = resize(street()[:120, 160:][::-1], *size)
    link.play(held(view, 12))
    assert psnr_db(link.shown(), view) > 19
    link.play(held(view, 30), 200)
    assert_shows(link, view)


def test_what_the_segmenter_ignores_is_still_shown_in_the_end(pair):
    link = pair(zones={"road": {"kind": "ignore", "polygon": [(0.5, 0), (1, 0), (1, 1), (0.5, 1)]}})
    link.play(held(street(), 25), 200)
    link.play(held(parked := with_car(street(), 240), 15), 200)
    assert_shows(link, parked)
