import numpy as np

from edge_node.scene.voi_gate import VoiGate, change_degree, value_of_information
from edge_node.sender import Allowance
from link_core.scene.map_codec import map_size
from link_core.settings import SceneSettings


def square(left):
    labels = np.zeros((240, 320), np.uint8)
    labels[100:140, left : left + 40] = 2
    return labels


def test_equations_8_and_9():
    empty = 0 * square(0)
    assert [change_degree(*maps) for maps in ((empty, empty), (square(0), square(10)), (square(0), empty))] == [
        0,
        0.25,
        1,
    ]
    assert value_of_information(square(0), square(10), 2, SceneSettings(age_weight=0.5, change_weight=2)) == 1.5


def test_change_is_measured_from_the_last_map_sent():
    gate = VoiGate(SceneSettings())
    assert [left for left in range(20) if gate.choose(square(left), 40 * left, Allowance(9999, 9999))] == [0, 8, 16]


def test_the_maps_resolution_follows_the_rate():
    fast, slow = (
        VoiGate(SceneSettings()).choose(square(0), 0, Allowance(9999, rate)).whole_map for rate in (2500, 100)
    )
    assert map_size(fast) == (320, 240)
    assert map_size(slow)[0] < 160
