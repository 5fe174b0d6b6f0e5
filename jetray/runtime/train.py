"""Starting one Ray Train run. On one node, only the workers import torch, which takes seconds."""

import os
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig

from jetray.runtime.allocation import WorkerGroupConfig
from jetray.runtime.background import run_in_background
from jetray.runtime.gpu_probe import require_usable_gpu
from jetray.runtime.nodes import NodeMonitor
from jetray.runtime.ray_compat import get_data_parallel_trainer_class
from jetray.storage.directory import Json

if TYPE_CHECKING:
    import torch

MAX_FAILURES = 3  # of one run. The caller starts another if it made progress, or lost a node.
_SHUTDOWN_TIMEOUT_SECONDS = 30

type TrainLoop = Callable[[torch.device], None]


def start_train_run(
    train_loop: TrainLoop, worker_groups: WorkerGroupConfig, nodes: NodeMonitor, storage: Json
) -> Future[None]:
    """Call `train_loop` with its device on every worker, in an initialised process group.

    `storage` is the result of `Session.create_scratch_config`.
    """
    # A run whose workers are not scheduled in time ends, so that the caller can plan again.
    limits: Any = {"max_failures": MAX_FAILURES, "controller_failure_limit": 0}
    placement: Any = {"label_selector": nodes.get_label_selector(worker_groups.use_gpu) or None}
    configs: Any = {  # Ray's annotations describe its former API
        "scaling_config": ScalingConfig(
            num_workers=worker_groups.group_count * worker_groups.world_size,
            use_gpu=worker_groups.use_gpu,
            resources_per_worker={"CPU": worker_groups.thread_count},
            placement_strategy="STRICT_PACK" if worker_groups.is_single_node else "PACK",
            **placement,
        ),
        "run_config": RunConfig(**storage, failure_config=FailureConfig(**limits)),
    }
    run_worker = partial(_run_worker, train_loop, worker_groups.thread_count, nodes.check_node)
    if worker_groups.is_single_node:
        trainer_class = get_data_parallel_trainer_class()
        trainer = trainer_class(run_worker, backend_config=_SingleNodeConfig(), **configs)
    else:
        from ray.train.torch import TorchTrainer

        trainer = TorchTrainer(run_worker, torch_config=_create_multi_node_config(), **configs)
    # On the main thread Ray would handle Ctrl-C itself, and exit with status 0.
    return run_in_background(trainer.fit)


def _run_worker(train_loop: TrainLoop, thread_count: int, check_node: Callable[[], None]) -> None:
    import torch
    from ray.train.torch import TorchConfig, get_device

    with TorchConfig().train_func_context():  # makes this worker's GPU the current one
        check_node()
        torch.set_num_threads(thread_count)
        train_loop(get_device())


class _SingleNodeConfig(BackendConfig):
    @property
    def backend_cls(self) -> type:
        return _SingleNodeBackend


class _SingleNodeBackend(Backend):
    """Uses a file for the rendezvous, because torch's TCP store listens on every interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        rendezvous_uri = f"file://{tempfile.gettempdir()}/jetray-{uuid.uuid4().hex}"
        _check_gpus(worker_group)
        worker_group.execute(_initialise_process_group, backend, rendezvous_uri)

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        references = worker_group.execute_async(_destroy_process_group)
        ray.wait(references, num_returns=len(references), timeout=_SHUTDOWN_TIMEOUT_SECONDS)


def _create_multi_node_config() -> Any:
    """Return Ray's torch backend, with `_check_gpus` before it starts NCCL."""
    from ray.train.torch import TorchConfig

    torch_backend: Any = TorchConfig().backend_cls

    class CheckedBackend(torch_backend):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            _check_gpus(worker_group)
            super().on_start(worker_group, backend_config)

    class CheckedConfig(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return CheckedBackend

    return CheckedConfig()


def _check_gpus(worker_group: Any) -> None:
    if worker_group.get_resources_per_worker().get("GPU"):
        worker_group.execute(_check_worker_gpu)


def _check_worker_gpu() -> None:
    from ray.train.torch import get_device

    require_usable_gpu(get_device().index)


def _initialise_process_group(backend: str, rendezvous_uri: str) -> None:
    from torch import distributed

    interface = "lo0" if os.uname().sysname == "Darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    context = ray.train.get_context()
    distributed.init_process_group(
        backend, rendezvous_uri, rank=context.get_world_rank(), world_size=context.get_world_size()
    )


def _destroy_process_group() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
