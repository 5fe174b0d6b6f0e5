"""The repair of stages with corrupt or missing files, when a job starts."""

import random

import pytest

from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.job import OutputSpec, open_job

OUTPUT_SPEC = OutputSpec("jetray test", "index.json", required_keys={}, reserved_names=())
TASK_NAMES = [str(index) for index in range(5)]


def list_stages(path):
    return [Stage.from_inputs(Directory(path), "stage", 1, settings) for settings in range(3)]


def read_artifacts(path):
    return [artifact.read() for stage in list_stages(path) for artifact in stage.list_artifacts()]


def run_pending_tasks(path):
    """Finish every stage. Return the stage name and task name of each task that had to run."""
    executed_tasks = set()
    for stage in list_stages(path):
        if stage.is_finished:
            continue
        for task_name in set(TASK_NAMES) - stage.list_committed_tasks():
            records = [
                stage.write_artifact(f"{task_name}/{index}", f"{task_name}{index}".encode())
                for index in range(2)
            ]
            stage.commit_task(task_name, records)
            executed_tasks.add((stage.name, task_name))
        commits = stage.read_commits(TASK_NAMES)
        stage.write_manifest([record for commit in commits for record in commit["files"]])
    return executed_tasks


@pytest.mark.parametrize("seed", range(8))
def test_open_job_reopens_only_tasks_with_corrupt_artifacts(tmp_path, seed):
    run_pending_tasks(tmp_path)
    expected_contents = read_artifacts(tmp_path)
    generator = random.Random(seed)
    artifact_paths = generator.sample(sorted(tmp_path.glob("stages/*/[0-4]/*")), 4)
    manifest_paths = generator.sample(sorted(tmp_path.glob("stages/*/manifest.json")), seed % 2)
    for path in artifact_paths + manifest_paths:
        if generator.random() < 0.5 or path in manifest_paths:
            path.write_text("x")
        else:
            path.unlink()
    with pytest.raises(JetrayError, match=r"is (corrupt|missing)\. To repair it, rerun the job"):
        read_artifacts(tmp_path)

    with open_job(Directory(tmp_path), OUTPUT_SPEC):
        executed_tasks = run_pending_tasks(tmp_path)
    assert executed_tasks == {(path.parts[-3], path.parts[-2]) for path in artifact_paths}
    assert read_artifacts(tmp_path) == expected_contents
    assert not (tmp_path / "stages/.suspect").exists()
