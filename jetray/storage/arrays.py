"""NumPy arrays as npy and npz artifacts, without pickles."""

import io

import numpy as np

from jetray.ragged import Array
from jetray.storage.stage import Artifact


def pack_array(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def load_array(artifact: Artifact) -> Array:
    return np.load(io.BytesIO(artifact.read()), allow_pickle=False)


def pack_arrays(**arrays: Array) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def load_arrays(artifact: Artifact) -> dict[str, Array]:
    with np.load(io.BytesIO(artifact.read()), allow_pickle=False) as archive:
        return dict(archive)
