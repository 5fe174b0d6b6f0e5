"""`jetray export`: the file gives the classifier's logits in ONNX Runtime."""

import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import jetray
from jetray.density.tokenizer import Axis, Binning
from jetray.jets import Jets
from jetray.taggers.onnx import graph
from jetray.taggers.onnx.networks import TensorClassifier
from jetray.taggers.onnx.tokenizer import TensorTokenizer
from jetray.workflows.study.onnx_export import convert_classifier
from tests.sources import make_jet_table, write_table
from tests.stored_runs import BINNING, CLASSES, USER_ARCHITECTURE, invoke_command, write_run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

CUTS = {"particle_min_pt": 4.1, "particle_max_eta": 1.9}
COUNTS = [*range(2 * BINNING.max_constituents), 300]


@pytest.fixture(scope="module", autouse=True)
def cache_tokenizer_models():
    """Export each distinct tokenizer once, since that takes several seconds."""
    export_tokenizer = graph.export_tokenizer
    models = {}

    def export_cached_tokenizer(tokenizer, dtype):
        key = tokenizer.binning, tokenizer.particle_min_pt, tokenizer.particle_max_eta, dtype
        if key not in models:
            models[key] = export_tokenizer(tokenizer, dtype)
        return models[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "export_tokenizer", export_cached_tokenizer)
        yield


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"), read_options=CUTS | {"charged_only": True})


@pytest.fixture(scope="module")
def classifier(run_directory):
    return jetray.load_classifier(run_directory, "cpu").with_read_options(charged_only=False)


@pytest.fixture(scope="module")
def export_result(run_directory):
    return invoke_command("export", run_directory, "--out", run_directory.parent / "tagger.onnx")


@pytest.fixture(scope="module")
def model_path(run_directory, export_result):
    assert export_result.exit_code == 0, export_result.stderr
    return run_directory.parent / "tagger.onnx"


@pytest.fixture(scope="module")
def session(model_path):
    return create_session(model_path.read_bytes())


@pytest.fixture(scope="module")
def jets(tmp_path_factory):
    path = tmp_path_factory.mktemp("jets") / "jets.parquet"
    return jetray.read(write_table(make_jet_table("top", COUNTS), path))


def create_session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def build_inputs(jets, dtype=np.float32):
    mask = np.arange(jets.counts.max()) < jets.counts[:, None]
    p4 = np.zeros((len(jets), 4, mask.shape[1]), dtype)
    p4.swapaxes(0, 1)[:, mask] = jets.p4
    return {"p4": p4, "mask": mask, "jet_axis": jets.axis.T.astype(dtype)}


def assert_logits_match(session, inputs, expected):
    (actual,) = session.run(["logits"], inputs)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def assert_matches_for_any_length(session, classifier, jets):
    expected = classifier.predict_logits(jets)
    assert np.nanstd(expected[:, 1]) > 1e-2
    assert_logits_match(session, build_inputs(jets), expected)
    for index in range(len(jets)):
        assert_logits_match(session, build_inputs(jets[[index]]), expected[[index]])


def test_export_reproduces_logits_for_any_length(session, classifier, jets):
    assert_matches_for_any_length(session, classifier, jets)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "trained_on"), [("transformer", "unbinned"), (USER_ARCHITECTURE, "source")]
)
def test_export_supports_other_architectures(tmp_path, jets, architecture, trained_on):
    user_architecture = architecture if ":" in architecture else None
    classifier = jetray.load_classifier(
        write_run(tmp_path, architecture, read_options=CUTS),
        "cpu",
        trained_on=trained_on,
        architecture=user_architecture,
    )
    session = create_session(convert_classifier(classifier, "float32", tolerance=1e-4))
    assert_matches_for_any_length(session, classifier, jets)


@pytest.mark.parametrize("trained_on", ["source", "unbinned"])
@pytest.mark.parametrize("architecture", ["pairwise", "transformer"])
def test_tensor_classifier_matches_per_task_classifiers(tmp_path, jets, architecture, trained_on):
    run_directory = write_run(tmp_path, architecture, is_shared=False)
    classifier = jetray.load_classifier(run_directory, "cpu", trained_on=trained_on)
    inputs = build_inputs(jets).values()
    # A reversal makes the tokenizer sort, so no keys are tied, which torch's topk would permute.
    p4, mask, jet_axis = map(torch.from_numpy, inputs)
    tokens = TensorTokenizer(BINNING)(p4.flip(2), mask.flip(1), jet_axis)
    actual = TensorClassifier(classifier.networks, classifier.is_unbinned).eval()(*tokens)
    np.testing.assert_allclose(actual.detach(), classifier.predict_logits(jets), atol=1e-4)


