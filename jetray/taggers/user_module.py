"""A classifier whose network is a user's `torch.nn.Module`."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import seed_random_generators
from jetray.taggers.example_jets import build_example_tokens
from jetray.taggers.features import FEATURE_COUNT, compute_module_inputs
from jetray.taggers.module_errors import (
    create_module_error,
    find_method_location,
    translate_module_errors,
)
from jetray.taggers.padded import PaddedBatch, PaddedClassifier
from jetray.taggers.user_code import UserModuleError

_NETWORK_KEYS = ("width", "layers", "heads", "feedforward")
_SCORING_ROW_COUNT = 2**15
# The jets per call without gradients. Every jet has the same length, and so the same cost.
_CPU_SCORING_JET_COUNT = 64
_GPU_SCORING_JET_COUNT = 512


class NonFiniteLogitsError(UserModuleError):
    """A user's module has returned NaN or infinity."""


class UserClassifier(PaddedClassifier):
    """Calls a user's module with the inputs that weaver gives to its models.

    As in weaver, every jet is padded to one length, here `binning.max_constituents`. A module that
    ignores the mask, or needs a minimum length, then behaves alike in training and in scoring.
    """

    is_bfloat16_safe = False
    may_use_random_numbers = True
    may_update_buffers = True
    may_have_unused_parameters = True

    def __init__(self, config: ModelConfig, module_class: type[nn.Module]) -> None:
        super().__init__(config)
        self.forward_location = find_method_location(module_class, "forward")
        location = find_method_location(module_class, "__init__")
        call = format_constructor_call(config, module_class.__name__, module_class)
        hint = f"It was called as {call}."
        with translate_module_errors(config.architecture, "cannot be constructed", location, hint):
            self.module = module_class(**_get_constructor_arguments(config, module_class))
            parameters = [p for p in self.module.parameters() if p.requires_grad]
            if not parameters:
                raise ValueError("it has no trainable parameters")
            self.input_dtype = parameters[0].dtype
            self._initialise_tensors()

    def classify_particles(self, particles: Tensor, reflections: Tensor) -> Tensor:
        particles = F.pad(particles, (0, self.binning.max_constituents - particles.shape[2]))
        inputs = compute_module_inputs(particles, reflections)
        return self.module(*(tensor.to(self.input_dtype) for tensor in inputs))

    def compute_logits(self, batch: PaddedBatch) -> Tensor:
        """Return float32 logits. Raises `UserModuleError` unless the module's are valid."""
        (particles,) = batch.groups
        if self.training:
            has_one_jet = len(particles) == 1
            with _use_running_statistics(self.module) if has_one_jet else nullcontext():
                logits = self._call_module(particles, batch.reflections)
        else:
            logits = self.score_particles(particles, batch.reflections)
        self._require_finite_logits(logits, particles)
        return logits

    def score_particles(self, particles: Tensor, reflections: Tensor, seed: int = 0) -> Tensor:
        """Return the logits in bounded memory. `seed` is for modules that are always random."""
        chunk_size = _GPU_SCORING_JET_COUNT if particles.is_cuda else _CPU_SCORING_JET_COUNT
        chunks = particles.split(chunk_size), reflections.split(chunk_size)
        with seed_random_generators(seed, particles.device):
            return torch.cat(list(map(self._call_module, *chunks)))

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_module_errors(
            self.config.architecture, "failed in a training step", self.forward_location
        )

    def create_error(self, failure: str, cause: str, location: str = "") -> UserModuleError:
        """Return an error at `location`, or by default at the module's `forward`."""
        location = location or self.forward_location
        return create_module_error(self.config.architecture, failure, location, cause)

    def get_hidden_matrices(self) -> list[Tensor]:
        """Return the matrices of linear and attention layers that are not inputs or outputs.

        Those are recognised by a dimension that is at most the number of features or classes.
        """
        max_boundary_size = max(FEATURE_COUNT, len(self.classes))
        matrices: dict[int, Tensor] = {}  # by id, because layers may share a matrix
        for layer in self.module.modules():
            if isinstance(layer, nn.Linear | nn.MultiheadAttention):
                for parameter in layer.parameters(recurse=False):
                    if parameter.ndim == 2 and min(parameter.shape) > max_boundary_size:
                        matrices[id(parameter)] = parameter
        return list(matrices.values())

    def get_transient_buffers(self) -> dict[str, Tensor]:
        state_dict = self.state_dict()
        return {name: buffer for name, buffer in self.named_buffers() if name not in state_dict}

    def compute_max_scoring_rows(self) -> int:
        return _SCORING_ROW_COUNT

    @torch.no_grad()
    def _initialise_tensors(self) -> None:
        """Give lazy layers their shapes, and make all tensors contiguous for the optimisers."""
        if any(map(nn.parameter.is_lazy, chain(self.parameters(), self.buffers()))):
            tokens = build_example_tokens(self.binning)
            batch = self.pack_batch(tokens, np.zeros(len(tokens)))
            self.eval()
            self._call_module(batch.groups[0], batch.reflections)
            self.train()
        for tensor in chain(self.parameters(), self.buffers()):
            tensor.data = tensor.data.contiguous()

    def _call_module(self, particles: Tensor, reflections: Tensor) -> Tensor:
        """Return the module's output as float32, if it has the right type and shape."""
        shape = f"({len(particles)}, {{}}, {self.binning.max_constituents})"
        hint = (
            f"It was called with features {shape.format(FEATURE_COUNT)}, vectors "
            f"{shape.format(4)} and mask {shape.format(1)}."
        )
        with translate_module_errors(
            self.config.architecture, "failed in its forward pass", self.forward_location, hint
        ):
            output: object = self.classify_particles(particles, reflections)
        expected_shape = (len(particles), len(self.classes))
        if not isinstance(output, Tensor):
            actual = f"an object of type {type(output).__name__}"
        elif output.shape != expected_shape or not output.is_floating_point():
            actual = f"a {output.dtype} tensor of shape {tuple(output.shape)}"
        else:
            return output.float()
        raise self.create_error(
            "returned invalid logits",
            f"expected a floating-point tensor of shape (jets, classes) = {expected_shape}, but "
            f"got {actual}.",
        )

    def _require_finite_logits(self, logits: Tensor, particles: Tensor) -> None:
        """Raise if a jet has a logit that is not finite. Empty jets are in no study."""
        counts = (particles[:, 0] > 0).sum(1)  # (jets,)
        is_invalid = ~logits.isfinite().all(1) & (counts > 0)
        if not is_invalid.any():
            return
        if all(parameter.isfinite().all() for parameter in self.parameters()):
            cause = (
                f"they are NaN or infinite for {is_invalid.sum()} of {len(logits)} jets, of which "
                f"the shortest has a constituent count of {counts[is_invalid].min()}."
            )
        else:
            cause = (
                "its weights are NaN or infinite. Either a gradient was NaN, or "
                "classifier.training.learning_rate is too high."
            )
        error = self.create_error("returned non-finite logits", cause)
        raise NonFiniteLogitsError(str(error))


def format_constructor_call(config: ModelConfig, name: str, module_class: type) -> str:
    """Return the call that constructs `module_class`, with `name` for the class."""
    arguments = _get_constructor_arguments(config, module_class)
    keywords = ", ".join(f"{keyword}={value}" for keyword, value in arguments.items())
    return f"{name}({keywords})"


def _get_constructor_arguments(config: ModelConfig, module_class: type) -> dict[str, int]:
    sizes = {key: getattr(config.transformer, key) for key in list_network_keys(module_class)}
    return {"input_dim": FEATURE_COUNT, "num_classes": len(config.classes), **sizes}


def list_network_keys(module_class: type) -> list[str]:
    """Return the keys of `classifier.network` that the constructor of `module_class` names."""
    parameter_names = inspect.signature(module_class).parameters
    return [key for key in _NETWORK_KEYS if key in parameter_names]


@contextmanager
def _use_running_statistics(module: nn.Module) -> Iterator[None]:
    """Put batch normalisation in evaluation mode, since one jet has no batch statistics."""
    layers = [m for m in module.modules() if isinstance(m, _BatchNorm) and m.training]
    for layer in layers:
        layer.eval()
    try:
        yield
    finally:
        for layer in layers:
            layer.train()
