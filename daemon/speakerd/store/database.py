"""The SQLite store. Recordings are the enrolment; voices are a cache of what one bundle makes of them."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from speakerd.errors import InputError

FORMAT = 1
FILE_NAME = "speakers.sqlite"
_SCHEMA = (
    """CREATE TABLE speakers (
        name TEXT PRIMARY KEY, created REAL NOT NULL, updated REAL NOT NULL,
        recordings INTEGER NOT NULL, audio_s REAL NOT NULL, speech_s REAL NOT NULL, handset TEXT NOT NULL)""",
    """CREATE TABLE recordings (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL REFERENCES speakers ON DELETE CASCADE,
        rate INTEGER NOT NULL, pcm BLOB NOT NULL)""",
    "CREATE INDEX recordings_by_name ON recordings (name)",
    """CREATE TABLE voices (
        name TEXT PRIMARY KEY REFERENCES speakers ON DELETE CASCADE,
        bundle TEXT NOT NULL, vector BLOB NOT NULL, arrays BLOB NOT NULL)""",
    """CREATE TABLE watchlists (
        name TEXT NOT NULL REFERENCES speakers ON DELETE CASCADE, list TEXT NOT NULL, PRIMARY KEY (name, list))""",
)
_SPEAKERS = "SELECT *, (SELECT json_group_array(list) FROM watchlists WHERE name = speakers.name) FROM speakers"


class Recording(NamedTuple):
    rate: int
    pcm: bytes  # s16

    @property
    def seconds(self) -> float:
        return len(self.pcm) / 2 / self.rate


class Speaker(NamedTuple):
    name: str
    created: float
    updated: float
    recordings: int
    audio_s: float
    speech_s: float
    handset: str
    watchlists: list[str]


class Built(NamedTuple):
    """What one bundle makes of a speaker's recordings."""

    bundle: str
    vector: bytes
    arrays: bytes
    speech_s: float
    handset: str


class Store:
    """May be used from several threads, and opened by several processes."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._lock = threading.Lock()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(0o600)
        self._db = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
        with self._using() as db:
            db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA")
        with self._writing() as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise InputError(f"{self._path} has format {found}, from a newer speakerd; this one reads {FORMAT}")
            if not found:
                for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                    db.execute(statement)

    def close(self) -> None:
        with self._using() as db:
            db.close()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._db
        except sqlite3.Error as error:
            raise InputError(f"{self._path}: {error}") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._using() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def outside_changes(self) -> int:
        """A number that changes when another process writes."""
        with self._using() as db:
            return int(db.execute("PRAGMA data_version").fetchone()[0])

    def speakers(self) -> list[Speaker]:
        with self._using() as db:
            return [_from_row(row) for row in db.execute(f"{_SPEAKERS} ORDER BY name")]

    def speaker(self, name: str) -> Speaker | None:
        with self._using() as db:
            return _speaker(db, name)

    def recordings(self, name: str) -> list[Recording]:
        with self._using() as db:
            rows = db.execute("SELECT rate, pcm FROM recordings WHERE name = ? ORDER BY id", (name,))
            return [Recording(*row) for row in rows]

    def vectors(self, bundle: str) -> dict[str, bytes]:
        with self._using() as db:
            return dict(db.execute("SELECT name, vector FROM voices WHERE bundle = ?", (bundle,)))

    def voice(self, name: str, bundle: str) -> bytes | None:
        with self._using() as db:
            row = db.execute("SELECT arrays FROM voices WHERE name = ? AND bundle = ?", (name, bundle)).fetchone()
        return row[0] if row else None

    def unbuilt(self, bundle: str) -> list[str]:
        with self._using() as db:
            return [name for (name,) in db.execute("SELECT name FROM voices WHERE bundle != ?", (bundle,))]

    def save(self, name: str, recordings: Sequence[Recording], built: Built, before: Speaker | None) -> Speaker:
        """Make `recordings` the whole enrolment, provided that the speaker still is as `before`."""
        now, audio_s = time.time(), sum(recording.seconds for recording in recordings)
        created, lists = (before.created, before.watchlists) if before else (now, [])
        speaker = Speaker(name, created, now, len(recordings), audio_s, built.speech_s, built.handset, lists)
        with self._writing() as db:
            if _speaker(db, name) != before:
                raise InputError(f"another program changed {name!r} meanwhile; try again")
            db.execute("DELETE FROM speakers WHERE name = ?", (name,))
            db.execute("INSERT INTO speakers VALUES (?, ?, ?, ?, ?, ?, ?)", speaker[:-1])
            db.executemany("INSERT INTO watchlists VALUES (?, ?)", [(name, each) for each in lists])
            db.executemany("INSERT INTO recordings VALUES (NULL, ?, ?, ?)", [(name, *each) for each in recordings])
            db.execute("INSERT INTO voices VALUES (?, ?, ?, ?)", (name, *built[:3]))
        return speaker

    def save_voice(self, speaker: Speaker, built: Built) -> None:
        """Renew the cache, unless the speaker has changed since."""
        with self._writing() as db:
            if _speaker(db, speaker.name) == speaker:
                db.execute("REPLACE INTO voices VALUES (?, ?, ?, ?)", (speaker.name, *built[:3]))

    def watchlists(self) -> dict[str, list[str]]:
        """The lists of each speaker who is on any."""
        with self._using() as db:
            rows = db.execute("SELECT name, json_group_array(list) FROM watchlists GROUP BY name")
            return {name: json.loads(lists) for name, lists in rows}

    def set_listed(self, watchlist: str, name: str, listed: bool) -> None:
        removal = "DELETE FROM watchlists WHERE name = ? AND list = ?"
        with self._writing() as db:
            db.execute("REPLACE INTO watchlists VALUES (?, ?)" if listed else removal, (name, watchlist))

    def delete(self, name: str) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM speakers WHERE name = ?", (name,))


def _speaker(db: sqlite3.Connection, name: str) -> Speaker | None:
    row = db.execute(f"{_SPEAKERS} WHERE name = ?", (name,)).fetchone()
    return _from_row(row) if row else None


def _from_row(row: tuple[Any, ...]) -> Speaker:
    return Speaker._make((*row[:-1], json.loads(row[-1])))
