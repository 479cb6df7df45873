import numpy as np

from link_core.scene.picture_codec import decode_picture
from link_core.scene.records import records_of
from link_core.wire.uplink_pb2 import SnapshotOrder
from tests.footage import campus, street, with_person

WINDOW = {"window": {"kind": "privacy", "polygon": [(0.5, 0.25), (0.75, 0.25), (0.75, 0.5), (0.5, 0.5)]}}
MAGENTA = (255, 0, 255)


def test_no_message_depends_on_a_privacy_zones_pixels(pair):
    for options in ({"scene": {"video": "never"}}, {"scene": {"video": "always"}}, {"mode": "uav"}):
        messages = []
        for secret in (0, 255):
            link = pair(zones=WINDOW, max_kbps=100, **options)
            for index, image in enumerate(campus()[:30]):
                image = image.copy()
                image[60:120, 160:240] = secret * (index % 2)
                link.step(image)
                if index == 15:
                    link.session._snapshots.order(SnapshotOrder(id=1, time_ms=1500), 1e5)
            messages.append([request for _, request in link.sent[1:]])
        assert messages[0] == messages[1]
        assert any(request.snapshot.data for request in messages[0])


def test_with_appearance_off_no_moving_objects_pixels_are_sent(pair):
    link = pair(scene={"appearance": False, "video": "always"}, max_kbps=100)
    link.play(with_person(street(), x, 190, MAGENTA) for x in range(280, 40, -3))
    updates = [request.scene for _, request in link.sent]
    pictures = [
        decode_picture(change.picture).astype(int)
        for update in updates
        for change in update.reference
        if change.picture
    ]
    assert pictures
    assert link.picture().objects
    assert not any(update.video for update in updates)
    assert not any(record.look for update in updates for record in records_of(update))
    assert max((np.minimum(p[..., 0], p[..., 2]) - p[..., 1]).max() for p in pictures) < 50


def test_with_appearance_off_snapshots_are_refused(pair):
    link = pair(scene={"appearance": False})
    with link.stream.orders.place(1000, ()) as delivery:
        link.play([street()] * 30, 200)
        assert "appearance" in delivery.refusal
