"""Tracing the tokenizer and the networks, and joining them into one ONNX model."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from jetray.errors import JetrayError, format_error
from jetray.taggers.onnx.networks import TensorClassifier
from jetray.taggers.onnx.tokenizer import PaddedTokens, TensorTokenizer

# The names of each input's dynamic dimensions, by their index.
_INPUT_DIMENSIONS = {
    "p4": {0: "jets", 2: "constituents"},
    "mask": {0: "jets", 1: "constituents"},
    "jet_axis": {0: "jets"},
}
_TOKEN_DIMENSIONS = {
    "cells": {0: "jets", 1: "length"},
    "coordinates": {0: "jets", 2: "length"},
    "counts": {0: "jets"},
}
# The sizes of the traced inputs. torch would assume that a size of 1 is constant.
_JET_COUNT = 7
_LENGTH = 5


def export_tokenizer(tokenizer: TensorTokenizer, dtype: torch.dtype) -> onnx.ModelProto:
    """Return the model from four-vectors and axes of the type `dtype` to `PaddedTokens`."""
    inputs = (
        torch.ones(_JET_COUNT, 4, _LENGTH, dtype=dtype),
        torch.ones(_JET_COUNT, _LENGTH, dtype=torch.bool),
        torch.ones(_JET_COUNT, 2, dtype=dtype),
    )
    return _export_module(tokenizer, inputs, _INPUT_DIMENSIONS, PaddedTokens._fields)


def export_networks(classifier: TensorClassifier) -> onnx.ModelProto:
    """Return the model from `PaddedTokens` to logits.

    It is traced without the tokenizer, because the length of that one's output depends on the data,
    and torch could not trace many networks with such a dimension.
    """
    length = min(_LENGTH, classifier.binning.max_constituents)
    inputs = (
        torch.zeros(_JET_COUNT, length, dtype=torch.int64),
        torch.zeros(_JET_COUNT, 3, length, dtype=torch.float64),
        torch.ones(_JET_COUNT, 1, dtype=torch.int64),
    )
    return _export_module(classifier, inputs, _TOKEN_DIMENSIONS, ["logits"])


def join_models(
    tokenizer: onnx.ModelProto, networks: onnx.ModelProto, metadata: Mapping[str, str]
) -> bytes:
    """Return the serialised model that applies `tokenizer` and then `networks`."""
    prefix = "networks/"
    networks = onnx.compose.add_prefix(networks, prefix, rename_outputs=False)
    connections = [(name, prefix + name) for name in PaddedTokens._fields]
    model = onnx.compose.merge_models(
        tokenizer, networks, connections, name="tagger", producer_name="jetray"
    )
    # Older runtimes refuse the exporter's IR version, although the graph has none of its features.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, which contain the user's paths
    onnx.helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _export_module(
    module: nn.Module,
    inputs: tuple[Tensor, ...],
    dimensions_by_input: Mapping[str, dict[int, str]],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    try:
        # A fused attention kernel has other strides than its decomposition, which breaks `view`.
        with _silence_exporter(), sdpa_kernel(SDPBackend.MATH):
            program = torch.onnx.export(
                module.eval(),
                inputs,
                input_names=list(dimensions_by_input),
                output_names=output_names,
                dynamic_shapes=list(dimensions_by_input.values()),
                opset_version=opset18.version,  # the oldest that torch writes without a conversion
                custom_translation_table={
                    torch.ops.aten.hypot.default: _translate_hypot,
                    torch.ops.aten.stack.default: _translate_stack,
                },
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:  # the outer messages are generic advice
            cause = cause.__cause__
        raise JetrayError(
            f"torch cannot export the classifier to ONNX: {format_error(cause)}"
        ) from error
    assert program is not None
    return program.model_proto


def _translate_hypot(a: Any, b: Any) -> Any:
    return opset18.Sqrt(opset18.Add(opset18.Mul(a, a), opset18.Mul(b, b)))


def _translate_stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    """Translate `torch.stack` with its type promotion, which the exporter's own version omits."""
    widest = max(
        tensors, key=lambda tensor: (tensor.dtype.is_floating_point(), tensor.dtype.itemsize)
    )
    rows = [opset18.Unsqueeze(opset18.CastLike(tensor, widest), [dim]) for tensor in tensors]
    return opset18.Concat(*rows, axis=dim)


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's warnings, and the partial graphs that it prints after an error."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)
