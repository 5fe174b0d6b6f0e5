"""cluster/slurm.sh, with stubs of Slurm's commands that run every node on this machine."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from jetray.runtime.environment import build_loopback_environment
from tests.cluster.programs import REPOSITORY_ROOT, wait_until, write_program
from tests.sources import TINY_STUDY, format_set_options, write_data_set
from tests.workflows.network import get_isolation_prefix

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")

SCRIPT_PATH = REPOSITORY_ROOT / "cluster/slurm.sh"

# Like the real srun, this kills all processes of its tasks on SIGTERM.
SRUN_STUB = """
echo "srun ${*%%$'\\n'*}" >> "$EVENT_LOG"
task_count=1 process_groups=()
for argument; do
    [[ $argument == --* ]] || break
    [[ $argument == --ntasks=* ]] && task_count=${argument#*=}
    shift
done
trap 'kill -KILL -- "${process_groups[@]}" 2> /dev/null; exit 137' TERM
for ((task = 0; task < task_count; task++)); do
    setsid "$@" &
    process_groups+=("-$!")
done
wait
"""
SCONTROL_STUB = """
if [[ $1 == show ]]; then
    echo "PreemptEligibleTime=2027-01-01T00:00:00 PreemptTime=${PREEMPT_TIME:-None}"
else
    echo "scontrol $*" >> "$EVENT_LOG"
fi
"""
# It fails if its arguments contain $FAILING_RAY_OPTION.
RAY_STUB = """
[[ $1 == get-auth-token ]] && exec echo secret
[[ $* == *${FAILING_RAY_OPTION:-none}* ]] && exit 1
echo "node $RAY_AUTH_MODE $RAY_AUTH_TOKEN $*" >> "$EVENT_LOG"
[[ $* == *--head* ]] && echo 127.0.0.1:1234 > "${3#*=}/ray_current_cluster"
exec sleep 600
"""
# As the study, it exits with $STUDY_STATUS. If that is not set, it runs until it gets a signal.
PYTHON_STUB = """
[[ $* == *socket* ]] && exec echo 4321
[[ $1 == -c ]] && exec test "$(grep -c ^node "$EVENT_LOG")" = "$3"
trap 'echo "study stopped" >> "$EVENT_LOG"; exit 130' TERM INT
echo "study $$ $RAY_ADDRESS$(printf ' [%s]' "$@")" >> "$EVENT_LOG"
while [[ -z $STUDY_STATUS ]]; do sleep 0.05; done
exit "$STUDY_STATUS"
"""
STUB_SCRIPTS = {
    "srun": SRUN_STUB,
    "scontrol": SCONTROL_STUB,
    "ray": RAY_STUB,
    "python": PYTHON_STUB,
}

# Ray would replace 127.0.0.1 with the machine's address.
LOOPBACK_RAY_PREAMBLE = """
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1
[[ $1 == start ]] && set -- "$@" --node-ip-address=127.0.0.2
"""


class StubSlurm:
    """A repository whose .venv/bin has the stubs, which append their calls to an event log."""

    def __init__(self, directory, scratch_directory):
        self._repository_directory = directory / "repository"
        self._scratch_directory = scratch_directory
        self._event_log_path = directory / "events"
        self.bin_directory = self._repository_directory / ".venv/bin"
        for name, script in STUB_SCRIPTS.items():
            write_program(self.bin_directory / name, script)
        (self._repository_directory / "jobs").symlink_to(REPOSITORY_ROOT / "jobs")
        self._event_log_path.touch()

    def list_events(self, *prefixes):
        lines = self._event_log_path.read_text().splitlines()
        return [line for line in lines if line.startswith(prefixes)]

    @contextmanager
    def start_job(self, *arguments, command_prefix=(), **variables):
        """Yield the script's process, then assert that no process or scratch file remains."""
        environment = {
            **os.environ,
            "SLURM_JOB_ID": "42",
            "SLURM_JOB_NUM_NODES": "3",
            "SLURM_CPUS_PER_TASK": "1",
            "SLURMD_NODENAME": "n1",
            "EVENT_LOG": str(self._event_log_path),
            "RAY_TMPDIR": str(self._scratch_directory),
            **variables,
        }
        with subprocess.Popen(
            [*command_prefix, SCRIPT_PATH, *arguments],
            cwd=self._repository_directory,
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        ) as job:
            try:
                yield job
            finally:
                job.terminate()
        wait_until(lambda: not self._has_live_processes(), timeout_seconds=30)
        assert not list(self._scratch_directory.iterdir())

    def run_job(self, *arguments, **options):
        with self.start_job(*arguments, **options) as job:
            _, stderr = job.communicate(timeout=900)
        return subprocess.CompletedProcess(job.args, job.returncode, stderr=stderr)

    def _has_live_processes(self):
        return any(
            (process.info["environ"] or {}).get("EVENT_LOG") == str(self._event_log_path)
            for process in psutil.process_iter(["environ"])
        )


@pytest.fixture
def slurm(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch_path:  # short, for Ray's socket paths
        yield StubSlurm(tmp_path, Path(scratch_path))


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_script_passes_shellcheck():
    result = subprocess.run(["shellcheck", SCRIPT_PATH], capture_output=True)
    assert result.returncode == 0, result.stdout


def test_script_accepts_job_file_as_first_argument(slurm):
    assert slurm.run_job("jobs/sweep.py", "gap", STUDY_STATUS="0").returncode == 0
    assert slurm.list_events("study")[0].endswith(":1234 [jobs/sweep.py] [gap]")


@pytest.mark.parametrize(("node_count", "exit_status"), [(1, 0), (3, 5)])
def test_script_forwards_arguments_and_exit_status(slurm, node_count, exit_status):
    result = slurm.run_job(
        *("full", "--data", "my jets"),
        STUDY_STATUS=str(exit_status),
        SLURM_JOB_NUM_NODES=str(node_count),
        SLURM_GPUS_ON_NODE="4",
    )
    assert result.returncode == exit_status
    (study_event,) = slurm.list_events("study")
    assert study_event.endswith(" 127.0.0.1:1234 [jobs/train_all.py] [full] [--data] [my jets]")
    head_event, *worker_events = slurm.list_events("node")
    assert "--dashboard-host=127.0.0.1" in head_event
    assert len(worker_events) == node_count - 1
    assert all("--address=127.0.0.1:1234" in event for event in worker_events)
    for event in (head_event, *worker_events):
        assert event.startswith("node token secret start")
        assert "--num-cpus=1 --num-gpus=4" in event
    assert not any("secret" in event for event in slurm.list_events("srun"))
    assert not slurm.list_events("scontrol")


@pytest.mark.parametrize(
    ("signal_number", "restart_count", "expected_events"),
    [
        (signal.SIGUSR1, 0, ["study stopped", "scontrol requeue 42"]),
        (signal.SIGUSR1, 20, ["study stopped"]),
        (signal.SIGTERM, 0, ["study stopped"]),
    ],
    ids=["time-limit", "restart-limit", "cancelled"],
)
def test_script_requeues_only_at_time_limit(slurm, signal_number, restart_count, expected_events):
    with slurm.start_job(SLURM_RESTART_COUNT=str(restart_count), SLURM_JOB_NUM_NODES="1") as job:
        wait_until(lambda: slurm.list_events("study"))
        job.send_signal(signal_number)
        assert job.wait(60) != 0
    assert slurm.list_events("study stopped", "scontrol") == expected_events


def test_script_lets_study_receive_sigint(slurm):
    with slurm.start_job(SLURM_JOB_NUM_NODES="1") as job:
        wait_until(lambda: slurm.list_events("study"))
        study_pid = int(slurm.list_events("study")[0].split()[1])
        os.kill(study_pid, signal.SIGINT)
        assert job.wait(20) == 130


def test_script_requeues_preempted_study(slurm):
    slurm.run_job(STUDY_STATUS="1", PREEMPT_TIME="2027-01-02T00:00:00", SLURM_JOB_NUM_NODES="1")
    assert slurm.list_events("scontrol") == ["scontrol requeue 42"]


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"SLURM_JOB_ID": ""}, "Submit this script with sbatch"),
        ({"FAILING_RAY_OPTION": "--head"}, "Ray did not start on the head"),
        ({"FAILING_RAY_OPTION": "--address"}, "Ray did not start on the workers"),
    ],
)
def test_script_reports_cause_of_failed_start(slurm, variables, expected_message):
    result = slurm.run_job(**variables)
    assert result.returncode == 1
    assert f"Error: {expected_message}" in result.stderr
    assert not slurm.list_events("study", "scontrol")


@pytest.mark.slow
@pytest.mark.process
def test_script_runs_study_on_two_real_ray_nodes(slurm, tmp_path):
    isolation_prefix = get_isolation_prefix()
    if not isolation_prefix:
        pytest.skip("a multi-node Ray stays on loopback only in a network namespace")
    venv_bin_directory = Path(sys.executable).parent
    write_program(slurm.bin_directory / "python", f'exec "{venv_bin_directory}/python" "$@"')
    ray_script = f'{LOOPBACK_RAY_PREAMBLE}exec "{venv_bin_directory}/ray" "$@"'
    write_program(slurm.bin_directory / "ray", ray_script)
    source_directory = write_data_set(tmp_path / "data")
    run_directory = tmp_path / "run"
    result = slurm.run_job(
        *("--data", source_directory, "--out", run_directory, *format_set_options(TINY_STUDY)),
        command_prefix=isolation_prefix,
        SLURM_JOB_NUM_NODES="2",
        **build_loopback_environment(),
    )
    assert result.returncode == 0, result.stderr
    assert "Joining the Ray cluster" in result.stderr
    assert (run_directory / "report.html").exists()
