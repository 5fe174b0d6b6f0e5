"""Complete jobs in subprocesses: their network connections, their output and their peak memory."""

import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from benchmarks.growth import JOB_COMMAND, measure_peak_memory
from tests.sources import TINY_STUDY, format_set_options, write_data_set
from tests.workflows.network import find_external_calls, get_isolation_prefix, get_tracing_prefix

pytestmark = [pytest.mark.process, pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")]

# These variables keep the other tests offline, and a user's shell does not have them.
TEST_VARIABLE_PREFIXES = ("MLFLOW_", "AWS_", "PYTEST_", "CI", "GITHUB_ACTIONS")


class FinishedJob(NamedTuple):
    directory: Path  # contains the run directory `run`, and the files `stdout` and `stderr`
    peak_kilobytes: Counter[str]  # by process type


def run_job(directory, scale, command_prefix):
    """Run a study whose numbers of source and synthetic jets are proportional to `scale`."""
    source_directory = write_data_set(directory / "data", 30_000 * scale, 500 * scale, 1000 * scale)
    overrides = [f"synthetic.train_jets={4000 * scale}", f"synthetic.test_jets={2000 * scale}"]
    overrides += ["resources.device=cpu", "controls.source_epochs=1"]
    for network in ("density", "classifier"):
        overrides += [f"{network}.training.epochs=1", f"{network}.training.batch_size=512"]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(TEST_VARIABLE_PREFIXES)
    }
    environment |= {"JETRAY_DATA": str(source_directory), "JETRAY_OUT": str(directory / "run")}
    options = format_set_options([*TINY_STUDY, *overrides])
    command = [*command_prefix, *JOB_COMMAND, "demo", *options]
    with (
        (directory / "stdout").open("w") as stdout,
        (directory / "stderr").open("w") as stderr,
        psutil.Popen(command, env=environment, stdout=stdout, stderr=stderr) as process,
    ):
        peak_kilobytes = measure_peak_memory(process)
    assert process.returncode == 0, (directory / "stderr").read_text()
    return FinishedJob(directory, peak_kilobytes)


@pytest.fixture(scope="module")
def small_job(tmp_path_factory):
    """A job at scale 1, whose socket calls are in the file `trace`."""
    directory = tmp_path_factory.mktemp("small")
    return run_job(directory, 1, get_tracing_prefix(directory / "trace"))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_local_study_uses_only_loopback(small_job):
    assert not find_external_calls(small_job.directory / "trace")


def test_job_redirects_ray_output_to_log_file(small_job):
    stdout = (small_job.directory / "stdout").read_text()
    stderr = (small_job.directory / "stderr").read_text()
    assert stdout.endswith(f"Report: {small_job.directory}/run/report.html\n")
    assert re.search(r"top +optimum +[01]\.\d+", stdout)
    assert all(line.startswith(("Source", "Starting", "✓", "  ")) for line in stderr.splitlines())
    assert "Started a local Ray" in (small_job.directory / "run/ray.log").read_text()


@pytest.mark.slow
def test_peak_memory_grows_sublinearly_with_jet_count(small_job, tmp_path):
    small_peaks = small_job.peak_kilobytes
    large_peaks = run_job(tmp_path, 10, get_isolation_prefix()).peak_kilobytes
    ratios = {
        process_type: large_peaks[process_type] / small_peak
        for process_type, small_peak in small_peaks.items()
    }
    print(small_peaks, large_peaks, ratios)
    assert ratios.keys() == {"driver", "Read", "RayTrainWorker", "_Worker", "others"}
    assert max(ratios.values()) <= 1.5, ratios
