"""Checkpoints between validations, on one worker without Ray."""

import pytest
import torch

from jetray.config import load_study_config
from jetray.data.files import find_files
from jetray.density.training.trainer import Trainer
from jetray.storage.directory import REPAIR_MARKER, Directory
from jetray.storage.repair import repair_marked_stages
from jetray.storage.stage import Stage
from jetray.workflows.study.bin_edges import build_binning
from jetray.workflows.study.sources import scan_sources
from jetray.workflows.study.tokenization import tokenise_range
from jetray.workflows.study.training import checkpoints
from jetray.workflows.study.training.specs import build_density_specs
from jetray.workflows.study.training.worker import train_network
from tests.sources import TINY_STUDY

STEP_COUNT = 26
PREEMPTED_STEP = 18


@pytest.fixture
def tokens_stage(source_directory, tmp_path):
    config = load_study_config("demo", TINY_STUDY)
    stage = Stage(Directory(tmp_path / "tokens"))
    binning = build_binning(config.binning)
    for entry_range in scan_sources(find_files(source_directory), config.data.classes).ranges:
        tokenise_range(stage, binning, config.data.classes, entry_range)
    commits = stage.read_commits(sorted(stage.list_committed_tasks()))
    records = [record for commit in commits for record in commit["files"]]
    stage.write_manifest(records, binning=binning.to_json())
    return stage


def build_training_spec(run_directory, tokens_stage):
    config = load_study_config("demo", TINY_STUDY)
    return build_density_specs(Directory(run_directory), config, tokens_stage)["top"]


def test_read_status_retries_without_marking_stage_corrupt(tokens_stage, tmp_path, monkeypatch):
    """The first two reads fail as they do when a worker replaces the file at the same time."""
    spec = build_training_spec(tmp_path / "run", tokens_stage)
    responses = iter([b'{"step": 3, "hist', OSError("stale handle"), b'{"step": 4}'])

    def read_next_response(*_):
        response = next(responses)
        if isinstance(response, OSError):
            raise response
        return response

    monkeypatch.setattr(Directory, "read", read_next_response)
    assert spec.read_status() == {"step": 4}
    assert not list(tmp_path.rglob(REPAIR_MARKER))


@pytest.mark.parametrize(
    ("corrupt_pattern", "expected_first_step"),
    [("no-match", 18), ("checkpoint-*18.*", 17), ("checkpoint-*", 0), ("step-13.*", 0)],
)
def test_train_network_resumes_from_newest_valid_checkpoint(
    tokens_stage, tmp_path, monkeypatch, corrupt_pattern, expected_first_step
):
    device = torch.device("cpu")
    baseline_spec = build_training_spec(tmp_path / "baseline", tokens_stage)
    train_network(baseline_spec, device)

    run_directory = tmp_path / "preempted"
    spec = build_training_spec(run_directory, tokens_stage)
    recorded_steps = []
    run_step = Trainer.step

    def record_step_and_exit_once(self, *arguments):
        recorded_steps.append(self.progress.step)
        if len(recorded_steps) == PREEMPTED_STEP + 1:
            raise SystemExit
        return run_step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", record_step_and_exit_once)
    monkeypatch.setattr(checkpoints, "MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "MAX_SAVE_TIME_FRACTION", 1e9)
    with pytest.raises(SystemExit):
        train_network(spec, device)
    assert len(list(run_directory.rglob("checkpoint-*"))) == 2

    for path in run_directory.rglob(corrupt_pattern):
        path.write_bytes(path.read_bytes()[:-1] + b"!")
    (run_directory / "stages" / REPAIR_MARKER).touch()
    repair_marked_stages(Directory(run_directory))
    train_network(spec, device)

    assert recorded_steps[PREEMPTED_STEP + 1 :] == list(range(expected_first_step, STEP_COUNT))
    assert spec.stage.manifest == baseline_spec.stage.manifest
