"""MLflow's SQLite database on a local disk, with snapshots in a directory that outlives the disk.

Snapshots are numbered and never overwritten. The local database records its origin, the snapshot
that it continues, so that an older or empty database cannot be saved after a newer one.
"""

import gzip
import re
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import Directory, compute_digest
from jetray.tracking.environment import DATABASE_FILE

logger = get_logger(__name__)

MAX_SNAPSHOTS = 5
_SNAPSHOT_NAME_PATTERN = re.compile(r"\d{9}-[0-9a-f]{32}\.db\.gz")  # a number and the digest
_ORIGIN_FILE = "origin"
_SQLITE_HEADER_BYTES = 28  # up to and including the file change counter


class SnapshottedDatabase:
    def __init__(self, local_directory: Path, snapshot_directory: Directory) -> None:
        self.local_directory = local_directory
        self.snapshot_directory = snapshot_directory
        self.path = local_directory / DATABASE_FILE
        self._saved_fingerprint: tuple[int, bytes] | None = None
        self._last_upload_name: str | None = None  # an upload that reports failure may succeed

    def restore(self) -> None:
        """Download the newest snapshot, unless the local database continues it."""
        newest_name = max(self._list_snapshots(), default=None)
        if _serialise_database(self.path) and newest_name in (None, self._read_origin()):
            return
        content = self._read_snapshot(newest_name) if newest_name else None
        if self.path.exists():
            backup_name = f"{self.local_directory.name}-{uuid.uuid4().hex[:8]}"
            backup_path = self.local_directory.rename(self.local_directory.with_name(backup_name))
            logger.warning(
                f"The local database is out of date or corrupt. It is now in {backup_path}."
            )
        shutil.rmtree(self.local_directory, ignore_errors=True)
        self.local_directory.mkdir(parents=True)
        if newest_name and content:
            Directory(self.local_directory).write(DATABASE_FILE, content)
            self._write_origin(newest_name)
            self._saved_fingerprint = self._read_fingerprint()
            logger.info(f"Restored {self.snapshot_directory}/{newest_name}")

    def save(self) -> None:
        """Upload a snapshot, if the database has changed."""
        fingerprint = self._read_fingerprint()
        if fingerprint == self._saved_fingerprint:
            return
        content = _serialise_database(self.path)
        if not content:
            if self._read_origin():
                raise JetrayError(f"{self.path} is corrupt. Start again to use its last snapshot.")
            return  # MLflow is still creating it
        names = self._list_snapshots()
        snapshot_number = 1
        if names:
            if names[-1] not in (self._read_origin(), self._last_upload_name):
                raise JetrayError(
                    f"Another server writes to {self.snapshot_directory}. Run only one at a time."
                )
            self._write_origin(names[-1])
            snapshot_number = int(names[-1].partition("-")[0]) + 1
        compressed = gzip.compress(content, compresslevel=1)
        self._last_upload_name = new_name = (
            f"{snapshot_number:09}-{compute_digest(compressed)}.db.gz"
        )
        self.snapshot_directory.write(new_name, compressed)
        self._write_origin(new_name)
        self._saved_fingerprint = fingerprint
        for name in [*names, new_name][:-MAX_SNAPSHOTS]:
            self.snapshot_directory.remove(name)

    def _read_fingerprint(self) -> tuple[int, bytes] | None:
        """Return what a transaction changes: the modification time and the file's header."""
        if not self.path.exists():
            return None
        with self.path.open("rb") as file:
            return self.path.stat().st_mtime_ns, file.read(_SQLITE_HEADER_BYTES)

    def _read_origin(self) -> str | None:
        origin_path = self.local_directory / _ORIGIN_FILE
        return origin_path.read_text() if origin_path.exists() else None

    def _write_origin(self, snapshot_name: str) -> None:
        Directory(self.local_directory).write(_ORIGIN_FILE, snapshot_name.encode())

    def _list_snapshots(self) -> list[str]:
        return list(filter(_SNAPSHOT_NAME_PATTERN.fullmatch, self.snapshot_directory.list_names()))

    def _read_snapshot(self, name: str) -> bytes:
        compressed = self.snapshot_directory.read(name)
        if compute_digest(compressed) not in name:
            raise JetrayError(
                f"{self.snapshot_directory}/{name} is corrupt. Delete it to use the snapshot "
                "before it."
            )
        return gzip.decompress(compressed)


def _serialise_database(path: Path) -> bytes | None:
    """Return a consistent copy, or None if the database is corrupt or has no experiment yet."""
    try:
        with (
            closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as source,
            closing(sqlite3.connect(":memory:")) as copy,
        ):
            source.backup(copy)
            is_intact = copy.execute("PRAGMA quick_check").fetchone() == ("ok",)
            has_experiment = copy.execute("SELECT 1 FROM experiments").fetchone()
            return copy.serialize() if is_intact and has_experiment else None
    except sqlite3.DatabaseError:
        return None
