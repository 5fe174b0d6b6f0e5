"""`--dry-run`, and the step graph and cost model from which it computes its table."""

import re
import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from jetray.cli import app
from jetray.config import load_study_config
from jetray.config.keys import KEYS, flatten_config
from jetray.data.files import find_files
from jetray.density.config import TransformerConfig
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.storage.directory import Directory
from jetray.workflows.study.cost_model import Workload, count_parameters
from jetray.workflows.study.graph import StudyPlan, list_config_keys
from jetray.workflows.study.matched_steps import SAMPLE_SIZE_KEYS
from jetray.workflows.study.measurements import emd
from jetray.workflows.study.source_steps import TOKENS, get_source_size
from jetray.workflows.study.sources import scan_sources
from jetray.workflows.study.step_list import list_study_steps
from jetray.workflows.study.steps import CLASSIFIERS, DENSITIES
from jetray.workflows.sweep.loader import load_sweep
from jetray.workflows.sweep.trial import plan_trials
from tests.sources import format_set_options
from tests.workflows.runs import STUDY_OVERRIDES, read_stage_names

# Some steps read these keys only to decide whether one classifier serves as another.
CONDITIONAL_KEYS = ("classifier.training.epochs", "controls.source_epochs", *SAMPLE_SIZE_KEYS)
ROW_PATTERN = re.compile(r"^  (\S.*?)  +(done|to do|begun|\d+ of \d+)", re.MULTILINE)

# The parameters of a network with width 16, 2 layers, feedforward 24 and 2 classes. A linear layer
# has (inputs + 1) × outputs, and an embedding table has (bins + 12 cosine terms) × width. The
# published binning has 41 × 31 × 31 cells, and the start or stop token is a 42nd pT bin.
BACKBONE_PARAMETER_COUNTS = {
    "bin embeddings": (54 + 43 + 43) * 16,
    "projection of 18 kinematic features": 19 * 16,
    "vectors of 3 reflections": 3 * 16,
    "attention": 2 * (17 * 48 + 17 * 16),
    "feed-forward networks": 2 * (17 * 24 + 25 * 16),
    "5 layer norms": 5 * 2 * 16,
}
HEAD_PARAMETER_COUNTS = {
    "factorised": {
        "class vectors": 2 * 16,
        "hidden layers": 3 * 17 * 16,
        "embeddings of the conditioning bins": (54 + 54 + 43) * 16,
        "output tables": (54 + 43 + 43) * 16,
        "output biases": 42 + 31 + 31,
    },
    "joint": {"class vectors": 2 * 16, "output layer": 17 * (41 * 31 * 31 + 1)},
    "classifier": {"hidden layer": 33 * 32, "output layer": 33 * 2},
}


def invoke_dry_run(command, *arguments):
    """Return the standard output of `command --dry-run`."""
    result = CliRunner().invoke(app, [command, "--dry-run", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    return result.stdout


def get_row_states(command, *arguments):
    """Return the state of each row in the table of `command --dry-run`, by title."""
    return dict(ROW_PATTERN.findall(invoke_dry_run(command, *arguments)))


def load_tiny_config(source_directory, *overrides):
    return load_study_config("demo", [*STUDY_OVERRIDES, *overrides], [str(source_directory)])


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("run", "24 of 24"),
        ("run closure", "23 of 23"),  # a known truth needs no fitted bin edges
        ("sweep", "6 of 6"),
        ("sweep gap", "16 of 16"),
    ],
)
def test_dry_run_writes_nothing(command_line, expected, tmp_path):
    options = ["--out", tmp_path / "run", "--set", "binning.edges=fitted"]
    assert get_row_states(*command_line.split(), *options)["Left to do"] == expected
    assert not list(tmp_path.iterdir())


def test_dry_run_reports_axis_that_exceeds_source_size(tmp_path):
    assert "beyond the source" not in invoke_dry_run("sweep", "--out", tmp_path)
    output = invoke_dry_run("sweep", "--out", tmp_path, "--axis", "data.train_jets=2450,2451")
    assert "beyond the source in 2 of 4 trials: its smallest class has 2,450" in output


