import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from link_core.errors import InputError
from link_core.uav.flight_plans import load_flight

ROUTE = [(50.0, 8.0, 30), (50.001, 8.0, 30), (50.001, 8.002, 60)]
CSV = "lat,lon,alt\n" + "".join(f"{a},{b},{c}\n" for a, b, c in ROUTE)
WAYPOINTS = "QGC WPL 110\n0\t1\t0\t16\t0\t0\t0\t0\t50\t8\t100\t1\n" + "".join(
    f"{n}\t0\t3\t16\t0\t0\t0\t0\t{a}\t{b}\t{c}\t1\n" for n, (a, b, c) in enumerate(ROUTE, 1)
)
ITEMS = [{"command": 16, "frame": 3, "params": [0, 0, 0, None, *point]} for point in ROUTE]


def plan(items):
    return json.dumps({"mission": {"plannedHomePosition": [50, 8, 100], "cruiseSpeed": 15, "items": items}})


@pytest.fixture
def load(tmp_path):
    def load(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return load_flight(tmp_path / name)

    return load


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        (
            "a.csv",
            "\ufeffSurvey 3\r\n\r\n" + CSV.upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;\r\n",
        ),
        ("a.txt", CSV.replace(",", "\t")),
        ("a.waypoints", WAYPOINTS),
        ("a.plan", plan(ITEMS)),
        ("a.plan", plan([{"type": "ComplexItem", "TransectStyleComplexItem": {"Items": ITEMS}}])),
    ],
)
def test_every_format_gives_the_same_route_in_metres(load, name, text):
    assert np.allclose(load(name, text).points_m[-3:], [[0, 0, 30], [0, 111.2, 30], [142.9, 111.2, 60]], atol=0.1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.plan", plan([]), "no route"),
        ("a.plan", "{\n nope", "row 2"),
        ("a.csv", CSV + "50,8,nan\n", "row 5.*not a finite"),
        ("a.csv", CSV + "#N/A,8,3\n", "row 5.*not a finite"),
        ("a.csv", CSV + "95,8,3\n", "row 5.*not a latitude"),
        ("a.waypoints", WAYPOINTS + "4\t0\t3\n", "row 6.*12 values"),
    ],
)
def test_a_bad_plan_names_the_row_and_the_cause(load, name, text, message):
    with pytest.raises(InputError, match=message):
        load(name, text)


@pytest.mark.parametrize("text", [CSV, WAYPOINTS, plan(ITEMS)], ids=["csv", "waypoints", "plan"])
@given(
    at=st.integers(0, 400),
    cut=st.integers(0, 8),
    insert=st.sampled_from(["", "-", "1e999", "\n", ",", '"', "[]", "null", "\0"]),
)
def test_a_damaged_plan_flies_or_is_refused(load, text, at, cut, insert):
    at %= len(text)
    with suppress(InputError):
        assert np.isfinite(load("a.txt", text[:at] + insert + text[at + cut :]).at(np.arange(9.0))).all()
