"""Training, scoring, saving and loading users' modules."""

import os
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed

from jetray.density.inference.scoring import compute_logits
from jetray.density.training import trainer as trainer_module
from jetray.density.training.trainer import Trainer
from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.taggers.loading import (
    MODULE_KEY,
    ArchitectureRequiredError,
    describe_module,
    load_network,
)
from tests.networks import (
    make_random_batch,
    make_random_tokens,
    make_shard_loader,
    make_tokens,
    make_training_config,
)
from tests.taggers import modules
from tests.taggers.modules import VALID_MODULES, DeepSets, build_classifier

CONFIG = make_training_config(
    epochs=3, batch_size=16, learning_rate=1e-2, optimizer="muon", reflections=True
)
SEED = 1


def train_module(module_class, checkpoint=None, step_count=None, jet_count=40, **overrides):
    trainer = Trainer(build_classifier(module_class, SEED), replace(CONFIG, **overrides))
    if checkpoint:
        trainer.load_checkpoint(checkpoint)
    train_loader = make_shard_loader([[jet_count], [jet_count]])
    val_loader = make_shard_loader([[jet_count], [jet_count]], seed=9999)
    list(islice(trainer.fit(train_loader, val_loader, seed=0), step_count))
    return trainer


def store_weights(trainer, directory):
    stage = Stage(Directory(directory))
    content = safetensors.torch.save(trainer.progress.best_weights)
    summary = {MODULE_KEY: describe_module(trainer.network, SEED)}
    records = [stage.write_artifact("weights.safetensors", content)]
    stage.write_manifest(records, network=trainer.network.config.to_json(), **summary)
    return stage.list_artifacts()[0]


def test_module_converges_to_optimal_loss():
    """The multiplicities are uniform: 1 to 12 constituents for qcd, and 1 to 4 for top."""
    optimal_loss = (np.log(4 / 3) + np.log(4) / 3) / 2
    best = train_module(modules.Normalised, jet_count=2000, batch_size=64).progress.best
    assert best["val_loss"] == pytest.approx(optimal_loss, abs=0.03)


@pytest.mark.parametrize("module_class", VALID_MODULES)
def test_resumed_training_matches_uninterrupted_training(module_class):
    expected = train_module(module_class)
    checkpoint = train_module(module_class, step_count=7).serialise_checkpoint()
    actual = train_module(module_class, checkpoint)
    assert actual.progress.history == expected.progress.history
    assert expected.progress.history[-1]["train_loss"] < expected.progress.history[0]["train_loss"]
    torch.testing.assert_close(
        actual.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0
    )


def test_dropout_differs_between_steps_and_leaves_global_generator_unchanged():
    draws = []

    class Recording(DeepSets):
        def transform(self, x):
            if self.training:
                draws.append(torch.rand(()).item())
            return x

    expected_state = torch.get_rng_state()
    train_module(Recording)
    assert len(set(draws)) == len(draws) == 15
    assert torch.equal(torch.get_rng_state(), expected_state)


def test_training_leaves_frozen_parameters_unchanged():
    expected = build_classifier(modules.PartlyTrained, SEED).module.frozen.state_dict()
    actual = train_module(modules.PartlyTrained).network.module.frozen.state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_muon_gets_each_hidden_matrix_once():
    classifier = build_classifier(modules.Tied)
    (matrix,) = classifier.get_hidden_matrices()
    assert matrix is classifier.module.hidden.weight


def test_one_jet_batch_leaves_running_statistics_unchanged():
    trainer = Trainer(build_classifier(modules.Normalised), CONFIG)
    norm = trainer.network.module.norm
    for jet_count, expected_batch_count in ((1, 0), (2, 1)):
        trainer.step(make_random_batch(jet_count), 1e-3)
        assert norm.num_batches_tracked == expected_batch_count


def test_auto_precision_is_float32(monkeypatch):
    monkeypatch.setattr(trainer_module, "has_bfloat16", lambda _: True)
    assert Trainer(build_classifier(DeepSets), CONFIG).precision == "float32"
    assert train_module(DeepSets, precision="bfloat16").precision == "bfloat16"


