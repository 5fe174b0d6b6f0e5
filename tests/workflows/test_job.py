"""Every command refuses an output directory that it must not write to. No test starts Ray."""

import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from jetray.data.files import BUNDLED_SAMPLE
from jetray.errors import JetrayError
from jetray.runtime import session
from jetray.storage import lease
from jetray.storage.directory import Directory
from jetray.workflows.job import open_job
from jetray.workflows.study.run_directory import RUN_OUTPUT
from tests.compatibility.archive import FIRST_ARCHIVE_PATH, extract_archive
from tests.user_files import USER_TEXT, capture_command_error, read_tree, write_user_files

RECORD_FILES = {
    "run": "run.json",
    "sweep": "run.json",
    "explore": "explore.json",
    "emd": "emd.json",
    "sample": "export.json",
    "simulate": "simulation.json",
}
USER_FILE_MESSAGES = {
    "run": "is not from `jetray run`, which would overwrite its report.html",
    "sweep": "is not from `jetray run`, which would overwrite its report.html",
    "explore": "is not empty, and not from `jetray explore`",
    "emd": "is not empty, and not from `jetray emd`",
    "sample": "is not empty, and not from `jetray sample`",
    "simulate": "is not from `jetray simulate`, which would overwrite its val_5M",
}


@pytest.fixture(autouse=True)
def forbidden_ray(monkeypatch):
    """Make a job that is not refused raise ImportError instead of starting Ray."""
    monkeypatch.setitem(sys.modules, "ray", None)


@pytest.fixture(scope="module")
def finished_run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    extract_archive(FIRST_ARCHIVE_PATH, directory)
    return directory / "run"


@pytest.fixture(params=RECORD_FILES)
def command(request, finished_run_directory):
    """The name of a command, and valid arguments for it except `--out`."""
    name = request.param
    if name == "simulate":
        pytest.importorskip("pythia8mc")
        pytest.importorskip("fastjet")
    arguments_by_command = {
        "emd": [BUNDLED_SAMPLE / "val_5M/TTBar_120.parquet", "--jets", 2],
        "sample": [finished_run_directory],
    }
    return [name, *arguments_by_command.get(name, [])]


def take_snapshot(directory):
    """Return the paths below `directory`, and the content and modification time of each file."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in directory.rglob("*")
    }


def assert_refused(command, output_path, expected_message):
    """Assert that `command` fails with `expected_message`, and changes nothing in or beside it."""
    expected_snapshot = take_snapshot(output_path.parent)
    error_line = capture_command_error(*command, "--out", output_path).splitlines()[-1]
    assert error_line.startswith(f"Error: {expected_message}")
    assert take_snapshot(output_path.parent) == expected_snapshot


def test_command_refuses_directory_with_user_files(command, tmp_path):
    directory = tmp_path / "output"
    write_user_files(directory, "notes.txt", "report.html", "val_5M/jets.root")
    message = f"{directory} {USER_FILE_MESSAGES[command[0]]}. Choose another --out."
    assert_refused(command, directory, message)


def test_command_refuses_file_as_output_directory(command, tmp_path):
    write_user_files(tmp_path, "output")
    path = tmp_path / "output"
    assert_refused(command, path, f"{path} is a file, not a directory. Choose another --out.")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(USER_TEXT, id="text"),
        pytest.param('{"author": "user"}', id="json"),
        pytest.param('{"format_version": 1, "author": "user"}', id="versioned-json"),
    ],
)
def test_command_refuses_foreign_record_file(command, content, tmp_path):
    record_path = tmp_path / "output" / RECORD_FILES[command[0]]
    record_path.parent.mkdir()
    record_path.write_text(content)
    message = f"{record_path} is corrupt, or jetray did not write it."
    assert_refused(command, record_path.parent, message)


def test_command_refuses_directory_leased_by_running_job(command, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 3600)  # a renewal changes the file
    directory = tmp_path / "output"
    with lease.acquire_lease(Directory(directory)):
        message = f"Another jetray job is working in {directory}: process "
        assert_refused(command, directory, message)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", " is not empty, and not from `jetray sweep`."),
        ("sweep.json", "/sweep.json is corrupt, or jetray did not write it."),
    ],
)
def test_sweep_refuses_report_directory_with_user_files(name, message, tmp_path):
    run_directory = tmp_path / "output"
    write_user_files(run_directory / "sweeps/demo", name)
    assert_refused(["sweep"], run_directory, f"{run_directory}/sweeps/demo{message}")


@pytest.mark.parametrize("name", ["mlflow.db", "report.html"])
def test_open_job_refuses_dangling_link_with_reserved_name(tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "missing")
    with pytest.raises(JetrayError, match=name), open_job(Directory(tmp_path), RUN_OUTPUT):
        pass


def test_open_job_removes_only_jetray_scratch_files_and_leases(tmp_path, monkeypatch):
    directory = Directory(tmp_path)
    directory.write_json("run.json", {"stages": {}})
    user_names = [".ray/auth_token", ".lease-terms", ".jetray-scratch/notes", "README.md"]
    write_user_files(tmp_path, *user_names, "stages/mine/manifest.json", "stages/notes.txt")
    expected = read_tree(tmp_path)
    write_user_files(tmp_path, f".jetray-scratch/{'0' * 32}/driver", "stages/.suspect")
    monkeypatch.setattr(session, "open_ray_session", lambda *_: nullcontext(False))
    monkeypatch.setattr(session.NodeMonitor, "create_checked", lambda *_: "nodes")
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0)
    with open_job(directory, RUN_OUTPUT) as job:
        assert job.session.start() == "nodes"
        scratch_config = job.session.create_scratch_config()
        write_user_files(Path(scratch_config["storage_path"], scratch_config["name"]), "checkpoint")
    assert read_tree(tmp_path) == expected
