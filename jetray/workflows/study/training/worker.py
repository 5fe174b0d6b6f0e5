"""What each Ray Train worker runs."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from torch import distributed

from jetray.density.nn.transformer import Density
from jetray.density.training.trainer import Trainer
from jetray.errors import JetrayError
from jetray.jet_classes import get_base_class_name
from jetray.storage.stage import COMMITS_DIRECTORY
from jetray.taggers.factory import build_network
from jetray.taggers.importing import import_module_class
from jetray.taggers.loading import MODULE_KEY, describe_module, load_network
from jetray.taggers.user_code import UserModuleError
from jetray.taggers.user_module import UserClassifier
from jetray.workflows.study.shards import count_jets, create_shard_loader
from jetray.workflows.study.training.checkpoints import CheckpointManager
from jetray.workflows.study.training.specs import (
    ERROR_FILE,
    STATUS_FILE,
    TrainingSpec,
    TrainingStatus,
)

_LOCAL_STATUS_INTERVAL_SECONDS = 1
_REMOTE_STATUS_INTERVAL_SECONDS = 10


def train_queue(queues: Sequence[Sequence[TrainingSpec]], device: torch.device) -> None:
    """Divide the workers into one process group for each queue, and train this group's queue."""
    group_size = distributed.get_world_size() // len(queues)
    process_group = distributed.new_subgroups(group_size)[0] if len(queues) > 1 else None
    for spec in queues[distributed.get_rank() // group_size]:
        try:
            if spec.stage.directory.contains(ERROR_FILE):  # an earlier attempt has failed
                return
            if not spec.stage.is_finished:  # an earlier attempt may have finished it
                train_network(spec, device, process_group)
        except JetrayError as error:  # reported to the driver, since a retry would fail again
            with suppress(JetrayError):  # on a full disk, the error is raised instead
                spec.stage.directory.write_json(ERROR_FILE, {"problem": str(error)})
                # A user's module can fail on one rank alone. The others would then wait for it,
                # until the exception makes Ray Train restart them.
                if group_size == 1 or not isinstance(error, UserModuleError):
                    return
            raise


def train_network(spec: TrainingSpec, device: torch.device, process_group: Any = None) -> None:
    """Train from the stage's last checkpoint, if it has one, and finish the stage."""
    directory = spec.stage.directory
    module_class = import_module_class(spec.user_code) if spec.user_code else None
    network = build_network(spec.model_config, spec.seed, module_class).to(device)
    if spec.initial_weights:
        assert isinstance(network, Density)
        pretrained = load_network(spec.initial_weights, device)
        assert isinstance(pretrained, Density)
        network.copy_weights(pretrained, list(map(get_base_class_name, network.classes)))
    trainer = Trainer(network, spec.training_config, process_group)
    train_loader = create_shard_loader(spec.train_slices)
    val_loader = create_shard_loader(spec.val_slices)
    checkpoints = CheckpointManager(spec.stage, trainer)
    checkpoints.restore_latest()
    state = trainer.progress
    snapshot_steps = spec.snapshot_steps
    status_interval = _REMOTE_STATUS_INTERVAL_SECONDS
    if directory.is_local:
        status_interval = _LOCAL_STATUS_INTERVAL_SECONDS
    next_status_time = 0.0
    for has_validated in trainer.fit(train_loader, val_loader, spec.seed, snapshot_steps):
        if trainer.rank != 0:
            continue
        if state.step in snapshot_steps:
            _commit_snapshot(spec, trainer)
        if has_validated or checkpoints.is_due:
            checkpoints.save_checkpoint()
        if time.monotonic() > next_status_time:
            status = TrainingStatus(
                step=state.step, history=state.history, fallbacks=trainer.fallbacks
            )
            directory.write_json(STATUS_FILE, status)
            next_status_time = time.monotonic() + status_interval
    if trainer.rank == 0:
        _finish_stage(spec, trainer)


def _commit_snapshot(spec: TrainingSpec, trainer: Trainer) -> None:
    state = trainer.progress
    weights = safetensors.torch.save(trainer.network.state_dict())
    record = spec.stage.write_artifact(
        f"step-{state.step}.safetensors", weights, **state.history[-1]
    )
    spec.stage.commit_task(str(state.step), [record])


def _finish_stage(spec: TrainingSpec, trainer: Trainer) -> None:
    """Write the best weights and the manifest, and remove the checkpoints."""
    stage, state = spec.stage, trainer.progress
    best_weights = safetensors.torch.save(state.best_weights)
    records = [stage.write_artifact("weights.safetensors", best_weights, kind=spec.role)]
    snapshot_commits = stage.read_commits(map(str, sorted(set(spec.snapshot_steps))))
    records += [commit["files"][0] for commit in snapshot_commits]
    module_summary = {}
    if isinstance(trainer.network, UserClassifier):
        module_summary[MODULE_KEY] = describe_module(trainer.network, spec.seed)
    stage.write_manifest(
        records,
        network=spec.model_config.to_json(),
        parameters=trainer.network.count_parameters(),
        jets=sum(map(count_jets, spec.train_slices)),
        workers=trainer.world_size,
        precision=trainer.precision,
        fallbacks=trainer.fallbacks,
        step=state.step,
        best=state.best,
        history=state.history,
        **module_summary,
    )
    stage.directory.remove(COMMITS_DIRECTORY)
