import os
from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import distributed

from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.training.trainer import Trainer
from jetray.errors import JetrayError
from tests.networks import (
    SMALL_BINNING,
    flatten_gradients,
    make_network,
    make_random_batch,
    make_shard_loader,
    make_training_config,
)

CONFIG = make_training_config(epochs=3, batch_size=16, learning_rate=1e-2, precision="float32")
HEADS = ("kernel", "joint", "classifier", "pairwise")
BATCH_SIZES = (7, 1)  # two ranks get unequal numbers of jets; one of two ranks gets none


def compute_gradient(head, jet_count, device="cpu", precision="float32", max_row_count=None):
    network = make_network(head, device=device, noise=0.1)
    trainer = Trainer(network, replace(CONFIG, precision=precision))
    if max_row_count is not None:
        trainer.max_row_count = max_row_count
    for _ in range(3):  # DDP rebuilds its gradient buckets after the first step
        trainer.backward(make_random_batch(jet_count))
    return flatten_gradients(network)


def compute_gradients_and_val_loss(device, max_row_count=None):
    """Return the gradient for each head and batch size, and one validation loss."""
    precision = "bfloat16" if device.type == "cuda" else "float32"  # CUDA graphs need bfloat16
    results = {}
    for head, jet_count in product(HEADS, BATCH_SIZES):
        gradient = compute_gradient(head, jet_count, device, precision, max_row_count)
        results[f"{head}{jet_count}"] = gradient.cpu()
    trainer = Trainer(make_network("joint"), CONFIG)
    results["val"] = torch.tensor(trainer.compute_validation_loss(make_shard_loader([[5], [4]])))
    return results


def run_short_training(device="cpu", checkpoint=None, step_count=None) -> Trainer:
    """Run up to three epochs of five steps, with validations after steps 4, 5, 8, 10, 12 and 15."""
    config = replace(CONFIG, validate_every=4, optimizer="muon", reflections=True)
    trainer = Trainer(make_network("factorised", device=device), config)
    if checkpoint is not None:
        trainer.load_checkpoint(checkpoint)
    train_loader = make_shard_loader([[20, 21], [34]])
    val_loader = make_shard_loader([[9], [9]], seed=1000)
    list(islice(trainer.fit(train_loader, val_loader, seed=0), step_count))
    return trainer


def train_on_multiplicities(head, precision, device) -> Trainer:
    """Train on uniform multiplicities: 1 to 12 constituents for qcd, and 1 to 4 for top."""
    config = replace(CONFIG, precision=precision, batch_size=64, epochs=6)
    trainer = Trainer(make_network(head, device=device), config)
    train_loader = make_shard_loader([[2000], [2000]])
    val_loader = make_shard_loader([[999], [999]], seed=9999)
    list(trainer.fit(train_loader, val_loader, seed=0))
    return trainer


