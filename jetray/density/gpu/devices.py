"""Detection of the devices that torch can compute on, and of their support for bfloat16."""

import platform
import warnings

import torch

from jetray.errors import format_error


def find_gpu_error(index: int = 0) -> str | None:
    """Return why torch cannot use the GPU `index`, or None if it can."""
    if platform.system() == "Darwin":
        return "macOS has no CUDA, and jetray does not use Apple's Metal"
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        # Unlike `is_available`, this raises the cause, such as a driver that is too old.
        torch.cuda.init()
        with warnings.catch_warnings(action="ignore"):  # the warnings would repeat the error
            # A GPU can initialise, although this build of torch has no kernels for it.
            torch.ones(1, device=f"cuda:{index}").add_(1).item()
    except Exception as error:  # torch raises several unrelated types
        return f"torch {torch.__version__} cannot run CUDA: {format_error(error)}"
    return None


def get_default_device() -> torch.device:
    """Return the current GPU if torch can compute on it, and otherwise the CPU."""
    if torch.cuda.is_available() and not find_gpu_error(torch.cuda.current_device()):
        return torch.device("cuda")
    return torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
