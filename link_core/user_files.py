"""Reads the text files and tables that users bring."""

import csv
import io
import math
import re
from collections.abc import Mapping
from pathlib import Path

from link_core.errors import InputError

MAX_TABLE_BYTES = 64 * 2**20
_HEADER_WITHIN_LINES = 50
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
"""But not a spreadsheet's error, such as #DIV/0!."""


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def parse_number(text: str, where: str, decimal_comma: bool = True) -> float:
    cleaned = text.strip().replace("\N{MINUS SIGN}", "-")
    try:
        number = float(cleaned.replace(",", ".") if decimal_comma else cleaned)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{where}: {text[:40]!r} is not a finite number")
    return number


def _plain(heading: str) -> str:
    return re.sub(r"[^a-z0-9]", "", heading.lower())


def read_table(
    path: Path, required: Mapping[str, tuple[str, ...]], optional: Mapping[str, tuple[str, ...]] | None = None
) -> list[tuple[int, dict[str, float]]]:
    """Returns each row's line number and numbers, by the keys of `required` and `optional`.

    Those map a key to the headings that mean it, best first; case, spaces and punctuation do not count.
    Lines above the header, comments and empty rows are skipped. An empty cell is left out of its row.
    """
    text = read_text(path, MAX_TABLE_BYTES)
    wanted = {**required, **(optional or {})}
    try:
        for number, line in enumerate(text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES], 1):
            for delimiter in ",;\t| ":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                headings = [_plain(cell) for cell in cells]
                found = {key: [name for name in names if _plain(name) in headings] for key, names in wanted.items()}
                if all(found[key] for key in required):
                    columns = {key: headings.index(_plain(names[0])) for key, names in found.items() if names}
                    if repeated := [cells[at] for at in columns.values() if headings.count(headings[at]) > 1]:
                        raise InputError(f"{path}, row {number}: two columns are called {repeated[0]!r}")
                    return _rows(path, text, delimiter, number, cells, columns)
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error})") from error
    raise InputError(f"{path}: no header row with the columns {', '.join(names[0] for names in required.values())}")


def _rows(
    path: Path, text: str, delimiter: str, header_line: int, header: list[str], columns: dict[str, int]
) -> list[tuple[int, dict[str, float]]]:
    body = io.StringIO(text.split("\n", header_line)[-1] if text.count("\n") >= header_line else "")
    reader, rows = csv.reader(body, delimiter=delimiter, skipinitialspace=True), []
    for cells in reader:
        if not "".join(cells).strip() or _COMMENT.match(cells[0]) or cells == header:
            continue
        line = header_line + reader.line_num
        if "".join(cells[len(header) :]).strip():
            raise InputError(f"{path}, row {line}: more cells than the header has; is a decimal comma unquoted?")
        present = {key: at for key, at in columns.items() if at < len(cells) and cells[at].strip()}
        row = {}
        for key, at in present.items():
            ambiguous = delimiter == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cells[at].strip())
            row[key] = parse_number(cells[at], f"{path}, row {line}, column {header[at].strip()}", not ambiguous)
        rows.append((line, row))
    return rows
