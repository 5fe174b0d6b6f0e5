"""The lease that allows one job at a time in a directory.

Object stores have no locks, and the locks of cluster file systems are often local to a node. A
lease is a file in the directory that its holder rewrites at a fixed interval.
"""

import _thread
import os
import random
import re
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import filelock

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import Directory

logger = get_logger(__name__)

HEARTBEAT_INTERVAL_SECONDS = 5.0
LEASE_TIMEOUT_SECONDS = 60.0
_LEASE_PREFIX = ".lease-"
_LEASE_NAME_PATTERN = re.compile(r"\.lease-[0-9a-f]{32}")


@contextmanager
def acquire_lease(directory: Directory) -> Iterator[None]:
    """Keep other jobs out of `directory`. Raises if a running job has its lease."""
    lease = _Lease(directory)
    lock_file_path = _get_lock_file_path(lease.name)
    try:
        with filelock.FileLock(lock_file_path), lease.keep_alive():
            yield
    except KeyboardInterrupt:
        if lease.is_lost:
            raise JetrayError(
                f"This job has lost its lease on {directory}: it stalled and another job took "
                "over, or the directory was deleted."
            ) from None
        raise
    finally:
        lock_file_path.unlink(missing_ok=True)


class _Lease:
    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.name = f"{_LEASE_PREFIX}{uuid.uuid4().hex}"
        self.is_lost = False
        self._renewal_counter = count()
        self._released = threading.Event()

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        """Acquire the lease, and renew it on a background thread until the block ends."""
        heartbeat_thread = threading.Thread(target=self._run_heartbeat, daemon=True)
        try:
            self._acquire_exclusively()
            heartbeat_thread.start()
            yield
        finally:
            self._released.set()
            if heartbeat_thread.is_alive():
                heartbeat_thread.join()
            with suppress(OSError):  # the lease then expires
                self.directory.remove(self.name)

    def _acquire_exclusively(self) -> None:
        """Write the lease, then list the leases: of two concurrent jobs, one sees the other."""
        while True:
            for lease_name in self._list_other_leases():
                _remove_expired_lease(self.directory, lease_name)
            try:
                self._write_lease_file()
            except OSError as error:
                cause = error.strerror or error
                raise JetrayError(f"Cannot write to {self.directory}: {cause}.") from error
            if not self._list_other_leases():
                return
            self.directory.remove(self.name)
            time.sleep(random.random())

    def _list_other_leases(self) -> list[str]:
        lease_names = filter(_LEASE_NAME_PATTERN.fullmatch, self.directory.list_names())
        return [name for name in lease_names if name != self.name]

    def _write_lease_file(self) -> None:
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        self.directory.write(self.name, f"{holder}\n{next(self._renewal_counter)}\n".encode())

    def _run_heartbeat(self) -> None:
        while not (self.is_lost or self._released.wait(HEARTBEAT_INTERVAL_SECONDS)):
            with suppress(OSError, JetrayError):  # the job's writes report a storage failure
                if self.directory.contains(self.name):
                    self._write_lease_file()
                else:
                    self.is_lost = True
                    _thread.interrupt_main()


def _remove_expired_lease(directory: Directory, lease_name: str) -> None:
    """Remove the lease of a job that has died. Raises if the job is running."""
    with suppress(FileNotFoundError):  # the job has just released it
        content = directory.read(lease_name)
        is_running = _is_holder_running_locally(lease_name)
        if is_running is None:
            is_running = _wait_for_renewal(directory, lease_name, content)
        if is_running:
            holder = content.decode(errors="replace").partition("\n")[0]
            raise JetrayError(f"Another jetray job is working in {directory}: {holder}.")
        directory.remove(lease_name)


def _wait_for_renewal(directory: Directory, lease_name: str, content: bytes) -> bool:
    """Return whether the lease changes from `content` within `LEASE_TIMEOUT_SECONDS`."""
    logger.info(
        f"Waiting up to {LEASE_TIMEOUT_SECONDS:.0f} s for the lease on {directory} to expire."
    )
    deadline = time.monotonic() + LEASE_TIMEOUT_SECONDS
    while directory.read(lease_name) == content:
        if time.monotonic() >= deadline:
            return False
        time.sleep(HEARTBEAT_INTERVAL_SECONDS / 5)
    return True


def _get_lock_file_path(lease_name: str) -> Path:
    """Return the file that the holder locks, so that a job on the same machine need not wait."""
    return Path(tempfile.gettempdir()) / f"jetray{lease_name}"


def _is_holder_running_locally(lease_name: str) -> bool | None:
    """Return None if the holder is on another machine, or is another user."""
    lock_file_path = _get_lock_file_path(lease_name)
    if not os.access(lock_file_path, os.W_OK):
        return None
    try:
        with filelock.FileLock(lock_file_path, timeout=0):
            lock_file_path.unlink(missing_ok=True)
    except filelock.Timeout:
        return True
    return False
