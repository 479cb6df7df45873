import numpy as np

from link_core.scene.motion import Box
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
    assert sum(len(request.scene.objects) for _, request in link.sent) <= 12


def test_zone_entries_are_counted_once(pair):
    link = pair(zones={"line": {"polygon": [(0.45, 0), (0.5, 0), (0.5, 1), (0.45, 1)]}})
    link.play([street()] * 15, 200)
    for _ in range(3):
        link.play(with_person(street(), x, 200) for x in range(335, -65, -8))
    link.play([street()] * 10, 200)
    link.stream.tend(link.now_ms)
    events = [event.type for event in link.hub.store.events("camera", 0, 2**50) if event.kind]
    assert events == ["appeared", "entered_zone", "left"] * 3
