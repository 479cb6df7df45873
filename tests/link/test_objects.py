import numpy as np

from link_core.scene.map_codec import encode_map
from link_core.scene.motion import Box, Motion
from link_core.scene.records import records_of, sprite_update
from link_core.scene.sprite import VEHICLE
from link_core.wire.uplink_pb2 import PublishRequest
from tests.footage import campus, found_share, people_in, street, with_car, with_person


def test_the_people_are_where_they_really_are(pair):
    link, shares = pair(max_kbps=6), []
    for index, image in enumerate(campus()[:150]):
        link.step(image)
        if index > 40:
            shares.append(found_share(people_in(image), people_in(link.shown())))
    assert np.mean(shares) > 0.9


def test_an_object_comes_promptly_and_keeps_its_identity_and_colour(pair):
    link, identities = pair(max_kbps=4), set()
    link.play([street()] * 40, 200)
    for step, x in enumerate(range(290, 60, -4)):
        link.step(with_car(street(), x, 190, (240, 240, 240)))
        if step >= 4:
            (car,) = link.picture().objects
            identities.add(car.id)
            assert Box(car.left, car.top, car.width, car.height).iou(Box(x - 26, 173, 53, 33)) > 0.55
            assert link.shown()[192, x].min() > 190
    assert len(identities) == 1


def test_steady_motion_costs_next_to_nothing(pair):
    link = pair(max_kbps=3)
    link.play([street()] * 60, 200)
    link.play(with_car(street(), x, 205) for x in range(290, 40, -2))
    assert sum(len(records_of(request.scene)) for _, request in link.sent) <= 12


def test_a_camera_that_repeats_frames_and_jumps_is_followed(pair):
    link, offsets = pair(max_kbps=10), []
    link.play([street()] * 20, 200)
    for step in range(66):
        x = 290 - 4 * (step // 6 * 6 + (0, 0, 0, 0, 2, 4)[step % 6])
        link.step(with_car(street(), x, 205, (170, 170, 180)), 33)
        offsets += [car.left + car.width / 2 - x for car in link.picture().objects if step > 30]
    assert len(offsets) == 35
    assert np.std(offsets) < 2.2  # steady motion would be off by 4.3


def test_a_part_that_breaks_off_an_object_in_a_zone_is_not_counted_again(pair):
    link = pair(zones={"all": {"polygon": [(0, 0), (1, 0), (1, 1), (0, 1)]}})
    link.play([street()] * 3)
    shape = encode_map(np.ones((4, 4)))
    for identity, box in ((50, Box(100, 100, 80, 40)), (51, Box(140, 100, 40, 40)), (52, Box(10, 10, 40, 40))):
        update = sprite_update(identity, Motion.of(box), VEHICLE, shape, b"")
        link.deliver(PublishRequest(seq=identity, time_ms=link.time_ms, scene=update))
    link.stream.tend(link.now_ms)
    assert [event.object_id for event in link.hub.store.events("camera", 0, 2**50) if event.zone] == [50, 52]


def test_zone_entries_are_counted_once(pair):
    link = pair(zones={"line": {"polygon": [(0.45, 0), (0.5, 0), (0.5, 1), (0.45, 1)]}})
    link.play([street()] * 15, 200)
    for _ in range(3):
        link.play(with_person(street(), x, 200) for x in range(335, -65, -8))
    link.play([street()] * 10, 200)
    link.stream.tend(link.now_ms)
    events = [event.type for event in link.hub.store.events("camera", 0, 2**50) if event.kind]
    assert events == ["appeared", "entered_zone", "left"] * 3
