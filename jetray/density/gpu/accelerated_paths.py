"""Verification of the accelerated GPU paths before training or sampling uses them.

The comparisons run in a child process: a faulty kernel can crash or hang its process, or leave the
CUDA context unusable, and the caller must still be able to fall back to the plain path.
"""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from jetray.density.model_config import ModelConfig

if TYPE_CHECKING:
    import torch

TIMEOUT_SECONDS = 300  # for each path, including its compilation
_MAX_LAYER_COUNT = 2  # further layers run the same kernels
# The comparisons run the trainer and the sampler, which call this module. So they are a program of
# their own, and are loaded by name.
_COMPARISONS_MODULE = "jetray.density.verification.comparisons"
_CHILD_COMMAND = [sys.executable, "-m", _COMPARISONS_MODULE]
RESULT_PREFIX = "jetray-result: "  # libraries also write to the child's standard output

type Fallbacks = dict[str, str]  # the error message of each accelerated path that failed


class AcceleratedPath(StrEnum):
    FLASH_ATTENTION = "flash_attention"  # includes training in bfloat16
    CUDA_GRAPHS = "cuda_graphs"
    COMPILE = "torch_compile"
    TRITON_SAMPLER = "triton_sampler"


def describe_fallbacks(fallbacks: Fallbacks) -> dict[str, str]:
    """Return a warning for each accelerated path that failed."""
    return {
        path: f"Using the plain path in place of {path}: {error}"
        for path, error in fallbacks.items()
    }


def verify_paths(
    config: ModelConfig, device: torch.device | str, paths: Sequence[AcceleratedPath]
) -> Fallbacks:
    """Compare each of `paths` with the plain path on a network like `config`. Return the failures.

    Each path runs together with the earlier `paths` that passed, as it will in use. The result is
    cached for each architecture, for the lifetime of the process.
    """
    layer_count = min(config.transformer.layers, _MAX_LAYER_COUNT)
    transformer = replace(config.transformer, layers=layer_count)
    reduced_config = replace(config, classes=("background", "signal"), transformer=transformer)
    return dict(_verify_with_cache(reduced_config, str(device), tuple(paths)))


@cache
def _verify_with_cache(
    config: ModelConfig, device: str, paths: tuple[AcceleratedPath, ...]
) -> Fallbacks:
    fallbacks: Fallbacks = {}
    passed_paths: list[AcceleratedPath] = []
    remaining_paths = list(paths)
    # The other training paths depend on FlashAttention.
    while remaining_paths and AcceleratedPath.FLASH_ATTENTION not in fallbacks:
        # A child process stops at its first failure, so the paths after that need a new one.
        errors = _run_comparisons(config, device, passed_paths, remaining_paths)
        for path, error in zip(remaining_paths, errors, strict=False):
            if error:
                fallbacks[path.value] = error
            else:
                passed_paths.append(path)
        remaining_paths = remaining_paths[len(errors) :]
    return fallbacks


def _run_comparisons(
    config: ModelConfig,
    device: str,
    passed_paths: Sequence[AcceleratedPath],
    paths: Sequence[AcceleratedPath],
) -> list[str | None]:
    """Return None for each path that passes, and then the error of the first that fails."""
    request = {
        "network": config.to_json(),
        "device": device,
        "passed_paths": passed_paths,
        "paths": paths,
    }
    results: SimpleQueue[str | None] = SimpleQueue()
    command = [*_CHILD_COMMAND, json.dumps(request)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace")
    threading.Thread(target=_read_results, args=(child, results), daemon=True).start()
    errors: list[str | None] = []
    try:
        if results.get(timeout=TIMEOUT_SECONDS) is None:
            # The child could not open the device: a GPU in exclusive mode allows one process.
            compare_paths = import_module(_COMPARISONS_MODULE).compare_paths
            return list(compare_paths(config, device, passed_paths, paths))
        while len(errors) < len(paths) and not any(errors):
            if result := results.get(timeout=TIMEOUT_SECONDS):
                errors.append(json.loads(result))
            else:
                errors.append(f"its process exited with status {child.wait()}")
    except Empty:
        errors.append(f"it did not finish in {TIMEOUT_SECONDS} s")
    finally:
        child.kill()
        child.wait()
    return errors


def _read_results(child: subprocess.Popen[str], results: SimpleQueue[str | None]) -> None:
    """Queue each result that `child` prints, and then None."""
    assert child.stdout
    with child.stdout:
        for line in child.stdout:
            _, prefix, result = line.partition(RESULT_PREFIX)
            if prefix:
                results.put(result)
    results.put(None)
