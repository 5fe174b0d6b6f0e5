"""Saving and restoring the database of `jetray mlflow-server`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from jetray.tracking.snapshots import MAX_SNAPSHOTS, SnapshottedDatabase


@pytest.fixture
def restore_database(tmp_path):
    """A function that starts a database on the named disk. All disks use one snapshot directory."""

    def restore_on_disk(disk_name):
        snapshot_directory = Directory(tmp_path / "snapshots")
        database = SnapshottedDatabase(tmp_path / disk_name / "database", snapshot_directory)
        database.restore()
        return database

    return restore_on_disk


def insert_experiment(database, name):
    with closing(sqlite3.connect(database.path, autocommit=True)) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS experiments (name)")
        connection.execute("INSERT INTO experiments VALUES (?)", [name])


def save_experiments(database, *names):
    """Insert each experiment, and save a snapshot after each."""
    for name in names:
        insert_experiment(database, name)
        database.save()


def list_experiments(database):
    with closing(sqlite3.connect(database.path)) as connection:
        return [name for (name,) in connection.execute("SELECT name FROM experiments")]


def list_snapshots(database):
    return sorted(Path(database.snapshot_directory.uri).glob("*"))


def test_save_skips_unchanged_database_and_prunes_old_snapshots(restore_database):
    database = restore_database("first")
    save_experiments(database, *"abcdefg")
    snapshot_paths = list_snapshots(database)
    database.save()
    restored_database = restore_database("second")
    restored_database.save()
    assert list_snapshots(database) == snapshot_paths
    assert len(snapshot_paths) == MAX_SNAPSHOTS
    assert list_experiments(restored_database) == list("abcdefg")


def test_save_excludes_open_transaction(restore_database):
    database = restore_database("first")
    insert_experiment(database, "a")
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("INSERT INTO experiments VALUES ('b')")
        database.save()
    assert list_experiments(restore_database("second")) == ["a"]


def test_restore_on_same_disk_keeps_unsaved_changes(restore_database):
    database = restore_database("first")
    save_experiments(database, "a")
    insert_experiment(database, "b")
    restore_database("first").save()
    assert list_experiments(restore_database("second")) == ["a", "b"]


def test_stale_database_is_backed_up_and_never_saved(restore_database, tmp_path):
    stale_database = restore_database("first")
    save_experiments(stale_database, "a")
    save_experiments(restore_database("second"), "b")
    with pytest.raises(JetrayError, match="Another server writes to"):
        save_experiments(stale_database, "c")
    assert list_experiments(restore_database("first")) == ["a", "b"]
    assert len(list(tmp_path.glob("first/database-*/mlflow.db"))) == 1


@pytest.mark.parametrize("content", [b"", b"not a database"])
def test_save_rejects_empty_or_corrupt_database(restore_database, content):
    database = restore_database("first")
    save_experiments(database, "a")
    database.path.write_bytes(content)
    with pytest.raises(JetrayError, match="is corrupt"):
        database.save()
    assert len(list_snapshots(database)) == 1
    assert list_experiments(restore_database("first")) == ["a"]


def test_restore_reports_corrupt_snapshot_until_it_is_deleted(restore_database):
    database = restore_database("first")
    save_experiments(database, "a", "b")
    newest_path = list_snapshots(database)[-1]
    newest_path.write_bytes(b"truncated")
    with pytest.raises(JetrayError, match=f"{newest_path} is corrupt"):
        restore_database("second")
    newest_path.unlink()
    assert list_experiments(restore_database("second")) == ["a"]


@pytest.mark.parametrize("is_upload_stored", [False, True])
def test_save_recovers_from_upload_timeout(restore_database, monkeypatch, is_upload_stored):
    database = restore_database("first")
    save_experiments(database, "a")

    def raise_timeout(name, content):
        if is_upload_stored:
            Directory(database.snapshot_directory.uri).write(name, content)
        raise TimeoutError

    with monkeypatch.context() as patch:
        patch.setattr(database.snapshot_directory, "write", raise_timeout)
        for name in ("b", "c"):
            with pytest.raises(TimeoutError):
                save_experiments(database, name)
    database.save()
    assert list_experiments(restore_database("second")) == ["a", "b", "c"]
