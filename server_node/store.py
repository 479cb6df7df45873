"""The history file: requests, checkpoints and events in SQLite. docs/architecture.md describes the format."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from link_core.errors import InputError
from link_core.wire.query_pb2 import Event, ZoneCount
from link_core.wire.store_pb2 import Progress

FORMAT_VERSION = 1
EVENTS_PAGE = 10_000
LIVE, LIVE_CHECKPOINT, BACKFILL, BACKFILL_CHECKPOINT = range(4)
_SCHEMA = f"""
BEGIN;
CREATE TABLE streams (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, bytes INTEGER);
CREATE TABLE sessions (stream INTEGER, session INTEGER, heard_ms INTEGER, progress BLOB, PRIMARY KEY (stream, session));
CREATE TABLE records (
    id INTEGER PRIMARY KEY, stream INTEGER, kind INTEGER, time_ms INTEGER, session INTEGER, seq INTEGER, data BLOB
);
CREATE INDEX records_by_time ON records (stream, kind, time_ms);
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, time_ms INTEGER,
    type TEXT, kind TEXT, object_id INTEGER, zone TEXT
);
CREATE INDEX events_by_time ON events (stream, time_ms);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_EVENT_FIELDS = ("id", "stream", "time_ms", "type", "kind", "object_id", "zone")
_STREAM = "(SELECT id FROM streams WHERE name = :name)"
_ROW_BYTES = 60
_END_MS = 2**62


class Record(NamedTuple):
    kind: int
    time_ms: int
    session: int
    seq: int
    data: bytes


