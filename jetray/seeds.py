"""Seeds and hashes that depend on the task, and not on the worker that runs it."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def derive_seed(*components: int | str) -> int:
    """Return a 63-bit seed for `components`, such as (study seed, stage, class, shard)."""
    digest = hashlib.sha256("\0".join(map(str, components)).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def hash_splitmix64(keys: NDArray[Any]) -> NDArray[Any]:
    """Return the SplitMix64 hash of each of the uint64 `keys`."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> 31
