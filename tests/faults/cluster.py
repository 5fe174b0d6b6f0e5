"""A Ray cluster on one machine. Each node has separate processes, host name and home directory."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from jetray.runtime.environment import LOOPBACK_ENVIRONMENT
from tests.cluster.programs import REPOSITORY_ROOT, wait_until

BIN_DIRECTORY = Path(sys.executable).parent
HEAD_ADDRESS = "127.0.0.2:6379"  # Ray would replace 127.0.0.1
_NODE_OPTIONS = [
    f"--object-store-memory={2**27}",
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
]
_UNSHARE_COMMAND = ["unshare", "--mount-proc", "--uts", "--pid", "--fork", "--kill-child"]
# Its arguments are the host name, the directory to mount at $HOME, and the command to run.
_NODE_SCRIPT = 'mount --bind "$1" "$HOME" && cd && hostname "$0" && shift && "$@"; exit'


class JobResult(NamedTuple):
    succeeded: bool
    output: str


def start_job(command, **options):
    """Start `command` with its stdout and stderr in one pipe, for `wait_for_job`."""
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def wait_for_job(job):
    """Return the result of `job`, and assert that its output has no traceback."""
    output, _ = job.communicate(timeout=900)
    print(output)
    assert "Traceback" not in output
    return JobResult(job.returncode == 0, output)


def kill_process_tree(process):
    with suppress(psutil.Error):
        processes = [process, *process.children(recursive=True)]
        for member in processes:
            with suppress(psutil.Error):
                member.kill()
        psutil.wait_procs(processes, timeout=10)


class Cluster:
    """A head without CPUs, as in aws.yaml, and workers with one CPU each."""

    def __init__(self, s3, job_variables):
        self.s3 = s3
        self.nodes = {}  # the process of each node, by host name
        self.root_directory = Path(tempfile.mkdtemp(prefix="jr"))  # short, for Ray's socket paths
        # Each node mounts `root_directory / hostname` at this path.
        self.home_directory = self.root_directory / "home"
        self._job_variables = job_variables
        self._auth_token = secrets.token_hex(32)
        self._worker_numbers = count(1)
        self._ip_addresses = (f"127.0.0.{number}" for number in count(2))
        self._create_home_directory(self.home_directory)

    def start_head(self, *options, bootstrap_config="{}", **variables):
        options = ["--head", "--num-cpus=0", "--dashboard-host=127.0.0.1", *options]
        variables = {"RAY_health_check_period_ms": "500"} | variables  # detects a lost node sooner
        self._start_node("head", options, variables, bootstrap_config)
        self._wait_for_node("head")

    def add_workers(self, worker_count=1, wait=True, **variables):
        hostnames = [f"worker{next(self._worker_numbers)}" for _ in range(worker_count)]
        for hostname in hostnames:
            self._start_node(hostname, [f"--address={HEAD_ADDRESS}", "--num-cpus=1"], variables)
        if wait:
            for hostname in hostnames:
                self._wait_for_node(hostname)
        return hostnames

    def restore_workers(self):
        """Add workers until the cluster has the head and two workers."""
        self.add_workers(3 - len(self.nodes))

    def kill_node(self, hostname):
        kill_process_tree(self.nodes.pop(hostname))

    def close(self):
        for hostname in list(self.nodes):
            print(self._get_log_path(hostname).read_text()[-1500:])
            self.kill_node(hostname)
        shutil.rmtree(self.root_directory, ignore_errors=True)

    def submit_job(self, *arguments, script="train_all"):
        """Submit jobs/`script`.py as a user would, from a machine that has only the token."""
        command = ["ray", "job", "submit", "--", "python", f"jobs/{script}.py", *arguments]
        return start_job(command, env=self.build_environment(), cwd=self.root_directory)

    def run_job(self, *arguments, script="train_all"):
        return wait_for_job(self.submit_job(*arguments, script=script))

    def find_driver(self):
        (driver,) = filter(_is_driver, self.nodes["head"].children(recursive=True))
        return driver

    def build_environment(self):
        inherited_variables = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("PYTHON", "LANG", "LD_"))
        }
        return {
            **inherited_variables,
            **dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(self.home_directory)),
            **LOOPBACK_ENVIRONMENT,
            "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }

    def _create_home_directory(self, directory, bootstrap_config="{}"):
        shutil.copytree(REPOSITORY_ROOT / "jobs", directory / "jobs")
        token_path = directory / ".ray/auth_token"
        token_path.parent.mkdir(mode=0o700)
        token_path.touch(mode=0o600)
        token_path.write_text(self._auth_token)
        (directory / "ray_bootstrap_config.yaml").write_text(bootstrap_config)

    def _start_node(self, hostname, options, variables, bootstrap_config="{}"):
        node_directory = self.root_directory / hostname
        self._create_home_directory(node_directory, bootstrap_config)
        command = [
            *_UNSHARE_COMMAND,
            *("bash", "-c", _NODE_SCRIPT, hostname, node_directory),
            *("ray", "start", "--block", *_NODE_OPTIONS, *options),
            f"--node-ip-address={next(self._ip_addresses)}",
        ]
        environment = {
            **self.build_environment(),
            **self._job_variables,
            **self.s3.get_client_variables(hostname),
            **variables,
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with self._get_log_path(hostname).open("w") as log:
            self.nodes[hostname] = psutil.Popen(command, env=environment, stdout=log, stderr=log)

    def _wait_for_node(self, hostname):
        log_path = self._get_log_path(hostname)
        process = self.nodes[hostname]
        wait_until(lambda: "--block" in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()

    def _get_log_path(self, hostname):
        return self.root_directory / hostname / "start.log"


def _is_driver(process):
    with suppress(psutil.Error):
        return process.cmdline()[:2] == ["python", "jobs/train_all.py"]
    return False