def run_rank(rank, directory, device):
    """Run one of two ranks, and write its results and checkpoints to `directory`."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    rendezvous_uri = f"file://{directory}/rendezvous"
    distributed.init_process_group("gloo", rendezvous_uri, rank=rank, world_size=2)
    max_row_count = 10 if rank == 1 else None  # only rank 1 has several micro-batches
    results = compute_gradients_and_val_loss(device, max_row_count)
    safetensors.torch.save_file(results, directory / f"{rank}.safetensors")
    interrupted = run_short_training(step_count=7)
    resumed = run_short_training(checkpoint=(directory / "one_rank").read_bytes())
    if rank == 0:
        (directory / "two_ranks").write_bytes(interrupted.serialise_checkpoint())
        (directory / "resumed").write_bytes(resumed.serialise_checkpoint())
    distributed.destroy_process_group()


def test_trainer_gradients_and_checkpoints_are_independent_of_world_size(tmp_path, device):
    (tmp_path / "one_rank").write_bytes(run_short_training(step_count=7).serialise_checkpoint())
    torch.multiprocessing.spawn(run_rank, (tmp_path, device), nprocs=2)
    expected_results = compute_gradients_and_val_loss(device)
    for rank in range(2):
        actual_results = safetensors.torch.load_file(tmp_path / f"{rank}.safetensors")
        if device.type == "cpu":
            torch.testing.assert_close(actual_results, expected_results)
        for name, expected in expected_results.items():
            assert (actual_results[name] - expected).norm() < 0.02 * expected.norm()
    expected_history = run_short_training().progress.history
    for name in ("two_ranks", "resumed"):
        trainer = run_short_training(checkpoint=(tmp_path / name).read_bytes())
        torch.testing.assert_close(trainer.progress.history, expected_history, rtol=1e-4, atol=0)


@pytest.mark.parametrize("head", HEADS)
def test_backward_matches_float32_cpu_gradient(head, device):
    expected = compute_gradient(head, 50)
    for precision, tolerance in (("float32", 1e-4), ("bfloat16", 0.05)):
        actual = compute_gradient(head, 50, device, precision).cpu()
        assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.02)])
def test_micro_batches_accumulate_full_batch_gradient(head, precision, tolerance, device):
    expected = compute_gradient(head, 50, device, precision)
    actual = compute_gradient(head, 50, device, precision, max_row_count=100)
    assert (actual - expected).norm() < tolerance * expected.norm()


def test_micro_batches_respect_row_limit_and_sum_to_full_loss():
    trainer = Trainer(make_network("joint"), CONFIG)
    batch = make_random_batch(50)
    expected_loss = trainer.backward(batch)
    last_rows = []
    trainer.network.register_forward_hook(
        lambda _, inputs, __: last_rows.append(inputs[0].last_rows[-1])
    )
    trainer.max_row_count = 100
    torch.testing.assert_close(trainer.backward(batch), expected_loss)
    assert len(last_rows) == 4
    assert max(last_rows) < 100 + SMALL_BINNING.max_constituents


def test_backward_returns_negative_log_likelihood(head, device):
    density = make_network(head, device=device, noise=0.1)
    batch = make_random_batch(30)
    qcd = compute_log_probs(density, batch.tokens, "qcd")
    top = compute_log_probs(density, batch.tokens, "top")
    expected = -np.where(batch.labels == 1, top, qcd).sum()
    assert Trainer(density, CONFIG).backward(batch).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_density_learns_multiplicity_of_each_class(head, precision, device):
    density = train_on_multiplicities(head, precision, device).network
    for class_name, expected_mean in (("qcd", 6.5), ("top", 2.5)):
        tokens, _ = sample_tokens(density, class_name, 2000, seed=0)
        assert tokens.counts.mean() == pytest.approx(expected_mean, rel=0.1)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_classifier_converges_to_optimal_loss(precision, device):
    optimal_loss = (np.log(4 / 3) + np.log(4) / 3) / 2
    best = train_on_multiplicities("classifier", precision, device).progress.best
    assert best["val_loss"] == pytest.approx(optimal_loss, abs=0.03)


def test_fit_restores_best_weights_after_overfitting():
    trainer = Trainer(make_network("joint"), replace(CONFIG, epochs=60, learning_rate=3e-2))
    val_loader = make_shard_loader([[40], [40]], seed=1000)
    list(trainer.fit(make_shard_loader([[6], [6]]), val_loader, seed=0))
    losses = [record["val_loss"] for record in trainer.progress.history]
    assert trainer.compute_validation_loss(val_loader) == pytest.approx(min(losses))
    assert losses[-1] > min(losses) + 1


@pytest.mark.parametrize("step_count", [0, 2, 4, 5, 7, 15])
def test_resumed_training_matches_uninterrupted_training(step_count, device):
    expected = run_short_training(device)
    checkpoint = run_short_training(device, step_count=step_count).serialise_checkpoint()
    actual = run_short_training(device, checkpoint)
    # The order of a GPU's summations is nondeterministic.
    tolerance = {"rtol": 0, "atol": 0 if device.type == "cpu" else 2e-2}
    torch.testing.assert_close(
        actual.network.state_dict(), expected.network.state_dict(), **tolerance
    )
    torch.testing.assert_close(actual.progress.history, expected.progress.history, **tolerance)


def test_restore_rejects_truncated_or_modified_checkpoint():
    trainer = run_short_training(step_count=2)
    checkpoint = trainer.serialise_checkpoint()
    assert "weights/norm.weight" in safetensors.torch.load(checkpoint)
    for index in [*range(120), *range(120, len(checkpoint), 997), len(checkpoint) - 1]:
        modified = bytearray(checkpoint)
        modified[index] ^= 1 << index % 8
        for corrupt_checkpoint in (checkpoint[:index], bytes(modified)):
            with pytest.raises(JetrayError, match="corrupt"):
                trainer.load_checkpoint(corrupt_checkpoint)


def test_fit_raises_on_divergence():
    trainer = Trainer(make_network("factorised"), CONFIG)
    trainer.network.norm.weight.data[0] = torch.nan
    with pytest.raises(JetrayError, match="diverged"):
        list(trainer.fit(make_shard_loader([[5], [5]]), make_shard_loader([[5], [5]]), seed=0))


def test_bfloat16_embedding_gradient_is_accurate_over_thousands_of_rows(device):
    batch = make_random_batch(2000)[::2]

    def compute_embedding_gradient(precision):
        classifier = make_network("classifier", device=device, noise=0.2)
        Trainer(classifier, make_training_config(precision=precision)).backward(batch)
        return classifier.embedding.tables[0].weight.grad

    expected = compute_embedding_gradient("float32")
    actual = compute_embedding_gradient("bfloat16")
    assert (actual - expected).norm() < 0.03 * expected.norm()
