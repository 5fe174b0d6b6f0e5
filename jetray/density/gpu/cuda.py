"""CUDA helpers: asynchronous copies, graph capture and detection of Triton."""

import gc
import os
import shutil
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jetray.ragged import Array


def copy_to_device(array: Array, device: torch.device) -> Tensor:
    """Return `array` on `device`. A copy to a GPU is asynchronous, from pinned memory."""
    tensor = torch.from_numpy(array)
    if device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):  # otherwise a new thread pins memory through GPU 0
        return tensor.pin_memory().to(device, non_blocking=True)


def capture_graph[Result](
    function: Callable[[], Result], device: torch.device, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Run `function` once, and then capture it as a CUDA graph in the memory pool `pool`.

    Returns:
        The graph, and the result of `function`, whose tensors each replay overwrites.
    """
    function()  # a warm-up, because the initialisation of libraries cannot be captured
    graph = torch.cuda.CUDAGraph()
    was_gc_enabled = gc.isenabled()
    gc.disable()  # freeing an earlier graph would abort the capture
    try:
        # The prefetch thread and NCCL's watchdog continue to call CUDA during the capture.
        stream = _get_capture_stream(device)
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            return graph, function()
    finally:
        if was_gc_enabled:
            gc.enable()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def has_triton(device: torch.device) -> bool:
    """Return whether Triton can compile kernels for `device`. Its launchers need a C compiler."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and find_spec("triton") is not None
        and any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )
