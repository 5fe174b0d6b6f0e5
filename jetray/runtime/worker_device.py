"""The torch device of the current actor process."""

from jetray.runtime.gpu_probe import require_usable_gpu

_device = "cpu"


def select_worker_device(use_gpu: bool) -> None:
    """Set the result of `get_worker_device`. Raises if the actor's GPU is unusable."""
    global _device
    if use_gpu:
        require_usable_gpu()
    _device = "cuda" if use_gpu else "cpu"


def get_worker_device() -> str:
    """Return "cuda" in an actor that has reserved a GPU, and "cpu" in any other process."""
    return _device
