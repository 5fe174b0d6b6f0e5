"""The environment variables that jetray sets for Ray's daemons and workers."""

import os
import secrets
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from jetray.storage.local_state import get_state_directory

# Without these, Ray reports usage, asks a public DNS server for its address, listens on every
# interface and probes for monitoring servers.
LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "disabled",
}

HIDE_UNRESERVED_GPUS = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"

JOB_ENVIRONMENT = {
    HIDE_UNRESERVED_GPUS: "1",  # or torch's optimisers open a GPU also in a CPU worker
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or workers under `uv run` rebuild the environment
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "180",  # a new node reads torch from a cold disk
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C ends a sweep as if it were complete
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_worker_niceness": "0",  # at Ray's 15, a process of another user gets 28 times the CPU
}

# Ray's timeouts of 15 to 60 s expect an idle machine. A local Ray loses no node, and has no other
# node to try, so a slow process is waited for.
LOCAL_TIMEOUT_SECONDS = 900
LOCAL_TIMEOUTS = dict.fromkeys(
    (
        "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S",
        "RAY_gcs_server_port_wait_time_s",
        "RAY_raylet_start_wait_time_s",
        "RAY_worker_register_timeout_seconds",
    ),
    str(LOCAL_TIMEOUT_SECONDS),
) | dict.fromkeys(
    ("RAY_agent_register_timeout_ms", "RAY_health_check_timeout_ms"),
    str(1000 * LOCAL_TIMEOUT_SECONDS),
)

# A Ray on one machine has no notices of preemption to watch for, and nothing collects its metrics.
DISABLED_LOCAL_SERVICES = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_enable_metrics_collection": "0",
}

# glibc otherwise returns each large tensor to the system, and faults it in again next step.
MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def build_loopback_environment() -> dict[str, str]:
    """Return the variables under which Ray's daemons contact nothing beyond this machine."""
    # A head queries cloud metadata servers unless its home directory has a cluster config.
    home_directory = get_state_directory() / "ray-home"
    home_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    token_path = home_directory / "auth_token"
    if not token_path.exists():
        token_path.write_text(secrets.token_hex(32))
    return LOOPBACK_ENVIRONMENT | {
        "HOME": str(home_directory),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN_PATH": os.environ.get("RAY_AUTH_TOKEN_PATH", str(token_path)),
    }


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` in this process until the block ends."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)
