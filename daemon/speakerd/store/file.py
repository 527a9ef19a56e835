"""The store's SQLite file: its tables, its formats, and its encryption."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlcipher3

from speakerd.errors import InputError

Connection = Any
FILE_NAME = "speakers.sqlite"
SHORTEST_KEY = 32
_OF_SPEAKER = "name TEXT NOT NULL REFERENCES speakers ON DELETE CASCADE"
# The statements that make each format from the one before it.
_FORMATS = (
    (
        """CREATE TABLE speakers (
            name TEXT PRIMARY KEY, created REAL NOT NULL, updated REAL NOT NULL,
            recordings INTEGER NOT NULL, audio_s REAL NOT NULL, speech_s REAL NOT NULL, handset TEXT NOT NULL)""",
        f"CREATE TABLE recordings (id INTEGER PRIMARY KEY, {_OF_SPEAKER}, rate INTEGER NOT NULL, pcm BLOB NOT NULL)",
        "CREATE INDEX recordings_by_name ON recordings (name)",
        f"CREATE TABLE watchlists ({_OF_SPEAKER}, list TEXT NOT NULL, PRIMARY KEY (name, list))",
    ),
    (
        "ALTER TABLE speakers ADD COLUMN expires REAL",
        "CREATE INDEX speakers_by_expiry ON speakers (expires) WHERE expires IS NOT NULL",
        "DROP TABLE IF EXISTS voices",  # only a cache
        f"CREATE TABLE voices ({_OF_SPEAKER} PRIMARY KEY, engine TEXT NOT NULL, models BLOB NOT NULL)",
        f"CREATE TABLE vectors ({_OF_SPEAKER} PRIMARY KEY, engine TEXT NOT NULL, vector BLOB NOT NULL)",
        "CREATE INDEX vectors_by_engine ON vectors (engine, name)",
        "CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE)",
        "CREATE TABLE audit (id INTEGER PRIMARY KEY, time REAL, action TEXT, speaker TEXT, facts TEXT)",
        "CREATE INDEX audit_by_time ON audit (time)",
        "CREATE TABLE keys (name TEXT PRIMARY KEY, public TEXT NOT NULL UNIQUE, roles TEXT NOT NULL)",
        "CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
)
FORMAT = len(_FORMATS)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlcipher3.Error as error:
        raise InputError(f"{path}: {error}") from None


def _key_literal(key_file: Path) -> str:
    if len(key := key_file.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()) < SHORTEST_KEY:
        raise InputError(f"{key_file} must hold a random key of {SHORTEST_KEY} characters or more")
    return f"\"x'{hashlib.sha256(key).hexdigest()}'\""


def _open(path: Path) -> Connection:
    return sqlcipher3.connect(str(path), timeout=30, isolation_level=None, check_same_thread=False)


def _format(db: Connection, path: Path) -> int:
    if (found := int(db.execute("PRAGMA user_version").fetchone()[0])) > FORMAT:
        raise InputError(f"{path} has format {found}, from a newer speakerd; this one reads {FORMAT}")
    return found


def _is_plain(path: Path) -> bool:
    """Asked of SQLite: closing the file after any other reading would drop the locks that this process has on it."""
    with closing(_open(path)) as db:
        try:
            return bool(db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0])
        except sqlcipher3.DatabaseError:
            return False


def _encrypt(path: Path, key: str) -> None:
    (copy := path.with_suffix(".partial")).unlink(missing_ok=True)
    copy.touch(0o600)
    try:
        with closing(_open(path)) as db:
            found = _format(db, path)
            # Leaving WAL mode fails while any other program has the file open.
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE; BEGIN EXCLUSIVE; COMMIT")
            db.execute(f"ATTACH DATABASE ? AS copy KEY {key}", (str(copy),))
            db.executescript(f"SELECT sqlcipher_export('copy'); PRAGMA copy.user_version = {found}; DETACH copy")
            copy.replace(path)
    finally:
        copy.unlink(missing_ok=True)
    os.fsync(folder := os.open(path.parent, os.O_RDONLY))
    os.close(folder)


def connect(path: Path, key_file: Path | None) -> Connection:
    """Make the file if there is none, encrypt it if there is a key, and bring it up to FORMAT."""
    key = key_file and _key_literal(key_file)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    if key and _is_plain(path):
        _encrypt(path, key)
    db = _open(path)
    try:
        if key:
            db.executescript(f"PRAGMA cipher_log_level = NONE; PRAGMA key = {key}")
        found = _format(db, path)
    except sqlcipher3.DatabaseError as error:
        if isinstance(error, sqlcipher3.OperationalError):
            raise
        cause = f"{key_file} is not its key" if key else "it is encrypted, and needs --store-key"
        raise InputError(f"{path} cannot be read: {cause}; or else it is damaged") from None
    settings = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON", "temp_store = 2")
    db.executescript("".join(f"PRAGMA {each};" for each in settings))
    if found < FORMAT:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in (each for step in _FORMATS[_format(db, path) :] for each in step):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT}")
    return db
