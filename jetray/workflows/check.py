"""`jetray check`: what a study would run on, and whether that works."""

import os
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from jetray.config import StudyConfig
from jetray.console import get_logger
from jetray.density.gpu.accelerated_paths import AcceleratedPath
from jetray.density.model_config import ModelConfig
from jetray.errors import JetrayError
from jetray.runtime.allocation import count_worker_slots
from jetray.runtime.autoscaler import list_autoscaler_nodes
from jetray.runtime.cluster import open_ray_session
from jetray.runtime.gpu_probe import require_usable_gpu
from jetray.runtime.node_tasks import submit_to_node, wait_for_result
from jetray.runtime.nodes import NodeMonitor
from jetray.runtime.preflight import get_software_versions, require_same_software
from jetray.storage.directory import Directory
from jetray.storage.local_state import get_state_directory
from jetray.taggers.user_code import UserCode, read_user_code
from jetray.version import __version__
from jetray.workflows.study.bin_edges import build_binning
from jetray.workflows.study.user_module import check_user_module

if TYPE_CHECKING:
    from jetray.density.verification.diagnosis import Diagnosis

logger = get_logger(__name__)

_LIBRARIES = ("ray", "torch", "numba", "numpy", "pyarrow", "mlflow")
_DIAGNOSIS_TIMEOUT_MINUTES = 20  # in addition to resources.wait_minutes


@dataclass(frozen=True)
class CheckResult:
    bug_report: str  # a Markdown block, with `~` for the home directory
    succeeded: bool  # whether a study can run


def check_resources(config: StudyConfig) -> CheckResult:
    """Log the resources that a study would use, their accelerated paths and their speed."""
    lines = _describe_software()
    succeeded = True
    try:
        if user_code := read_user_code(config.classifier.architecture):
            lines.append(check_user_module(config, user_code))
            logger.info(lines[-1])
        with open_ray_session(
            Directory(get_state_directory() / "check"), include_dashboard=False
        ) as is_external_cluster:
            for line in _check_nodes(config, user_code, is_external_cluster):
                logger.info(line)
                lines.append(line)
    except JetrayError as error:
        succeeded = False
        lines.append(f"Error: {error}")
        logger.error(lines[-1])
    block = "\n".join(["```text", *lines, "```"])
    return CheckResult(block.replace(f"{Path.home()}/", "~/"), succeeded)


def _describe_software() -> list[str]:
    python = f"Python {platform.python_version()}"
    return [
        f"jetray {__version__} (source {get_software_versions()['jetray']}), {python}",
        ", ".join(f"{name} {metadata.version(name)}" for name in _LIBRARIES),
        f"{platform.platform()}, {os.cpu_count()} CPUs, load average {os.getloadavg()[0]:.1f}",
    ]


def _check_nodes(
    config: StudyConfig, user_code: UserCode | None, is_external_cluster: bool
) -> Iterator[str]:
    autoscaler_nodes = list_autoscaler_nodes() if is_external_cluster else []
    nodes = NodeMonitor(config.resources, autoscaler_nodes=autoscaler_nodes)
    if autoscaler_nodes:
        yield "Ray: a cluster, with an autoscaler"
    else:
        yield "Ray: a cluster" if is_external_cluster else "Ray: local"
    labels = {node_id: f"Node {number}" for number, node_id in enumerate(nodes.live_nodes, 1)}
    for node_id, node in nodes.live_nodes.items():
        cpu_count, gpu_count = (node["Resources"].get(name, 0) for name in ("CPU", "GPU"))
        yield f"{labels[node_id]}: Ray counts CPUs: {cpu_count:g}, GPUs: {gpu_count:g}"
    nodes.select_device()
    for node_id, message in nodes.gpu_errors.items():
        yield f"{labels[node_id]}: its GPUs are unusable: {message}"
    allocation = nodes.get_allocation()
    use_gpu = allocation.use_gpu
    yield (
        f"A study will use the {'GPU' if use_gpu else 'CPU'}. Training workers: up to "
        f"{config.resources.workers or allocation.slot_count}. "
        f"Sampling actors: {allocation.actor_count}."
    )
    for diagnosed_id, diagnosis in _diagnose_nodes(config, user_code, nodes, use_gpu):
        label = labels[diagnosed_id] if diagnosed_id else "A new node"
        yield from _describe_diagnosis(label, diagnosis)


def _diagnose_nodes(
    config: StudyConfig, user_code: UserCode | None, nodes: NodeMonitor, use_gpu: bool
) -> Iterator[tuple[str | None, Diagnosis]]:
    """Run on each node that the study could use. If none is up, the autoscaler starts one."""
    excluded = nodes.list_excluded_nodes(use_gpu)
    node_ids: list[str | None] = [
        node_id
        for node_id, node in nodes.live_nodes.items()
        if count_worker_slots([node["Resources"]], use_gpu) and node_id not in excluded
    ]
    diagnose = partial(_diagnose_node, config, user_code, use_gpu, get_software_versions())
    options = {"num_cpus": 1, "num_gpus": int(use_gpu)}
    references = {node_id: submit_to_node(diagnose, node_id, **options) for node_id in node_ids}
    if not references:
        selector = nodes.get_label_selector(use_gpu)
        references[None] = submit_to_node(diagnose, None, **options, label_selector=selector)
    unit = "GPU" if use_gpu else "CPU"
    logger.info(f"Checking each node, as soon as it has a free {unit}")
    timeout_minutes = nodes.requested.wait_minutes + _DIAGNOSIS_TIMEOUT_MINUTES
    deadline = time.monotonic() + 60 * timeout_minutes

    def poll_nodes() -> None:
        nodes.poll(use_gpu)
        if time.monotonic() > deadline:
            raise JetrayError(
                f"A node was not checked in {timeout_minutes:g} minutes. `ray status` shows "
                f"whether another job holds its {unit}s."
            )

    for node_id, reference in references.items():
        yield node_id, wait_for_result(reference, poll_nodes)


def _diagnose_node(
    config: StudyConfig, user_code: UserCode | None, use_gpu: bool, driver_versions: dict[str, str]
) -> Diagnosis:
    require_same_software(driver_versions)
    if user_code:
        user_code.require_installed_packages()
    import torch

    from jetray.density.verification.diagnosis import diagnose_device

    if use_gpu:
        require_usable_gpu()
    torch.set_num_threads(1)
    density = config.density
    binning = build_binning(config.binning)
    model_config = ModelConfig(config.data.classes, binning, density.network, density.head)
    return diagnose_device(
        model_config, density.training, torch.device("cuda" if use_gpu else "cpu")
    )


def _describe_diagnosis(label: str, diagnosis: Diagnosis) -> Iterator[str]:
    yield f"{label}: {diagnosis.device_description}; trains in {diagnosis.precision}"
    for path in AcceleratedPath:
        if path in diagnosis.fallbacks:
            yield f"  {path}: FAILED, and replaced by the plain path: {diagnosis.fallbacks[path]}"
        elif path in diagnosis.passed:
            yield f"  {path}: agrees with the plain path"
        else:
            yield f"  {path}: not used on this device"
    rates = (f"{activity} {rate:,.0f}" for activity, rate in diagnosis.jets_per_second.items())
    yield f"  Jets a second, of {diagnosis.mean_constituents:.0f} constituents: {', '.join(rates)}"
