"""Prints rows as a table, JSON or CSV."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

from link_core.times import format_time, to_ms


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return format_time(to_ms(value))
    return ", ".join(value) if isinstance(value, tuple) else "" if value is None else str(value)


def _cell(value: Any) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    text = _text(value)
    return f"'{text}" if isinstance(value, str | tuple) and text.startswith(("=", "+", "-", "@")) else text


def print_rows(columns: list[str], rows: Iterable[Mapping[str, Any]], form: Format) -> None:
    """Rows that are not a list are printed as they come, and then JSON is one object to a line."""
    if form == Format.csv:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            writer.writerow(map(_cell, row.values()))
            sys.stdout.flush()
    elif form == Format.json:
        for item in [rows] if isinstance(rows, list) else rows:
            print(json.dumps(item, default=_text), flush=True)
    else:
        widths = [max(len(column), 24 if column == "time" else 12) for column in columns]
        if isinstance(rows, list):
            widths = [max([len(column), *(len(_text(row[column])) for row in rows)]) for column in columns]
        print("  ".join(map(str.ljust, columns, widths)).rstrip(), flush=True)
        for row in rows:
            print("  ".join(map(str.ljust, map(_text, row.values()), widths)).rstrip(), flush=True)
