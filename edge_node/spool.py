"""The bounded queue on the edge's disk for updates that did not arrive."""

import hashlib
import logging
import secrets
import sqlite3
import time
from pathlib import Path

from link_core.errors import ConflictError, InputError
from link_core.wire.uplink_pb2 import Backfill, PublishRequest

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE publisher (secret INTEGER NOT NULL);
CREATE TABLE updates (id INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER, wall_ms INTEGER, request BLOB);
INSERT INTO publisher VALUES (%d);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ROW_BYTES = 30


class Spool:
    """When it is full, the oldest updates are dropped and counted. It also keeps the edge's identity."""

    def __init__(self, folder: Path, stream: str, max_mb: float) -> None:
        path = folder / f"spool-{hashlib.sha256(stream.encode()).hexdigest()[:16]}.sqlite"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0.5, isolation_level=None, check_same_thread=False)
            self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path}: written by a newer Semlink")
            if not version:
                self._db.executescript(_SCHEMA % secrets.randbits(63))
            self.publisher: int = self._db.execute("SELECT secret FROM publisher").fetchone()[0]
            self._bytes: float = self._db.execute(
                f"SELECT total(length(request) + {_ROW_BYTES}) FROM updates"
            ).fetchone()[0]
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise ConflictError(f"stream {stream} already has a publisher that uses {folder}") from error
            raise InputError(f"{path}: cannot keep the queue here ({error})") from error
        self._max_bytes, self.dropped = max_mb * 1e6, 0

    def put(self, session: int, request: PublishRequest, age_ms: int) -> None:
        data = request.SerializeToString()
        try:
            row = session, round(time.time() * 1000) - age_ms, data
            self._db.execute("INSERT INTO updates (session, wall_ms, request) VALUES (?, ?, ?)", row)
            self._bytes += len(data) + _ROW_BYTES
        except sqlite3.OperationalError as error:
            if not self.dropped:
                log.error("cannot queue updates on disk: %s", error)
            self.dropped += 1
        while self._bytes > self._max_bytes and self.remove(
            self._db.execute("SELECT min(id) FROM updates").fetchone()[0]
        ):
            self.dropped += 1

    def oldest(self, after_id: int, session: int) -> tuple[int, Backfill] | None:
        if not self._bytes:
            return None
        row = self._db.execute("SELECT * FROM updates WHERE id > ? ORDER BY id LIMIT 1", [after_id]).fetchone()
        if row is None:
            return None
        backfill = Backfill(request=PublishRequest.FromString(row[3]))
        if row[1] != session:
            backfill.session, backfill.age_ms = row[1], max(0, round(time.time() * 1000) - row[2])
        return row[0], backfill

    def remove(self, row_id: int) -> bool:
        try:
            sizes = self._db.execute("DELETE FROM updates WHERE id = ? RETURNING length(request)", [row_id]).fetchall()
        except sqlite3.OperationalError:  # a full disk; the server ignores an update that comes twice
            return False
        self._bytes -= sum(size + _ROW_BYTES for (size,) in sizes)
        return bool(sizes)

    def close(self) -> None:
        self._db.close()