def test_export_ignores_order_and_masked_values(session, classifier, jets):
    inputs = build_inputs(jets)
    order = np.random.default_rng(0).permutation(max(COUNTS))
    inputs["p4"] = np.where(inputs["mask"][:, None], inputs["p4"], np.nan)[..., order]
    inputs["mask"] = inputs["mask"][:, order]
    assert_logits_match(session, inputs, classifier.predict_logits(jets))


def test_export_sums_selected_constituents_without_axis(session, classifier, jets):
    inputs = build_inputs(jets)
    inputs["jet_axis"][:] = np.nan
    expected = classifier.predict_logits(Jets.around_their_sums(jets.p4, jets.offsets))
    assert_logits_match(session, inputs, expected)


def test_export_returns_nan_only_for_jet_with_invalid_momentum(session, classifier, jets):
    inputs = build_inputs(jets)
    inputs["p4"][[20, 21], [0, 2], 3] = np.nan, np.inf
    expected = classifier.predict_logits(jets)
    expected[[20, 21]] = np.nan
    assert_logits_match(session, inputs, expected)


def test_export_neither_sorts_nor_cuts_synthetic_jets(session, classifier, run_directory):
    sample = jetray.load_model(run_directory, "cpu").sample("top", 30)
    unsorted_sample = replace(sample, p4=sample.p4[:, ::-1])
    for jets in (sample, unsorted_sample):
        assert_logits_match(session, build_inputs(jets), classifier.predict_logits(jets))


def test_export_keeps_order_of_ties_after_rounding_to_float32(session, classifier):
    rng = np.random.default_rng(0)
    pt = rng.choice([10.0, 20.0], (20, 20))
    jets = jetray.to_jets(np.stack([pt, *rng.normal(0.5, 0.2, (2, 20, 20))], axis=2), "pt y phi")
    assert_logits_match(session, build_inputs(jets), classifier.predict_logits(jets))


def test_export_describes_model_without_local_paths(session, model_path, export_result):
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(CLASSES)
    assert json.loads(metadata["applied_read_options"]) == CUTS
    assert json.loads(metadata["required_read_options"]) == {"charged_only": True}
    assert "trained with charged_only=True" in export_result.stderr
    assert {item.name: item.shape for item in session.get_inputs() + session.get_outputs()} == {
        "p4": ["jets", 4, "constituents"],
        "mask": ["jets", "constituents"],
        "jet_axis": ["jets", 2],
        "logits": ["jets", 3],
    }
    assert os.fsencode(jetray.__path__[0]) not in model_path.read_bytes()


def test_export_refuses_existing_file_and_other_suffix(run_directory, model_path):
    content = model_path.read_bytes()
    assert "already there" in invoke_command("export", run_directory, "--out", model_path).stderr
    assert model_path.read_bytes() == content
    result = invoke_command("export", run_directory, "--out", model_path.with_suffix(".pt"))
    assert "must end in .onnx" in result.stderr


def test_export_names_missing_package(run_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = invoke_command("export", run_directory, "--out", tmp_path / "tagger.onnx")
    assert "pip install onnx onnxscript onnxruntime" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_name", "message"),
    [
        ("BatchDependentTagger", "differ from torch's"),
        ("DataDependentTagger", "torch cannot export"),
    ],
)
def test_export_writes_nothing_for_unexportable_module(tmp_path, class_name, message):
    architecture = f"tests.stored_runs:{class_name}"
    run_directory = write_run(tmp_path / "run", architecture, read_options=CUTS)
    path = tmp_path / "tagger.onnx"
    result = invoke_command("export", run_directory, "--out", path, "--architecture", architecture)
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == [run_directory]


@pytest.mark.slow
def test_tokenizer_model_matches_binning_next_to_bin_edges():
    binning = Binning(Axis(-0.7, 6.1, 17), Axis(-0.7, 0.7, 11), Axis(-0.9, 0.9, 12), 30)
    rng = np.random.default_rng(0)
    shape = 200, 40
    log_pt, deta, dphi = (
        axis.low
        + axis.step * rng.integers(-2, axis.edge_count + 2, shape).ravel()
        + rng.choice([-1, 1], shape).ravel() * rng.uniform(1e-11, 1e-10, shape).ravel()
        for axis in binning.axes
    )
    jet_axis = rng.uniform([[-2], [-np.pi]], [[2], [np.pi]], (2, shape[0]))
    jets = Jets.from_relative(np.exp(log_pt), deta, dphi, np.full(*shape), jet_axis)
    model = graph.export_tokenizer(TensorTokenizer(binning), torch.float64)
    session = create_session(model.SerializeToString())
    (cells,) = session.run(["cells"], build_inputs(jets, np.float64))
    assert np.array_equal(cells.ravel(), binning.encode(jets).cells)
