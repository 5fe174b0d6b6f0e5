"""Comparing an exported model in ONNX Runtime with its classifier in torch, on random jets."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnxruntime

from jetray.classifier import Classifier, compute_relative_logits
from jetray.data.model_options import Options, apply_particle_cuts
from jetray.errors import JetrayError, format_error
from jetray.jets import Jets, build_massless_p4
from jetray.ragged import Array, compute_offsets

_JET_COUNT = 32
_DEFAULT_JET_PT = 500.0  # in GeV, for a classifier whose training range is unknown
_FATAL_LOG_SEVERITY = 4


def verify_model(
    content: bytes, classifier: Classifier, cuts: Options, dtype: str, tolerance: float
) -> float:
    """Return the largest difference of a logit, and raise if it exceeds `tolerance`.

    The model gets one batch, and then each jet alone and without padding. `cuts` are the read
    options that it applies, and `dtype` is the type of its inputs. `tolerance` is absolute for a
    jet whose logits are within ±1, and else relative to its largest absolute logit.
    """
    batch = _make_random_inputs(classifier, dtype)
    p4, mask, jet_axis = batch.values()
    single_jets = [
        {"p4": p4[[index], :, :count], "mask": mask[[index], :count], "jet_axis": jet_axis[[index]]}
        for index, count in enumerate(mask.sum(axis=1))
    ]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_SEVERITY  # errors are also raised
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        logits = np.concatenate([session.run(None, inputs)[0] for inputs in [batch, *single_jets]])
    except Exception as error:  # ONNX Runtime's exceptions have no common base class
        raise JetrayError(
            f"ONNX Runtime cannot run the exported classifier: {format_error(error)}"
        ) from error

    expected = np.tile(_compute_expected_logits(classifier, cuts, batch), (2, 1))
    differences = np.where(np.isnan(logits) & np.isnan(expected), 0, abs(logits - expected))
    scales = np.fmax(abs(expected).max(axis=1, keepdims=True), 1)
    if not (differences <= tolerance * scales).all():
        raise JetrayError(
            f"The logits of the exported classifier differ from torch's by up to "
            f"{differences.max():.2g}. A jet's logits must be deterministic, and independent of "
            "its padding and of the other jets in its batch. If the network only amplifies "
            "float32 rounding, raise --tolerance."
        )
    return float(differences.max())


def _make_random_inputs(classifier: Classifier, dtype: str) -> dict[str, Array]:
    """Return unsorted jets, with from 0 to more than `max_constituents` constituents."""
    rng = np.random.default_rng(0)
    binning = classifier.binning
    length = binning.max_constituents + 8
    counts = np.append(0, np.geomspace(1, length, _JET_COUNT - 1).round())
    mask = np.arange(length) < counts[:, None]
    jet_pt = np.sqrt(np.prod(classifier.pt_range)) if classifier.pt_range else _DEFAULT_JET_PT
    pt = rng.lognormal(0, 1.5, mask.shape)
    pt *= jet_pt / (pt * mask).sum(axis=1, keepdims=True).clip(min=pt[:, :1])
    jet_axis = rng.uniform([-2, -np.pi], [2, np.pi], (_JET_COUNT, 2))
    eta, phi = rng.normal(jet_axis.T[..., None], binning.deta.high / 4, (2, *mask.shape))
    p4 = build_massless_p4(pt.ravel(), eta.ravel(), phi.ravel()).reshape(4, *mask.shape)
    jet_axis[_JET_COUNT // 2 :: 2] = np.nan
    return {
        "p4": (p4 * mask).swapaxes(0, 1).astype(dtype, order="C"),
        "mask": mask,
        "jet_axis": jet_axis.astype(dtype),
    }


def _compute_expected_logits(
    classifier: Classifier, cuts: Options, inputs: Mapping[str, Array]
) -> Array:
    """Return the result of `predict_logits`, without its check of the training range."""
    mask, jet_axis = inputs["mask"], inputs["jet_axis"].T
    p4 = inputs["p4"].swapaxes(0, 1)[:, mask]
    jets = Jets.around_their_sums(p4, compute_offsets(mask.sum(axis=1)))
    jets = replace(jets, axis=np.where(np.isnan(jet_axis), jets.axis, jet_axis))
    jets = apply_particle_cuts(jets, cuts, np.ones(len(jets), bool))
    tokens = classifier.binning.encode(jets, classifier.is_unbinned)
    return compute_relative_logits(classifier, tokens)
