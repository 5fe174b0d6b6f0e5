"""Starting MLflow's server, and querying the runs that a job has logged."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from jetray.storage.directory import Directory
from jetray.tracking.logger import MlflowLogger
from tests.cluster.programs import find_free_port, is_listening, wait_until

PARENT_TAG = "mlflow.parentRunId"


@contextmanager
def start_server(command, directory, log_path):
    """Yield the link that `jetray COMMAND DIRECTORY` prints, once its server is listening."""
    port = find_free_port()
    arguments = [Path(sys.executable).with_name("jetray"), command, directory, f"--port={port}"]
    with log_path.open("w") as log, subprocess.Popen(arguments, stderr=log) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, log_path.read_text()
            yield re.search(r"starting at (\S+)", log_path.read_text())[1]
        finally:
            server.terminate()


def create_client(run_directory):
    return MlflowLogger(Directory(run_directory)).client


def get_experiment(client, suffix=""):
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "jetray")
    return client.get_experiment_by_name(name + suffix)


def list_runs(client, suffix=""):
    return client.search_runs([get_experiment(client, suffix).experiment_id])


def get_root_run(client, suffix=""):
    (root,) = (run for run in list_runs(client, suffix) if PARENT_TAG not in run.data.tags)
    return root
