"""cluster/aws.yaml, and a stub of a node that runs its shell commands."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import yaml

from tests.cluster.programs import REPOSITORY_ROOT, write_program

_SHELL_VARIABLES = ("HOME", "PATH", "PWD", "OLDPWD", "SHLVL", "_")


def load_cluster_config():
    return yaml.safe_load((REPOSITORY_ROOT / "cluster/aws.yaml").read_text())


class StubNode:
    """A home directory whose `ray`, `sudo` and `curl` only record their last call."""

    def __init__(self, home_directory, cluster_config=None):
        self.home_directory = home_directory
        self.bin_directory = home_directory / "jetray/.venv/bin"
        self._environment = {
            "HOME": str(home_directory),
            "PATH": f"{self.bin_directory}:{Path(sys.executable).parent}:{os.defpath}",
        }
        for name in ("ray", "sudo", "curl"):
            script = f'printf "%s\\0" "$@" > ~/{name}.arguments; env -0 > ~/{name}.environment'
            write_program(self.bin_directory / name, script)
        config_json = json.dumps(cluster_config or load_cluster_config())
        (home_directory / "ray_bootstrap_config.yaml").write_text(config_json)

    def run_commands(self, commands, **variables):
        """Run each command in a new shell, except `ray stop`, which kills processes by name."""
        environment = self._environment | variables
        for command in commands:
            if "ray stop" not in command:
                shell_command = ["bash", "-c", f"true && ({command})"]  # as Ray wraps it
                subprocess.run(shell_command, env=environment, stdin=subprocess.DEVNULL, check=True)

    def start_head(self):
        config = load_cluster_config()
        self.run_commands(config["head_setup_commands"] + config["head_start_ray_commands"])

    def read_arguments(self, program):
        return (self.home_directory / f"{program}.arguments").read_text().split("\0")[:-1]

    def read_environment(self, program):
        entries = (self.home_directory / f"{program}.environment").read_text().split("\0")[:-1]
        return dict(entry.split("=", 1) for entry in entries)


@cache
def _capture_head_environment():
    with tempfile.TemporaryDirectory() as home_directory:
        head = StubNode(Path(home_directory))
        head.start_head()
        return head.read_environment("ray")


def get_job_variables() -> dict[str, str]:
    """Return the variables, except PATH, that aws.yaml sets for the head and so for every job."""
    environment = _capture_head_environment()
    return {name: value for name, value in environment.items() if name not in _SHELL_VARIABLES}
