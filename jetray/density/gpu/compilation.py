"""`torch.compile` for the functions of a training step that have the `maybe_compile` decorator.

Each function is compiled separately and with dynamic shapes, so all layers and batches reuse the
compiled code. Sampling and scoring are not compiled: the compiler selects kernels by timing them,
so two processes could round differently.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

import torch

_MIN_JETS_PER_STEP = 1024  # smaller steps are not faster when compiled
_MIN_TOTAL_JETS = 3 * 10**7  # with fewer, compilation takes longer than it saves

_is_compilation_enabled = ContextVar("is_compilation_enabled", default=False)


def should_compile(step_count: int, jets_per_step: int) -> bool:
    """Return whether compilation shortens a training with `jets_per_step` on each GPU."""
    return jets_per_step >= _MIN_JETS_PER_STEP and step_count * jets_per_step >= _MIN_TOTAL_JETS


def maybe_compile[**Inputs, Output](function: Callable[Inputs, Output]) -> Callable[Inputs, Output]:
    """Wrap `function`, so that calls inside `enable_compilation` run its compiled version."""

    @wraps(function)
    def call_function(*args: Inputs.args, **kwargs: Inputs.kwargs) -> Output:
        if _is_compilation_enabled.get():
            return compile_function(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call_function


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)


@contextmanager
def enable_compilation() -> Iterator[None]:
    """Compile the `maybe_compile` functions that are called in this context."""
    token = _is_compilation_enabled.set(True)
    try:
        # The compiled graphs are small, so DDP can all-reduce between them without splitting them.
        with torch._dynamo.config.patch(optimize_ddp=False):
            yield
    finally:
        _is_compilation_enabled.reset(token)
