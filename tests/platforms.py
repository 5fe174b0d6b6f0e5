"""Stubs of machines on which Ray counts a GPU that torch cannot use.

`install_stub` applies a stub to every new Python process, including Ray's workers.
"""

import os
import textwrap

# This patches only the modules that select the device. If other libraries detected macOS, they
# would load their macOS binaries.
_REPORT_MACOS = """
from types import SimpleNamespace
module.platform = SimpleNamespace(system=lambda: "Darwin", machine=lambda: "arm64")
"""
_NVIDIA_DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 11040)."

# For each platform: code to run after the import of each module, and the expected error message.
STUBS = {
    "apple_silicon": (
        {
            "jetray.density.gpu.devices": _REPORT_MACOS,
            "ray._private.accelerators.apple_gpu": (
                f"{_REPORT_MACOS}\n"
                "module.AppleGPUAcceleratorManager._is_metal_gpu_available = lambda: True"
            ),
            "ray._private.accelerators.nvidia_gpu": (
                "module.NvidiaGPUAcceleratorManager.get_current_node_num_accelerators = lambda: 0"
            ),
        },
        "macOS has no CUDA, and jetray does not use Apple's Metal",
    ),
    "old_driver": (
        {
            "ray._private.accelerators.nvidia_gpu": (
                "module.NvidiaGPUAcceleratorManager.get_current_node_num_accelerators = lambda: 1"
            ),
            "torch": f"""
                def initialise_cuda():
                    raise RuntimeError({_NVIDIA_DRIVER_ERROR!r})
                module.backends.cuda.is_built = lambda: True
                module.cuda.is_available = lambda: False
                module._C._cuda_init = initialise_cuda
            """,
        },
        f"cannot run CUDA: RuntimeError: {_NVIDIA_DRIVER_ERROR}",
    ),
}

_SITECUSTOMIZE = """
import sys
from importlib.machinery import PathFinder

PATCHES = {patches!r}

class PatchingFinder:
    def find_spec(self, name, path=None, target=None):
        if name not in PATCHES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute_module = spec.loader.exec_module
        def execute_and_patch(module):
            execute_module(module)
            exec(PATCHES[name], {{"module": module}})
        spec.loader.exec_module = execute_and_patch
        return spec

sys.meta_path.insert(0, PatchingFinder())
"""


def install_stub(patches, directory):
    """Return an environment in which each module in `patches` runs that code after its import."""
    patches = {name: textwrap.dedent(code) for name, code in patches.items()}
    directory.mkdir(exist_ok=True)
    (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(patches=patches))
    python_path = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(python_path)}
