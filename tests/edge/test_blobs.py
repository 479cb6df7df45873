import cv2
import numpy as np
import pytest

from edge_node.scene.blobs import NOTCH, find_blobs
from link_core.scene.sprite import PERSON, VEHICLE
from tests.footage import with_car


@pytest.mark.parametrize(("kind", "count"), [(VEHICLE, 3), (PERSON, 1)])
def test_only_a_queue_of_vehicles_is_cut_at_its_necks(kind, count):
    labels = np.zeros((120, 80), np.uint8)
    for y, radius in ((85, 24), (52, 14), (33, 8)):
        cv2.circle(labels, (40, y), radius, kind, -1)
    blobs = find_blobs(labels, NOTCH)
    assert len(blobs) == count
    assert sum(mask.sum() for _, mask in blobs) == np.count_nonzero(labels)


def test_a_car_seen_from_the_side_stays_whole():
    labels = with_car(np.zeros((60, 80, 3), np.uint8), 40, 30).any(2) * np.uint8(VEHICLE)
    assert len(find_blobs(labels, NOTCH)) == 1
