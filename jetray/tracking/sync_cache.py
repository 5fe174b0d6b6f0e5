"""A record of what has been sent to MLflow, so that unchanged state is not sent again.

For a run directory's database the record is saved between jobs, because importing MLflow to
query it takes longer than all the rest of a rerun.
"""

import json
from contextlib import suppress
from pathlib import Path

from jetray.errors import JetrayError
from jetray.storage.directory import Directory, compute_key
from jetray.tracking.environment import SYNC_CACHE_FILE
from jetray.tracking.experiments import get_experiment_name


class SyncCache:
    """For each key, a hash of the state last sent. Any other writer of `database` invalidates it.

    `database` is None for a tracking server, whose other writers cannot be detected.
    """

    def __init__(self, database: Path | None) -> None:
        self.database = database
        self._state_hashes: dict[str, str] = {}
        self._fingerprint: str | None = None  # of the database after jetray's last write

    def load(self) -> None:
        if self.database:
            with suppress(OSError, ValueError, TypeError):
                content = self.database.with_name(SYNC_CACHE_FILE).read_bytes()
                fingerprint, hashes = json.loads(content)
                self._fingerprint, self._state_hashes = fingerprint, dict(hashes)

    def save(self) -> None:
        if self.database:
            with suppress(OSError, JetrayError):
                content = json.dumps([self._fingerprint, self._state_hashes])
                Directory(self.database.parent).write(SYNC_CACHE_FILE, content.encode())

    def contains(self, key: str, state: object) -> bool:
        if self._fingerprint != self._compute_fingerprint():
            self.clear()
        return self._state_hashes.get(key) == compute_key(state)

    def add(self, key: str, state: object) -> None:
        self._state_hashes[key] = compute_key(state)
        self._fingerprint = self._compute_fingerprint()

    def clear(self) -> None:
        self._state_hashes.clear()

    def _compute_fingerprint(self) -> str | None:
        if not (self.database and self.database.exists()):
            return None
        status = self.database.stat()
        identity = [self.database.as_uri(), get_experiment_name()]
        return compute_key([*identity, status.st_size, status.st_mtime_ns])
