"""The run directories that a job refuses to write to."""

import pytest

from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from jetray.workflows.job import open_job
from jetray.workflows.study.run_directory import RUN_OUTPUT


def run_empty_job(path):
    with open_job(Directory(path), RUN_OUTPUT):
        pass


def test_open_job_rejects_newer_format_version(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(JetrayError, match="format version 99"):
        run_empty_job(tmp_path)


def test_open_job_does_not_overwrite_user_files(tmp_path):
    (tmp_path / "config.yaml").write_text("user content")
    with pytest.raises(JetrayError, match="would overwrite"):
        run_empty_job(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
