"""Running the tiny study, and reading its outputs."""

import json
import os

import pyarrow.parquet as pq

from jetray.config import load_study_config
from jetray.storage.directory import Directory
from jetray.tracking.environment import get_tracking_uri
from jetray.workflows.study.run import run_study
from tests.sources import TINY_STUDY

PARALLEL_OVERRIDES = ["resources.workers=2", "resources.actors=2", "resources.device=cpu"]
STUDY_OVERRIDES = [*TINY_STUDY, *PARALLEL_OVERRIDES, "controls.unbinned=true"]


def make_instrumented_train_loop(batch_log_directory, crash_step=None):
    """Return a `driver.run_train_loop` that logs each rank's jet ids, and may crash rank 0 once."""

    def run_train_loop(queues, device):
        from jetray.density.training.trainer import Trainer
        from jetray.workflows.study.training import worker

        backward = Trainer.backward
        train_network = worker.train_network
        roles = []

        def record_role(spec, *arguments):
            roles.append(spec.role)
            train_network(spec, *arguments)

        def record_batch(self, batch):
            step = self.progress.step
            crash_marker = batch_log_directory / "crashed"
            if (step, self.rank) == (crash_step, 0) and not crash_marker.exists():
                crash_marker.touch()
                os._exit(1)
            with (batch_log_directory / f"{roles[-1]}-{self.rank}").open("a") as file:
                print(json.dumps([step, self.select_local_batch(batch).ids.tolist()]), file=file)
            return backward(self, batch)

        Trainer.backward = record_batch
        worker.train_network = record_role
        worker.train_queue(queues, device)

    return run_train_loop


def read_recorded_batches(batch_log_directory, role, rank):
    """Return the [step, jet ids] of each batch that `rank` trained the network `role` on."""
    lines = (batch_log_directory / f"{role}-{rank}").read_text().splitlines()
    return [json.loads(line) for line in lines]


def run_tiny_study(source_directory, run_directory, *overrides, preset="demo"):
    config = load_study_config(preset, [*STUDY_OVERRIDES, *overrides], [str(source_directory)])
    return run_study(config, Directory(run_directory))


def read_stage_names(run_directory):
    return json.loads((run_directory / "run.json").read_text())["stages"]


def read_stage_table(run_directory, role, index, subdirectory=""):
    stage_directory = run_directory / "stages" / read_stage_names(run_directory)[role][index]
    return pq.read_table(sorted((stage_directory / subdirectory).rglob("*.parquet"))).to_pydict()


def list_mlflow_runs(run_directory):
    """Return a client for the directory's database, and all its runs."""
    from mlflow import MlflowClient

    client = MlflowClient(get_tracking_uri(Directory(run_directory)))
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return client, client.search_runs(experiment_ids)
