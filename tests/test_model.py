"""`load_model`, and sampling and scoring with a `Model`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import jetray
from jetray.density.inference import sampling
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Axis, Binning
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.study.shards import encode_shard, list_shard_slices
from jetray.workflows.study.training.specs import TrainingSpec
from jetray.workflows.study.training.worker import train_network
from tests.networks import SMALL_TRANSFORMER, make_random_tokens, make_training_config
from tests.sources import make_jet_table, write_table

CUSTOM_BINNING = Binning(Axis(-1.25, 5.5, 7), Axis(-0.4, 0.4, 5), Axis(-0.5, 0.5, 4), 10)


@pytest.fixture(scope="module")
def stage_directory(tmp_path_factory):
    """The directory of a density that is trained on 20 random jets."""
    run_directory = Directory(tmp_path_factory.mktemp("run"))
    tokens_stage = Stage.from_inputs(run_directory, "tokens", 1, {})
    content = encode_shard(np.arange(20), make_random_tokens(20, binning=CUSTOM_BINNING))
    shard = tokens_stage.write_artifact("a", content, jet_class="any", split="train", jets=20)
    tokens_stage.write_manifest([shard])
    classes = ("qcd", "top")
    slices = dict.fromkeys(classes, list_shard_slices(tokens_stage, "any", "train"))
    model_config = ModelConfig(classes, CUSTOM_BINNING, SMALL_TRANSFORMER, "factorised")
    spec = TrainingSpec.from_jets(
        run_directory, "density", model_config, make_training_config(), 0, slices, slices
    )
    train_network(spec, torch.device("cpu"))
    return spec.stage.directory.uri


@pytest.fixture(scope="module")
def model(stage_directory):
    return jetray.load_model(stage_directory)


def test_load_model_restores_binning(model):
    assert model.binning == CUSTOM_BINNING


def test_sample_log_prob_column_matches_log_prob(model):
    sample = model.sample("TTBar", n=200, seed=1)
    scores = model.log_prob(sample, "top")
    assert (scores.shape, scores.dtype) == ((200,), np.float64)
    assert sample.log_prob == pytest.approx(scores, abs=1e-4)
    assert sample[::-2].log_prob == pytest.approx(model.log_prob(sample[::-2], "top"), abs=1e-4)
    assert np.array_equal(model.sample("top", 200, seed=1).p4, sample.p4)


def test_log_prob_preserves_jet_order(model, tmp_path):
    jets = jetray.read(write_table(make_jet_table("qcd", [30, 0, 2]), tmp_path / "jets.root"))
    scores = model.log_prob(jets, "qcd")
    assert np.isfinite(scores).tolist() == [True, False, True]
    assert scores[0] < scores[2]


def test_compute_llr_subtracts_background_log_prob(model, tmp_path):
    jets = jetray.read(write_table(make_jet_table("qcd", [30, 2, 0]), tmp_path / "jets.root"))
    expected = [*(model.log_prob(jets[:2], "top") - model.log_prob(jets[:2], "qcd")), np.nan]
    np.testing.assert_allclose(model.compute_llr(jets, "TTBar"), expected, atol=1e-5)
    np.testing.assert_allclose(-model.compute_llr(jets, "qcd", "top"), expected, atol=1e-5)


def test_log_prob_returns_empty_array_for_zero_jets(model):
    assert model.log_prob(model.sample("top", 0), "qcd").shape == (0,)


def test_model_rejects_invalid_arguments(model, tmp_path):
    sample = model.sample("top", 100)
    for call, message in [
        (lambda: model.sample("w", 1), "no class 'w', only qcd, top"),
        (lambda: model.sample("top", -1), "n must be a non-negative integer, not -1"),
        (lambda: model.sample("top", 1, seed=None), "seed must be an integer, not None"),
        (lambda: model.log_prob(replace(sample, p4=1e6 * sample.p4), "top"), "in GeV"),
        (lambda: model.log_prob(np.zeros((3, 3)), "top"), "For a single jet"),
        (lambda: model.compute_llr(sample, "qcd"), "signal and background are both 'qcd'"),
        (lambda: model.compute_llr(sample, "top", "w"), "no class 'w'"),
        (lambda: jetray.load_model(tmp_path), "holds no finished study"),
    ]:
        with pytest.raises(jetray.JetrayError, match=message):
            call()


def test_sample_warns_about_fallback_to_plain_sampler(stage_directory, monkeypatch):
    monkeypatch.setattr(sampling, "verify_sampler", lambda _: {"triton_sampler": "it raised"})
    with pytest.warns(UserWarning, match="plain path in place of triton_sampler: it raised"):
        assert len(jetray.load_model(stage_directory).sample("top", 3)) == 3
