"""Commands preserve a user's files in an existing output, and accept a read-only run.

No test starts Ray.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import jetray
from jetray.report.saving import save_page
from jetray.tracking.artifacts import relocate_artifacts
from jetray.tracking.logger import MlflowLogger
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import install_archive, run_command
from tests.user_files import USER_TEXT, capture_command_error, read_tree, write_user_files

# The columns of MLflow's database that `relocate_artifacts` uses.
MLFLOW_SCHEMA = """
CREATE TABLE experiments (experiment_id, name, artifact_location);
CREATE TABLE runs (run_uuid, experiment_id, artifact_uri);
CREATE TABLE tags (run_uuid, key);
"""


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    return install_archive(FIRST_ARCHIVE_PATH, tmp_path / "fixture", monkeypatch)


@pytest.fixture
def run_directory(root_directory):
    return root_directory / "run"


def test_save_page_replaces_only_unmodified_page(tmp_path):
    path = tmp_path / "map.html"
    for page in ("first", "second"):
        save_page(path, page)
    edited_page = path.read_text().replace("second", "edited")
    path.write_text(edited_page)
    with pytest.warns(UserWarning, match="map.backup-1.html"):
        save_page(path, "third")
    assert read_tree(tmp_path).keys() == {"map.html", "map.backup-1.html"}
    assert (tmp_path / "map.backup-1.html").read_text() == edited_page
    assert path.read_text().startswith("third")


def test_relocate_artifacts_skips_user_experiments(tmp_path):
    database_path = tmp_path / "mlflow.db"
    with closing(sqlite3.connect(database_path)) as connection:
        connection.executescript(MLFLOW_SCHEMA)
        connection.executescript("""
            INSERT INTO experiments VALUES (1, 'mine', 'file:///a/mlflow-artifacts'),
                (2, 'renamed', 'file:///a/mlflow-artifacts');
            INSERT INTO runs VALUES ('x', 1, ''), ('y', 2, '');
            INSERT INTO tags VALUES ('y', 'jetray.key');
        """)
        relocate_artifacts(database_path)
        actual = connection.execute("SELECT artifact_location FROM experiments").fetchall()
    assert actual == [("file:///a/mlflow-artifacts",), (f"{tmp_path.as_uri()}/mlflow-artifacts",)]


def test_compare_keeps_edited_config(root_directory, run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(MlflowLogger, "is_unavailable", True)
    monkeypatch.setattr(
        "jetray.report.study.page.render_study_report", lambda *_: {"report.html": b"new"}
    )
    write_user_files(run_directory, "config.yaml")
    jets = jetray.read(root_directory / "export/test_20M")
    np.savez(tmp_path / "mine.npz", id=jets.id, score=jets.counts, top=jets.label == "top")
    run_command("compare", run_directory, tmp_path / "mine.npz")
    assert (run_directory / "config.yaml").read_text() == USER_TEXT
    assert (run_directory / "report.html").read_text() == "new"
    assert not list(run_directory.rglob("*.backup-*"))


@pytest.mark.parametrize(
    ("make_columns", "message"),
    [
        (lambda is_top, noise: {"score": is_top + noise}, "leaked .* exceeds the exact optimum"),
        (lambda is_top, noise: {"score": noise - is_top}, "top score is inverted"),
        (lambda is_top, noise: {"score": is_top}, "leaked .* one value for each class"),
        (lambda is_top, noise: {"top": is_top}, "top has the values of a truth label"),
    ],
)
def test_compare_rejects_invalid_scores_without_changing_run(
    root_directory, run_directory, tmp_path, make_columns, message
):
    jets = jetray.read(root_directory / "export/test_20M")
    expected = read_tree(run_directory)
    noise = np.random.default_rng(0).random(len(jets))
    np.savez(tmp_path / "bad.npz", id=jets.id, **make_columns(jets.label == "top", noise))
    assert re.search(message, capture_command_error("compare", run_directory, tmp_path / "bad.npz"))
    assert read_tree(run_directory) == expected


def test_sample_rewrites_only_missing_files(root_directory, run_directory):
    export_directory = root_directory / "export"
    edited_name = "test_20M/TTBar_100.root"
    missing_name = "likelihoods/test_20M/TTBar_100.npz"
    write_user_files(export_directory, edited_name)
    expected = read_tree(export_directory)
    (export_directory / missing_name).unlink()
    run_command("sample", run_directory, "--out", export_directory)
    actual = read_tree(export_directory)
    assert actual.keys() == expected.keys()
    assert actual[edited_name] == expected[edited_name]


@pytest.mark.parametrize("name", ["matrix", "neighbours"])
def test_emd_resumes_earlier_version_only_for_same_jets(root_directory, name, monkeypatch):
    directory = root_directory / name
    arguments = ["emd", "dir://sources/val_5M", "-R", 0.8, "--out", directory]
    if name == "neighbours":
        arguments += ["--neighbours", 3]
    write_user_files(directory, "rows.parquet")
    expected = read_tree(directory)

    def prepare_other_jets(jets, **options):
        prepared = jetray.prepare(jets, **options)
        prepared.p4[:, prepared.offsets[-2] :] *= 1.01
        return prepared

    with monkeypatch.context() as patch:
        patch.setattr("jetray.workflows.emd.inputs.prepare", prepare_other_jets)
        assert "another version of jetray" in capture_command_error(*arguments)
    assert read_tree(directory) == expected
    run_command(*arguments)
    assert read_tree(directory) | {"emd.json": b""} == expected | {"emd.json": b""}


READ_ONLY_SCRIPT = """
import sys
from jetray.cli import app
from jetray.tracking.ui import _prepare_database
from pathlib import Path
run, output = sys.argv[1:]
app(["sample", run, "--out", f"{output}/export"], standalone_mode=False)
Path(output, "scores.csv").write_text("id,score")
app(["compare", run, f"{output}/scores.csv"], standalone_mode=False)
print(_prepare_database(Path(run, "mlflow.db")))
"""


def test_sample_and_ui_accept_read_only_run(root_directory, run_directory, tmp_path):
    mount = ["sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', run_directory]
    command = ["unshare", "--map-root-user", "--mount", *mount]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], check=False).returncode:
        pytest.skip("A read-only bind mount needs user and mount namespaces.")
    with closing(sqlite3.connect(run_directory / "mlflow.db")) as connection:
        connection.executescript(MLFLOW_SCHEMA)
        connection.executescript("""
            INSERT INTO experiments VALUES (1, 'jetray', 'file:///a/mlflow-artifacts');
        """)
    command += [sys.executable, "-c", READ_ONLY_SCRIPT, run_directory, tmp_path]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stderr
    assert f"Cannot write to {run_directory}: Read-only file system" in result.stderr
    actual, expected = (jetray.read(path / "export") for path in (tmp_path, root_directory))
    assert actual.id.tolist() == expected.id.tolist()
    served_database_path = result.stdout.rpartition("sqlite:///")[2].strip()
    with closing(sqlite3.connect(served_database_path)) as connection:
        (location,) = connection.execute("SELECT artifact_location FROM experiments").fetchone()
    assert location == (run_directory / "mlflow-artifacts").as_uri()
