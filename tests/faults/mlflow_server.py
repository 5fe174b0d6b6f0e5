"""The MLflow server that cluster/aws.yaml starts on the head."""

import os
import subprocess

import psutil

from tests.cluster.programs import is_listening, wait_until
from tests.faults.cluster import BIN_DIRECTORY, kill_process_tree


class MlflowServer:
    def __init__(self, s3, job_variables, state_directory):
        self._tracking_uri = job_variables["MLFLOW_TRACKING_URI"]
        self._store_uri = f"s3://{s3.bucket}/mlflow"
        self._environment = {
            **os.environ,
            **job_variables,
            **s3.get_client_variables("mlflow"),
            "XDG_STATE_HOME": str(state_directory),
        }

    def start_process(self):
        command = [BIN_DIRECTORY / "jetray", "mlflow-server", self._store_uri]
        self._process = psutil.Popen(command, env=self._environment, stdout=subprocess.DEVNULL)

    def wait_until_ready(self):
        wait_until(lambda: is_listening(5000) or self._process.poll() is not None)
        assert self._process.poll() is None

    def close(self):
        kill_process_tree(self._process)

    def assert_study_logged(self, run_directory):
        """Assert that the study and each network have one finished run, with no duplicate point."""
        from mlflow import MlflowClient

        client = MlflowClient(self._tracking_uri)
        experiment_id = client.get_experiment_by_name("jetray").experiment_id
        runs = client.search_runs([experiment_id], f"tags.`jetray.folder` = '{run_directory.uri}'")
        assert {run.info.status for run in runs} == {"FINISHED"}

        (study_run,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
        expected_auc = run_directory.read_json("results.json")["tasks"]["top"]["optimum"]["auc"]
        assert study_run.data.metrics["top.optimum.auc"] == expected_auc
        artifacts = client.list_artifacts(study_run.info.run_id)
        assert "report.html" in [artifact.path for artifact in artifacts]

        actual_curves = []
        for run in runs:
            if metrics := client.get_metric_history(run.info.run_id, "val_loss"):
                actual_curves.append(sorted((metric.step, metric.value) for metric in metrics))
        expected_curves = []
        stage_names = run_directory.list_stage_names("densities", "classifiers", "control_networks")
        for stage_name in stage_names:
            history = run_directory.read_manifest(stage_name)["summary"]["history"]
            expected_curves.append([(point["step"], point["val_loss"]) for point in history])
        assert sorted(actual_curves) == sorted(expected_curves)
        assert len(runs) == 1 + len(stage_names)
