from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from link_core.errors import InputError
from link_core.times import parse_time

NOW = datetime(2027, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-31T11:30:00Z",
        "2027-01-31 12:30+01:00",
        "2027-01-31 11:30 UTC",
        "11:30z",
        "30m ago",
        "-30 min",
        "now-0.5h",
        "1801395000",
    ],
)
def test_one_moment_typed_many_ways(text):
    assert parse_time(text, NOW) == NOW - timedelta(minutes=30)


def test_with_no_zone_a_time_is_local():
    assert parse_time("2027-01-31 09:00", NOW) == datetime(2027, 1, 31, 9).astimezone()


def test_a_time_of_day_is_its_last_occurrence():
    assert parse_time("13:00Z", NOW) == NOW - timedelta(hours=23)


@pytest.mark.parametrize("text", ["", "teatime", "01/02/2027", "9" * 50 + " days ago"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="not a time"):
        parse_time(text, NOW)


@given(st.text("0123456789:-+TZ mhdago.", max_size=30))
def test_any_text_is_a_time_with_a_zone_or_is_refused(text):
    with suppress(InputError):
        assert parse_time(text, NOW).tzinfo
