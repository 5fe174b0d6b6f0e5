"""Joining a Ray cluster, or starting a local one that stays on loopback."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from jetray.console import get_logger
from jetray.errors import JetrayError, format_error
from jetray.runtime import ray_compat
from jetray.runtime.environment import (
    DISABLED_LOCAL_SERVICES,
    JOB_ENVIRONMENT,
    LOCAL_TIMEOUT_SECONDS,
    LOCAL_TIMEOUTS,
    MALLOC_ENVIRONMENT,
    build_loopback_environment,
    override_environment,
)
from jetray.runtime.errors import translate_ray_errors
from jetray.runtime.log_file import capture_output
from jetray.storage.directory import Directory

logger = get_logger(__name__)

_WORKER_ENVIRONMENT = JOB_ENVIRONMENT | MALLOC_ENVIRONMENT
_LOCAL_OBJECT_STORE_BYTES = 2**28  # tasks exchange file names, not data


@contextmanager
def open_ray_session(job_directory: Directory, include_dashboard: bool = True) -> Iterator[bool]:
    """Run `connect_to_ray` with Ray's output in the job's log, and its errors translated."""
    with (
        capture_output(job_directory) as log_path,
        connect_to_ray(include_dashboard) as is_external_cluster,
        translate_ray_errors(log_path),
    ):
        yield is_external_cluster


@contextmanager
def connect_to_ray(include_dashboard: bool = True) -> Iterator[bool]:
    """Use the Ray that this process has, else a running cluster, else a new local Ray.

    Yields whether Ray is an external cluster, which other nodes may join. Ray Train stalls without
    the dashboard, and other jobs start sooner without it.
    """
    with override_environment(JOB_ENVIRONMENT), ExitStack() as stack:
        import ray

        address = find_cluster_address()
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread:
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            try:
                if address:
                    _join_cluster(address)
                else:
                    _start_local_ray(stack, include_dashboard)
            except Exception as error:  # Ray raises a bare Exception after a timeout
                failure = f"Cannot join Ray at {address}" if address else "Ray did not start"
                raise JetrayError(f"{failure}. {format_error(error)}") from error
            if is_main_thread:  # a scheduler's SIGTERM then ends the job as cleanly as Ctrl-C
                signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield bool(address)


def find_cluster_address() -> str | None:
    """Return RAY_ADDRESS, or else the address of a live `ray start` on this machine."""
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else address
    if address := ray_compat.find_started_cluster_address():
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        except OSError:  # a stale address of a stopped cluster
            return None
    return address


def _join_cluster(address: str) -> None:
    import ray

    logger.info(f"Joining the Ray cluster at {address}")
    ray.init(address, runtime_env={"env_vars": _WORKER_ENVIRONMENT})


def _start_local_ray(stack: ExitStack, include_dashboard: bool) -> None:
    """Start Ray. The daemons' variables, except HOME, stay set until `stack` closes."""
    import ray

    logger.info("Starting Ray on this machine")
    worker_environment = _WORKER_ENVIRONMENT | LOCAL_TIMEOUTS | {"HOME": str(Path.home())}
    daemon_environment = DISABLED_LOCAL_SERVICES | LOCAL_TIMEOUTS | build_loopback_environment()
    daemon_home = daemon_environment.pop("HOME")
    stack.enter_context(override_environment(daemon_environment))
    ray_compat.bind_to_loopback()
    with (
        override_environment({"HOME": daemon_home}),
        ray_compat.extend_startup_timeouts(LOCAL_TIMEOUT_SECONDS) as init_options,
    ):
        ray.init(
            "local",
            include_dashboard=include_dashboard,
            object_store_memory=_LOCAL_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": worker_environment},
            **init_options,
        )