class Store:
    def __init__(self, folder: Path) -> None:
        path, self._lock = folder / "history.sqlite", threading.RLock()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0.5, check_same_thread=False)
            self._db.execute("PRAGMA locking_mode=EXCLUSIVE")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: written by a newer Semlink (format {version})")
            self._db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=8000000"
            )
            self._db.executescript("BEGIN EXCLUSIVE; COMMIT" if version else _SCHEMA)
        except (OSError, sqlite3.Error) as error:
            busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            raise InputError(
                f"{path}: {'another server is using it' if busy else f'cannot keep history here ({error})'}"
            ) from error

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _all(self, query: str, **values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._db:
            yield

    def names(self) -> list[str]:
        return [name for (name,) in self._all("SELECT name FROM streams")]

    def write(
        self, name: str, records: Sequence[Record], events: Sequence[Event], progress: Progress, heard_ms: int
    ) -> None:
        """All or nothing. Gives each event its id."""
        with self._writing():
            size = sum(len(record.data) + _ROW_BYTES for record in records)
            if not (
                found := self._all(
                    "UPDATE streams SET bytes = bytes + :size WHERE name = :name RETURNING id", name=name, size=size
                )
            ):
                found = self._all(
                    "INSERT INTO streams (name, bytes) VALUES (:name, :size) RETURNING id", name=name, size=size
                )
            stream = found[0][0]
            self._db.executemany(
                "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)", [(stream, *record) for record in records]
            )
            row = stream, progress.session, heard_ms, progress.SerializeToString()
            self._db.execute("REPLACE INTO sessions VALUES (?, ?, ?, ?)", row)
            for event in events:
                values = [getattr(event, field) for field in _EVENT_FIELDS[1:]]
                event.id = self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def progress(self, name: str, session: int | None = None) -> Progress | None:
        """Of one session, or of the latest."""
        rows = self._all(
            f"SELECT progress FROM sessions WHERE stream = {_STREAM} AND session = coalesce(:session, session) "
            "ORDER BY heard_ms DESC, rowid DESC LIMIT 1",
            name=name,
            session=session,
        )
        return Progress.FromString(rows[0][0]) if rows else None

    def first_ms(self, name: str) -> int | None:
        query = f"SELECT min(time_ms) FROM records WHERE stream = {_STREAM} AND kind = {LIVE_CHECKPOINT}"
        return self._all(query, name=name)[0][0]

    def replay(self, name: str, kind: int, after_ms: int, time_ms: int) -> tuple[bytes | None, list[tuple[int, bytes]]]:
        """The last checkpoint of LIVE or BACKFILL records in a span, and the records between it and the span's end."""
        where = f"FROM records WHERE stream = {_STREAM} AND kind = :kind AND time_ms BETWEEN :start AND :end"
        with self._lock:
            found = self._all(
                f"SELECT id, time_ms, data {where} ORDER BY time_ms DESC, id DESC LIMIT 1",
                name=name,
                kind=kind + 1,
                start=after_ms,
                end=time_ms,
            )
            row_id, start_ms, checkpoint = found[0] if found else (0, after_ms, None)
            return checkpoint, self._all(
                f"SELECT time_ms, data {where} AND (time_ms > :start OR id > :id) ORDER BY time_ms, id",
                name=name,
                kind=kind,
                start=start_ms,
                end=time_ms,
                id=row_id,
            )

    def holds(self, name: str, session: int, seq: int, near_ms: int) -> bool:
        query = (
            f"SELECT 1 FROM records WHERE stream = {_STREAM} AND kind IN ({LIVE}, {BACKFILL}) "
            "AND time_ms BETWEEN :near - 20000 AND :near + 20000 AND session = :session AND seq = :seq LIMIT 1"
        )
        return bool(self._all(query, name=name, session=session, seq=seq, near=near_ms))

    def _event_filter(self, name: str) -> str:
        return f"FROM events WHERE {'stream = :name AND' if name else ''} time_ms BETWEEN :since AND :until"

    def events(self, name: str, since_ms: int, until_ms: int, after_id: int = 0) -> list[Event]:
        query = f"SELECT * {self._event_filter(name)} AND id > :after ORDER BY id LIMIT {EVENTS_PAGE}"
        rows = self._all(query, name=name, since=since_ms, until=until_ms, after=after_id)
        return [Event(**dict(zip(_EVENT_FIELDS, row, strict=True))) for row in rows]

    def counts(self, name: str, since_ms: int, until_ms: int) -> list[ZoneCount]:
        query = (
            f"SELECT stream, zone, kind, count(*) {self._event_filter(name)} AND type = 'entered_zone' GROUP BY 1, 2, 3"
        )
        rows = self._all(query, name=name, since=since_ms, until=until_ms)
        return [ZoneCount(stream=stream, zone=zone, kind=kind, count=count) for stream, zone, kind, count in rows]

    def used_bytes(self) -> int:
        query = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        pages, free, page_bytes = self._all(query)[0]
        return (pages - free) * page_bytes

    def drop_before(self, name: str, time_ms: int = _END_MS) -> None:
        """Drops what no moment from `time_ms` on needs. With no time, drops the stream."""
        with self._writing():
            where = f"FROM records WHERE stream = {_STREAM} AND kind"
            if time_ms != _END_MS:
                query = f"SELECT max(time_ms) {where} = {LIVE_CHECKPOINT} AND time_ms <= :time"
                time_ms = self._all(query, name=name, time=time_ms)[0][0] or 0
            sizes = self._all(
                f"DELETE {where} IN (0, 1, 2, 3) AND time_ms < :time RETURNING length(data)", name=name, time=time_ms
            )
            freed = sum(size + _ROW_BYTES for (size,) in sizes)
            self._all("UPDATE streams SET bytes = bytes - :freed WHERE name = :name", name=name, freed=freed)
            self._all("DELETE FROM events WHERE stream = :name AND time_ms < :time", name=name, time=time_ms)
            self._all(f"DELETE FROM sessions WHERE stream = {_STREAM} AND heard_ms < :time", name=name, time=time_ms)
            if time_ms == _END_MS:
                self._all("DELETE FROM streams WHERE name = :name", name=name)

    def shrink(self) -> bool:
        """Drops the oldest stretch of the largest stream that has one to spare."""
        for (name,) in self._all("SELECT name FROM streams ORDER BY bytes DESC"):
            query = (
                f"SELECT DISTINCT time_ms FROM records WHERE stream = {_STREAM} AND kind = {LIVE_CHECKPOINT} "
                "ORDER BY time_ms LIMIT 1 OFFSET 1"
            )
            for (time_ms,) in self._all(query, name=name):
                self.drop_before(name, time_ms)
                return True
        return False
