"""The trained networks that an actor keeps loaded between its tasks."""

from typing import Any

from jetray.runtime.worker_device import get_worker_device
from jetray.storage.stage import Artifact

MAX_CACHED_NETWORKS = 16

_network_cache: dict[tuple[str, str], Any] = {}  # by URI and digest, least recently used first


def load_cached_network(weights: Artifact) -> Any:
    """Return the density or classifier with these weights, on the actor's device."""
    import torch

    from jetray.taggers.loading import load_network

    torch.set_num_threads(1)  # an actor has one CPU
    key = weights.uri, weights.digest
    network = _network_cache.pop(key, None) or load_network(weights, get_worker_device())
    _network_cache[key] = network
    if len(_network_cache) > MAX_CACHED_NETWORKS:
        del _network_cache[next(iter(_network_cache))]
    return network
