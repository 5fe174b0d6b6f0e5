"""The interface through which the trainer and the scorer use any network."""

import random
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array


class Network[BatchType](nn.Module):
    """A density or a classifier. `forward` takes a packed batch, and returns each jet's loss.

    A *row* is one constituent, or the start of a jet. Batch sizes are limited in rows.
    """

    has_accelerated_paths = False  # see `gpu.accelerated_paths`
    is_bfloat16_safe = True  # whether the precision "auto" may be bfloat16
    needs_calibration = False  # whether it overrides `calibrate_inputs`
    may_use_random_numbers = False  # whether `forward` draws from global generators, like dropout
    may_update_buffers = False  # whether training changes buffers, as batch normalisation does
    may_have_unused_parameters = False  # whether some parameter may get no gradient in a step

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.classes = config.classes
        self.binning = config.binning

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context for a training step, which may turn exceptions into `JetrayError`."""
        return nullcontext()

    def pack_batch(
        self,
        tokens: Tokens,
        labels: Array,
        use_bfloat16: bool = False,
        reflection_ids: Array | None = None,
    ) -> BatchType:
        """Return the input of `forward` on the device. `tokens` are sorted by length."""
        raise NotImplementedError

    def calibrate_inputs(self, tokens: Tokens) -> None:
        """Adapt to a sample of the training jets, sorted by length, before the first step."""

    def compute_logits(self, batch: BatchType) -> Tensor:
        """Return the (jets, classes) logits of a classifier."""
        raise NotImplementedError

    def count_loss_terms(self, jet_count: int, constituent_count: int) -> int:
        """Return the number of terms over which the loss of a batch is averaged."""
        return jet_count

    def get_hidden_matrices(self) -> list[Tensor]:
        """Return the weight matrices between hidden states: no embeddings or output layers."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if parameter.ndim == 2 and {"blocks", "hidden"} & set(name.split("."))
        ]

    def get_transient_buffers(self) -> dict[str, Tensor]:
        """Return the buffers outside the state dict that training may change, by name."""
        return {}

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def compute_max_training_rows(self) -> int:
        """Return the number of rows above which a training batch is split into micro-batches."""
        return sys.maxsize

    def compute_max_scoring_rows(self) -> int:
        """Return the number of rows per batch without gradients."""
        raise NotImplementedError


def seed_initialisation(seed: int) -> AbstractContextManager[None]:
    """Return the context in which a network is constructed on the CPU."""
    return seed_random_generators(seed, torch.device("cpu"))


@contextmanager
def seed_random_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy, the CPU and `device` in this context only."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    torch_states = [generator.get_state() for generator in generators]
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    for generator in generators:
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
