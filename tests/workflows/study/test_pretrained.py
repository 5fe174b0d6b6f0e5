"""`density.init_from`, on a copy of the study that jetray 0.1.0 ran. No test here starts Ray."""

import re
import shutil

import pytest
import torch

from jetray.config import load_study_config
from jetray.config.auto import apply_sizes, load_study_request
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import build_transformer
from jetray.errors import JetrayError
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.storage.run_index import find_density_weights
from jetray.taggers.loading import load_network
from jetray.workflows.study.graph import StudyPlan, resolve_steps
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.study.steps import DENSITIES, NULL_DENSITIES
from jetray.workflows.study.training.pretrained import (
    find_initial_weights,
    resolve_pretrained_shape,
)
from jetray.workflows.study.training.specs import get_weights
from jetray.workflows.sweep.loader import load_sweep
from jetray.workflows.sweep.trial import plan_trials
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import install_archive
from tests.networks import make_network
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

FROZEN = ["density.training.learning_rate=1e-9", "density.training.final_learning_rate=0"]


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    install_archive(FIRST_ARCHIVE_PATH, tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    run_stages_in_process(monkeypatch)
    train_networks_in_process(monkeypatch)
    shutil.copytree("run", "pretrained")
    return tmp_path


def load_config(*overrides):
    return load_study_config("run/config.yaml", overrides)


def train_densities(step, *overrides):
    config = load_config(*overrides)
    plan = StudyPlan(Directory("run"), config, find_source_files(config))
    with Session(plan.run_directory, config.resources) as session:
        plan.run_steps(session, resolve_steps([step]))
    return next(iter(get_weights(plan.get_output(step)).values()))


def test_training_starts_from_pretrained_weights(root_directory):
    expected = load_network(find_density_weights(Directory("pretrained"))["top"], "cpu")
    from_scratch = train_densities(DENSITIES, *FROZEN)
    weights = train_densities(DENSITIES, *FROZEN, "density.init_from=pretrained")
    assert weights.stage.name != from_scratch.stage.name
    torch.testing.assert_close(load_network(weights, "cpu").state_dict(), expected.state_dict())


def test_null_control_halves_start_from_their_class(root_directory):
    expected = load_network(find_density_weights(Directory("pretrained"))["top"], "cpu")
    weights = train_densities(NULL_DENSITIES, *FROZEN, "density.init_from=pretrained")
    actual = load_network(weights, "cpu").class_vectors
    torch.testing.assert_close(actual, expected.class_vectors.repeat_interleave(2, dim=0))


def test_copy_weights_matches_classes_by_name():
    pretrained = make_network("kernel", noise=0.3)
    config = pretrained.config
    classes = ("top", "w", "qcd", "z")
    density = build_transformer(ModelConfig(classes, config.binning, config.transformer, "kernel"))
    density.copy_weights(pretrained, classes)
    qcd, top = pretrained.class_vectors
    mean = (qcd + top) / 2
    torch.testing.assert_close(density.class_vectors.data, torch.stack([top, mean, qcd, mean]).data)


def test_error_for_other_shape_names_options_that_fix_it(root_directory):
    overrides = ["density.init_from=pretrained", "density.head=kernel", "density.network.layers=5"]
    overrides.append("binning.eta_edges=3")
    with pytest.raises(JetrayError, match="has another shape") as error:
        find_initial_weights(Directory("run"), load_config(*overrides), ["top"])
    overrides += re.findall(r"--set (\S+)", str(error.value))
    assert find_initial_weights(Directory("run"), load_config(*overrides), ["top"])


@pytest.mark.parametrize(
    ("directory", "message"),
    [("run", "own directory"), ("missing", "missing holds no finished study")],
)
def test_invalid_directory_is_refused(root_directory, directory, message):
    with pytest.raises(JetrayError, match=f"density.init_from.*{message}"):
        find_initial_weights(Directory("run"), load_config(f"density.init_from={directory}"), ["w"])


def test_automatic_sizes_keep_shape_of_pretrained_density(root_directory):
    request = load_study_request("auto", ["density.init_from=pretrained"])
    config, size_request = resolve_pretrained_shape(Directory("new"), *request)
    config = apply_sizes(config, {"density.network.width": 96}, size_request.explicit_keys)
    expected = load_config().density
    assert (config.density.network, config.density.head) == (expected.network, expected.head)


def test_sweep_names_trial_of_other_shape(root_directory):
    axis = "density.network.layers=1,7"
    sweep = load_sweep("run/config.yaml", ["density.init_from=pretrained"], [axis])
    with pytest.raises(JetrayError, match=r"In the trial .*layers.*another shape"):
        plan_trials(sweep, Directory("run"))
