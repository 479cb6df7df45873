"""Times as people type and read them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

from link_core.errors import InputError

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"


def to_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def from_ms(time_ms: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time_ms)


def format_time(time_ms: int) -> str:
    return from_ms(time_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str, now: datetime | None = None) -> datetime:
    """ISO 8601, a time of day, Unix seconds, or a time ago. With no zone, it is this machine's."""
    now, words = now or datetime.now(UTC), text.strip().lower()
    with suppress(ValueError, OverflowError, OSError):
        if words == "now":
            return now
        if ago := re.fullmatch(rf"(?:now)?\s*-?\s*((?:{_AMOUNT})+)(?:ago)?", words[:100]):
            parts = re.findall(_AMOUNT, ago[1])
            return now - timedelta(seconds=sum(float(amount) * _UNIT_S[unit[0]] for amount, unit in parts))
        if re.fullmatch(r"\d{10}(\.\d+)?|\d{13}", words):
            return datetime.fromtimestamp(float(words) / (1000 if words.isdigit() and len(words) == 13 else 1), UTC)
        iso = re.sub(r"\s*(utc|gmt|z)$", "Z", words).upper()
        if clock := re.fullmatch(r"(TODAY|YESTERDAY)?\s*(\d?\d:.+)?", iso):
            of_day = time.fromisoformat(re.sub(r"^(\d:)", r"0\1", clock[2] or ("00:00" if iso else "")))
            today = now.astimezone(of_day.tzinfo).date()
            back = clock[1] == "YESTERDAY" or (not clock[1] and datetime.combine(today, of_day).astimezone() > now)
            return datetime.combine(today - timedelta(days=back), of_day).astimezone()
        return datetime.fromisoformat(iso).astimezone()
    raise InputError(f"{text[:60]!r} is not a time; try 2027-01-31T14:30:00Z, 14:30 or '5m ago'")
