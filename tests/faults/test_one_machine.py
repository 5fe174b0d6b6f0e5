"""A full disk and Ctrl-C, for a job that starts a local Ray."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.cluster.programs import wait_until
from tests.faults.cluster import BIN_DIRECTORY, start_job, wait_for_job
from tests.faults.conftest import STUDY_OVERRIDES
from tests.sources import format_set_options

pytestmark = [pytest.mark.process, pytest.mark.slow]

# A file that is written just before each phase starts.
TRIGGER_GLOBS = {
    "tokenising": "ray.log",
    "training": "stages/density-*/parts/company.json",
    "sampling": "stages/null-control-*/manifest.json",
}


def start_study(source_directory, run_directory):
    arguments = ["demo", "--data", source_directory, "--out", run_directory]
    command = [BIN_DIRECTORY / "jetray", "run", *arguments, *format_set_options(STUDY_OVERRIDES)]
    return start_job(command, start_new_session=True)


def read_outputs(run_directory):
    """Return the visible files of every stage except the report, by path, and the results."""
    content_by_path = {
        str(path.relative_to(run_directory)): path.read_bytes()
        for path in run_directory.glob("stages/*/**/*.*")
        if "report-" not in str(path) and not path.name.startswith(".")
    }
    return content_by_path, json.loads((run_directory / "results.json").read_text())


def fill_disk_until_exit(padding_path, job):
    """Append to `padding_path` until `job` exits, so that space which the job frees is used too."""
    with padding_path.open("wb", buffering=0) as padding:
        while job.poll() is None:
            with suppress(OSError):
                while padding.write(bytes(4096)):
                    pass
            with suppress(subprocess.TimeoutExpired):
                job.wait(0.02)


@pytest.fixture(scope="module")
def baseline_outputs(source_directory, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("baseline")
    assert wait_for_job(start_study(source_directory, run_directory)).succeeded
    return read_outputs(run_directory)


@pytest.fixture
def small_disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("phase", list(TRIGGER_GLOBS))
def test_study_reports_full_disk_and_resumes(source_directory, baseline_outputs, small_disk, phase):
    run_directory = small_disk / "run"
    padding_path = small_disk / "padding"
    job = start_study(source_directory, run_directory)
    wait_until(lambda: any(run_directory.glob(TRIGGER_GLOBS[phase])))
    fill_disk_until_exit(padding_path, job)
    result = wait_for_job(job)
    assert not result.succeeded
    assert f"Cannot write {run_directory}/" in result.output
    assert result.output.endswith(
        "No space left on device. Free some disk space, and run the command again.\n"
    )
    padding_path.unlink()
    assert wait_for_job(start_study(source_directory, run_directory)).succeeded
    assert read_outputs(run_directory) == baseline_outputs


def test_study_resumes_after_ctrl_c(source_directory, baseline_outputs, tmp_path):
    job = start_study(source_directory, tmp_path)
    wait_until(lambda: any(tmp_path.glob("stages/density-*/parts/checkpoint-*")))
    os.killpg(job.pid, signal.SIGINT)  # a terminal signals the entire process group
    assert wait_for_job(job).output.endswith("Interrupted. Run the same command to resume.\n")
    assert job.returncode == 130
    assert wait_for_job(start_study(source_directory, tmp_path)).succeeded
    assert read_outputs(tmp_path) == baseline_outputs
