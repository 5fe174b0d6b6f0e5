"""Mutual exclusion of jobs in a directory, on one machine and across machines."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jetray.errors import JetrayError
from jetray.storage import lease
from jetray.storage.directory import Directory
from jetray.storage.lease import acquire_lease


@pytest.fixture
def remote_holders(monkeypatch):
    """Treat each lease holder as a process on another machine, with a short heartbeat interval."""
    monkeypatch.setattr(lease, "_is_holder_running_locally", lambda _: None)
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.05)


def acquire_and_release_lease(path):
    with acquire_lease(Directory(path)):
        pass


@pytest.mark.parametrize("is_remote", [False, True])
def test_acquire_lease_rejects_second_job(tmp_path, request, is_remote):
    if is_remote:
        request.getfixturevalue("remote_holders")
    with (
        acquire_lease(Directory(tmp_path)),
        pytest.raises(JetrayError, match=r"Another .*: process \d+ on"),
    ):
        acquire_and_release_lease(tmp_path)
    assert not list(tmp_path.iterdir())


def test_acquire_lease_admits_exactly_one_of_concurrent_jobs(tmp_path):
    job_count = 6
    start_barrier = threading.Barrier(job_count)
    rejections = threading.Semaphore(0)

    def run_job(_):
        """Return None if rejected, or else whether all other jobs are rejected meanwhile."""
        start_barrier.wait()
        try:
            with acquire_lease(Directory(tmp_path)):
                return all(rejections.acquire(timeout=20) for _ in range(job_count - 1))
        except JetrayError:
            rejections.release()
            return None

    with ThreadPoolExecutor(job_count) as executor:
        actual = sorted(executor.map(run_job, range(job_count)), key=bool)
    assert actual == [None] * (job_count - 1) + [True]


def test_acquire_lease_removes_expired_lease(tmp_path, remote_holders, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0.2)
    (tmp_path / f".lease-{'0' * 32}").write_text("{}")
    acquire_and_release_lease(tmp_path)
    assert not list(tmp_path.iterdir())


def test_acquire_lease_interrupts_job_if_lease_is_removed(tmp_path, remote_holders):
    def remove_lease_during_job():
        with acquire_lease(Directory(tmp_path)):
            for _ in range(400):  # a concurrent heartbeat may write the file again
                for lease_path in tmp_path.glob(".lease-*"):
                    lease_path.unlink(missing_ok=True)
                time.sleep(0.05)

    with pytest.raises(JetrayError, match="has lost its lease"):
        remove_lease_during_job()
