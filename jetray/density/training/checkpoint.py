"""Serialisation of the complete training state as one safetensors file with a checksum."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import safetensors.torch
import torch
from torch import Tensor
from torch.optim import Optimizer

from jetray.density.nn.network import Network
from jetray.errors import JetrayError

# After its 8-byte length, the header starts with the SHA-256 digest of all other bytes of the file.
_DIGEST_LENGTH = 64
_DIGEST_START = 8 + len('{"__metadata__":{"sha256":"')
_DIGEST_END = _DIGEST_START + _DIGEST_LENGTH


class ValidationRecord(TypedDict):
    """One entry of the training history. The losses are in nats per jet."""

    step: int
    epoch: float
    train_loss: float  # the mean since the previous validation
    val_loss: float


@dataclass
class TrainingState:
    """The progress of training. `step` determines the learning rate and the next batch."""

    step: int = 0
    history: list[ValidationRecord] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    # Sums over all ranks since the last validation. `loss_sum` stays on the training device.
    loss_sum: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.float64))
    jet_count: int = 0

    @property
    def best(self) -> ValidationRecord:
        """The entry of `history` with the lowest validation loss."""
        return min(self.history, key=lambda record: record["val_loss"])


def copy_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return copies on the CPU, as safetensors needs them: contiguous, and sharing no memory."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def serialise_checkpoint(
    state: TrainingState, network: Network[Any], optimizers: Sequence[Optimizer]
) -> bytes:
    """Return the content of a checkpoint file. Its keys have the form `group/name`."""
    state_json = bytearray(json.dumps([state.step, state.history, state.jet_count]).encode())
    json_tensor = torch.frombuffer(state_json, dtype=torch.uint8)
    groups = {
        "progress": {"json": json_tensor, "loss": state.loss_sum},
        "best": state.best_weights,
        "weights": copy_tensors(network.state_dict()),
        "buffers": copy_tensors(network.get_transient_buffers()),
    }
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
            groups[f"{optimizer_index}.{parameter_index}"] = parameter_state
    tensors = {
        f"{group_name}/{name}": tensor
        for group_name, group in groups.items()
        for name, tensor in group.items()
    }
    content = safetensors.torch.save(tensors, {"sha256": "0" * _DIGEST_LENGTH})
    return b"".join([_compute_digest_prefix(content), memoryview(content)[_DIGEST_END:]])


def load_checkpoint(
    content: bytes, network: Network[Any], optimizers: Sequence[Optimizer]
) -> TrainingState:
    """Load the checkpoint `content` into `network` and `optimizers`, and return its state."""
    if content[:_DIGEST_END] != _compute_digest_prefix(content):
        raise JetrayError("The checkpoint is corrupt: it does not match its SHA-256 digest.")
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(content).items():
        group_name, name = key.split("/", 1)
        groups[group_name][name] = tensor
    progress = groups.pop("progress")
    step, history, jet_count = json.loads(progress["json"].numpy().tobytes())
    state = TrainingState(step, history, groups.pop("best", {}), progress["loss"], jet_count)
    network.load_state_dict(groups.pop("weights"))
    saved_buffers = groups.pop("buffers", {})
    for name, buffer in network.get_transient_buffers().items():
        if name in saved_buffers and saved_buffers[name].shape == buffer.shape:  # not a cache
            buffer.copy_(saved_buffers[name])
    for optimizer_index, optimizer in enumerate(optimizers):
        prefix = f"{optimizer_index}."
        parameter_states = {
            int(group_name.removeprefix(prefix)): group
            for group_name, group in groups.items()
            if group_name.startswith(prefix)
        }
        optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
    return state


def _compute_digest_prefix(content: bytes) -> bytes:
    """Return the expected `content[:_DIGEST_END]`, which ends with the digest of the rest."""
    digest = hashlib.sha256(content[:_DIGEST_START])
    digest.update(memoryview(content)[_DIGEST_END:])
    return content[:_DIGEST_START] + digest.hexdigest().encode()