@pytest.mark.parametrize("head", HEAD_PARAMETER_COUNTS)
def test_count_parameters_equals_sum_of_layer_sizes(head):
    transformer = TransformerConfig(width=16, layers=2, heads=2, feedforward=24, kinematics=True)
    model_config = ModelConfig(("qcd", "top"), Binning(), transformer, head)
    expected = sum(BACKBONE_PARAMETER_COUNTS.values()) + sum(HEAD_PARAMETER_COUNTS[head].values())
    assert count_parameters(model_config) == expected


def test_compute_step_key_is_equal_for_shared_steps(tmp_path):
    trials = plan_trials(load_sweep("gap"), Directory(tmp_path))
    key_counts = {
        step.name: len({trial.compute_step_key(step) for trial in trials})
        for step in trials[0].steps
    }
    expected = {
        "tokens": 1,
        "densities": 1,
        "synthetic_test": 1,
        "synthetic_train": 4,
        "classifiers": 16,
    }
    assert key_counts.items() >= expected.items()


def test_plan_trials_shares_source_jets_of_known_truth(tmp_path):
    sweep = load_sweep("closure", axes=["seed=1,2", "data.train_jets=600,1200"])
    trials = plan_trials(sweep, Directory(tmp_path))
    assert len({trial.plan.get_stage(TOKENS).name for trial in trials}) == 1


@pytest.mark.ray
def test_dry_run_shows_finished_steps(source_directory, study_copy):
    options = ["--data", source_directory, "--out", study_copy]
    options += format_set_options(STUDY_OVERRIDES)
    assert get_row_states("run", "demo", *options)["Left to do"] == "0 of 26"

    axis = "density.training.learning_rate=1e-2,1e-3"
    trial_states = get_row_states("sweep", "learning_rate", "--axis", axis, *options)
    assert list(trial_states.values()) == ["begun", "to do", "2 of 2"]

    shutil.rmtree(study_copy / "stages" / read_stage_names(study_copy)["emd"][0])
    step_states = get_row_states("run", "demo", *options)
    pending_titles = [title for title, state in step_states.items() if state == "to do"]
    assert pending_titles == ["EMDs", "Two-sample tests"]


@pytest.mark.ray
def test_estimate_cost_approximates_stored_bytes(source_directory, study_directory):
    config = load_tiny_config(source_directory)
    files = find_files(source_directory)
    plan = StudyPlan(Directory(study_directory), config, files)
    workload = Workload(config, get_source_size(plan))
    for step in (DENSITIES, CLASSIFIERS, emd.MEASUREMENT.step):
        artifacts = [item for stage in plan.list_stages(step) for item in stage.list_artifacts()]
        stored_bytes = sum(len(artifact.read()) for artifact in artifacts)
        assert 0.5 < step.estimate_cost(workload).stored_bytes / stored_bytes < 2, step.name
    jet_counts = scan_sources(files, config.data.classes).expected_counts
    assert jet_counts["top"] == {"train": 102, "val": 21, "test": 41}


@pytest.mark.ray
def test_list_config_keys_matches_keys_that_invalidate_stages(source_directory, study_directory):
    """Dry runs and the validation of axes use these lists before any stage's key is known."""
    config = load_tiny_config(source_directory)
    files = find_files(source_directory)
    steps = [step for step in list_study_steps() if step.is_enabled(config)]
    values = flatten_config(config)
    for key in (key for key in KEYS if type(values[key]) in (int, float)):
        value = 20 if key.endswith(".jets") else 2 * values[key] or 1  # there are 41 test jets
        modified_config = load_tiny_config(source_directory, f"{key}={value}")
        modified_config = replace(modified_config, resources=config.resources)
        plan = StudyPlan(Directory(study_directory), modified_config, files)
        invalidated_steps = {step.name for step in steps if not plan.is_finished(step)}
        dependent_steps = {step.name for step in steps if key in list_config_keys([step])}
        if key in CONDITIONAL_KEYS:
            assert set() < invalidated_steps < dependent_steps, key
        else:
            assert invalidated_steps == dependent_steps, key
