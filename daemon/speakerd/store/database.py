"""The store. Recordings are the enrolment; voices and vectors are a cache of what one engine makes of them."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speakerd.errors import InputError
from speakerd.store.file import FILE_NAME, Connection, connect, naming
from speakerd.store.records import Built, Entry, Key, Recording, Speaker

_SPEAKERS = "SELECT *, (SELECT json_group_array(list) FROM watchlists WHERE name = speakers.name) FROM speakers"
_UNBUILT = "NOT EXISTS (SELECT 1 FROM vectors INDEXED BY vectors_by_engine WHERE engine = ? AND name = speakers.name)"
AUDIT_PAGE = 10_000


class Store:
    """May be used from several threads, and opened by several processes. `by` says who asked, for the audit trail."""

    def __init__(self, folder: Path, key_file: Path | None = None) -> None:
        self.path, self._lock = folder / FILE_NAME, threading.Lock()
        with naming(self.path):
            self._db = connect(self.path, key_file)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with naming(self.path), self._lock:
            return self._db.execute(query, values).fetchall()

    def _one(self, query: str, *values: object) -> Any:
        return rows[0][0] if (rows := self._rows(query, *values)) else None

    @contextmanager
    def _writing(self, changing: str | None = None) -> Iterator[Connection]:
        with naming(self.path), self._lock, self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            if changing is not None:
                db.execute("REPLACE INTO changes (name) VALUES (?)", (changing,))

    def _empty_log(self) -> None:
        """What was deleted is otherwise still in the write-ahead log."""
        self._rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def version(self) -> int:
        """Grows whenever any program changes a speaker."""
        return self._one("SELECT max(id) FROM changes") or 0

    def changed_since(self, version: int) -> dict[str, int]:
        return dict(self._rows("SELECT name, id FROM changes WHERE id > ?", version))

    def damage(self) -> str | None:
        return None if (verdict := self._one("PRAGMA quick_check(1)")) == "ok" else verdict

    def speakers(self, containing: str = "", most: int = -1) -> list[Speaker]:
        query = f"{_SPEAKERS} WHERE instr(lower(name), lower(?)) ORDER BY name LIMIT ?"
        return [_from_row(row) for row in self._rows(query, containing, most)]

    def speaker(self, name: str) -> Speaker | None:
        with naming(self.path), self._lock:
            return _speaker(self._db, name)

    def count(self, engine: str) -> tuple[int, int]:
        """The speakers in all, and those that this engine has built."""
        return self._rows("SELECT (SELECT count(*) FROM speakers), count(*) FROM vectors WHERE engine = ?", engine)[0]

    def recordings(self, name: str) -> list[Recording]:
        return [
            Recording(*row) for row in self._rows("SELECT rate, pcm FROM recordings WHERE name = ? ORDER BY id", name)
        ]

    def vectors(self, engine: str, listed_only: bool) -> Iterator[tuple[str, bytes]]:
        listed = "AND name IN (SELECT name FROM watchlists)" * listed_only
        with naming(self.path), self._lock:
            yield from self._db.execute(f"SELECT name, vector FROM vectors WHERE +engine = ? {listed}", (engine,))

    def vector(self, name: str, engine: str) -> bytes | None:
        return self._one("SELECT vector FROM vectors WHERE name = ? AND engine = ?", name, engine)

    def models(self, name: str, engine: str) -> bytes | None:
        return self._one("SELECT models FROM voices WHERE name = ? AND engine = ?", name, engine)

    def unbuilt(self, engine: str, listed_only: bool = False) -> list[str]:
        listed = "name IN (SELECT name FROM watchlists) AND" * listed_only
        return [name for (name,) in self._rows(f"SELECT name FROM speakers WHERE {listed} {_UNBUILT}", engine)]

    def expired(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM speakers WHERE expires <= ?", time.time())]

    def save(
        self,
        name: str,
        recordings: Sequence[Recording],
        built: Built,
        before: Speaker | None,
        expires: float | None,
        by: str,
    ) -> Speaker:
        """Make `recordings` the whole enrolment, provided that the speaker still is as `before`."""
        now, audio_s = time.time(), sum(recording.seconds for recording in recordings)
        created, lists = (before.created, before.watchlists) if before else (now, [])
        speaker = Speaker(name, created, now, len(recordings), audio_s, built.speech_s, built.handset, expires, lists)
        with self._writing(name) as db:
            if _speaker(db, name) != before:
                raise InputError(f"another program changed {name!r} meanwhile; try again")
            db.execute("DELETE FROM speakers WHERE name = ?", (name,))
            db.execute("INSERT INTO speakers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", speaker[:-1])
            db.executemany("INSERT INTO watchlists VALUES (?, ?)", [(name, each) for each in lists])
            db.executemany("INSERT INTO recordings VALUES (NULL, ?, ?, ?)", [(name, *each) for each in recordings])
            _cache(db, name, built)
            _note(db, "enrolled", name, by=by, recordings=len(recordings), again=bool(before))
        if before:
            self._empty_log()
        return speaker

    def save_voice(self, speaker: Speaker, built: Built) -> None:
        """Renew the cache, unless the speaker has changed since."""
        with self._writing(speaker.name) as db:
            if (now := _speaker(db, speaker.name)) and now.updated == speaker.updated:
                _cache(db, speaker.name, built)

    def watchlists(self) -> dict[str, list[str]]:
        """The lists of each speaker who is on any."""
        found: dict[str, list[str]] = {}
        for name, watchlist in self._rows("SELECT name, list FROM watchlists"):
            found.setdefault(name, []).append(watchlist)
        return found

    def set_listed(self, watchlist: str, name: str, listed: bool, by: str) -> None:
        removal = "DELETE FROM watchlists WHERE name = ? AND list = ?"
        with self._writing(name) as db:
            db.execute("REPLACE INTO watchlists VALUES (?, ?)" if listed else removal, (name, watchlist))
            _note(db, "listed" if listed else "unlisted", name, by=by, watchlist=watchlist)

    def delete(self, name: str, by: str) -> None:
        with self._writing(name) as db:
            if db.execute("DELETE FROM speakers WHERE name = ?", (name,)).rowcount:
                _note(db, "deleted", name, by=by)
        self._empty_log()

    def note(self, entries: Sequence[Entry]) -> None:
        with self._writing() as db:
            _append(db, entries)

    def audit(self, after: int, since: float, speaker: str | None) -> list[tuple[int, Entry]]:
        """A page of entries, each with the number to ask for the next page `after`."""
        query = (
            "SELECT * FROM audit WHERE id > ?1 AND +time >= ?2 AND (?3 IS NULL OR speaker = ?3) ORDER BY id LIMIT ?4"
        )
        rows = self._rows(query, after, since, speaker, AUDIT_PAGE)
        return [(number, Entry(when, action, name, json.loads(facts))) for number, when, action, name, facts in rows]

    def trim_audit(self, before: float) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM audit WHERE id IN (SELECT id FROM audit WHERE time < ? LIMIT 100000)", (before,))

    def listed_keys(self) -> list[Key]:
        return [
            Key(name, public, roles.split()) for name, public, roles in self._rows("SELECT * FROM keys ORDER BY name")
        ]

    def grant(self, key: Key, by: str) -> None:
        with self._writing() as db:
            db.execute("INSERT INTO keys VALUES (?, ?, ?)", (key.name, key.public, " ".join(key.roles)))
            _note(db, "granted", None, by=by, key=key.name, roles=key.roles)

    def revoke(self, name: str, by: str) -> None:
        with self._writing() as db:
            db.execute("DELETE FROM keys WHERE name = ?", (name,))
            _note(db, "revoked", None, by=by, key=name)

    def secret(self, name: str, fresh: str) -> str:
        """The stored secret, which is `fresh` if there was none."""
        with self._writing() as db:
            db.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (name, fresh))
        return self._one("SELECT value FROM secrets WHERE name = ?", name)


def _cache(db: Connection, name: str, built: Built) -> None:
    db.execute("REPLACE INTO voices VALUES (?, ?, ?)", (name, built.engine, built.models))
    db.execute("REPLACE INTO vectors VALUES (?, ?, ?)", (name, built.engine, built.vector))


def _append(db: Connection, entries: Sequence[Entry]) -> None:
    db.executemany(
        "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)", [(*each[:3], json.dumps(each.facts)) for each in entries]
    )


def _note(db: Connection, action: str, speaker: str | None, **facts: object) -> None:
    _append(db, [Entry(time.time(), action, speaker, facts)])


def _speaker(db: Connection, name: str) -> Speaker | None:
    rows = db.execute(f"{_SPEAKERS} WHERE name = ?", (name,)).fetchall()
    return _from_row(rows[0]) if rows else None


def _from_row(row: tuple[Any, ...]) -> Speaker:
    return Speaker._make((*row[:-1], json.loads(row[-1])))