def test_logits_of_module_that_ignores_mask_are_independent_of_batch():
    class IgnoresMask(DeepSets):
        def forward(self, features, vectors, mask):
            return super().forward(features, vectors, torch.ones_like(mask))

    classifier, tokens = build_classifier(IgnoresMask), make_random_tokens(150)
    expected = [compute_logits(classifier, tokens[[index]])[0] for index in range(150)]
    np.testing.assert_allclose(compute_logits(classifier, tokens), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fail", "expected_pattern"),
    [
        (lambda x: x[10**6], r"forward pass \(.*test_user_module.py, line \d+\): IndexError"),
        (lambda x: x * torch.nan, "non-finite logits.* for 16 of 16 jets"),
        (lambda x: x + (0 * x).sqrt(), "its weights are NaN or infinite"),
        (lambda x: x.sigmoid().add_(1), "training step.*modified by an inplace operation"),
    ],
    ids=["forward", "logits", "gradient", "backward"],
)
def test_failure_in_mid_training_names_module(fail, expected_pattern):
    class FailsLate(DeepSets):
        step_count = 0

        def transform(self, x):
            self.step_count += self.training
            return fail(x) if self.step_count == 7 else x

    with pytest.raises(JetrayError, match=f"The module modules:FailsLate .*{expected_pattern}"):
        train_module(FailsLate)


def test_scoring_rejects_non_finite_logits_except_of_empty_jets():
    class DividesByCount(DeepSets):
        def forward(self, features, vectors, mask):
            counts = mask.sum(2)
            return super().forward(features, vectors, mask) / (counts * (counts - 2))

    classifier = build_classifier(DividesByCount)
    assert np.isfinite(compute_logits(classifier, make_tokens([[], [3]]))[1]).all()
    with pytest.raises(JetrayError, match=r"1 of 2 jets.* a constituent count of 2"):
        compute_logits(classifier, make_tokens([[3], [3, 2]]))


class Distributed(modules.Normalised):
    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.unused = torch.nn.Linear(width, width)
        self.dropout = torch.nn.Dropout(0.2)

    def transform(self, x):
        return self.dropout(self.norm(x))


def run_rank(rank, directory):
    """Train, and write the state. Rank 1 has batches of two jets, of one, and of none."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    distributed.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)
    options = {"jet_count": 7, "batch_size": 4}
    checkpoint = train_module(Distributed, step_count=5, **options).serialise_checkpoint()
    for name, start in (("uninterrupted", None), ("resumed", checkpoint)):
        trainer = train_module(Distributed, start, **options)
        torch.manual_seed(0)
        trainer.step(make_random_batch(1), 1e-3)
        (directory / f"{name}-{rank}").write_bytes(trainer.serialise_checkpoint())
    if rank == 0:  # rank 1 exits, which Ray Train must be able to retry
        with pytest.raises(RuntimeError):
            trainer.step(make_random_batch(4), 1e-3)


def test_ranks_agree_on_weights_and_statistics_also_after_resuming(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    paths = [*tmp_path.glob("uninterrupted-*"), *tmp_path.glob("resumed-*")]
    expected, *others = map(safetensors.torch.load_file, paths)
    assert expected["weights/module.norm.num_batches_tracked"] > 0
    torch.testing.assert_close(others, [expected] * 3, rtol=0, atol=0)


@pytest.mark.parametrize("module_class", VALID_MODULES)
def test_load_network_reproduces_trained_logits(module_class, tmp_path):
    trainer, tokens = train_module(module_class), make_random_tokens(20)
    classifier = load_network(store_weights(trainer, tmp_path), "cpu", module_class)
    expected = compute_logits(trainer.network, tokens)
    np.testing.assert_array_equal(compute_logits(classifier, tokens), expected)


@pytest.mark.parametrize(
    ("architecture", "error_type", "expected_pattern"),
    [
        (None, ArchitectureRequiredError, "'modules:DeepSets', and jetray never imports"),
        ("pairwise", ArchitectureRequiredError, "'modules:DeepSets'"),
        (modules.Normalised, JetrayError, "does not match the stored weights.*Missing key"),
        (modules.RandomProjection, JetrayError, "its logits differ by up to"),
        ("my_tagger.py", JetrayError, "package.module:ClassName"),
        (DeepSets(9, 2, 16), JetrayError, "must be a subclass of torch.nn.Module"),
    ],
)
def test_load_network_rejects_other_architecture(
    architecture, error_type, expected_pattern, tmp_path
):
    weights = store_weights(train_module(DeepSets), tmp_path)
    with pytest.raises(error_type, match=expected_pattern):
        load_network(weights, "cpu", architecture)
