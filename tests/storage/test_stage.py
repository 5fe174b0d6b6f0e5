"""The names, commits and manifests of stages."""

from jetray.storage.directory import Directory
from jetray.storage.stage import Stage


def write_weights(job_directory, content):
    """Finish a stage with one file of `content`, and return its artifacts."""
    stage = Stage.from_inputs(job_directory, "weights", 1, {"width": 8})
    stage.write_manifest([stage.write_artifact("file", content)])
    return stage.list_artifacts()


def test_stage_name_depends_only_on_version_settings_and_input_content(tmp_path):
    job_directory = Directory(tmp_path)
    weights = write_weights(job_directory, b"original")
    retrained_weights = write_weights(job_directory, b"retrained")
    key_inputs = [
        (1, {"a": 1}, weights),
        (2, {"a": 1}, weights),
        (1, {"a": 2}, weights),
        (1, {"a": 1}, retrained_weights),
    ]
    names = [Stage.from_inputs(job_directory, "samples", *inputs).name for inputs in key_inputs]
    assert len(set(names)) == 4
    assert Stage.from_inputs(job_directory / "moved", "samples", *key_inputs[0]).name == names[0]


def test_stage_is_finished_only_after_manifest_is_written(tmp_path):
    stage = Stage.from_inputs(Directory(tmp_path), "tokens", 1, {})
    stage.commit_task("first", [stage.write_artifact("a", b"jets", split="val")])
    assert stage.list_committed_tasks() == {"first"}
    assert not stage.is_finished
    (commit,) = stage.read_commits(["first"])
    stage.write_manifest(commit["files"])
    assert stage.is_finished
    assert [artifact.read() for artifact in stage.list_artifacts(split="val")] == [b"jets"]
    assert stage.list_artifacts(split="test") == []
