import os
import signal
from functools import cache

import pytest


@pytest.fixture(autouse=True, scope="session")
def clean_environment(tmp_path_factory):
    """Keep the user's settings, cluster and home out of the tests."""
    # A shell ignores SIGINT in background jobs, and the tests' subprocesses would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("JETRAY_", "MLFLOW_"))]:
            patch.delenv(name)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("RAY_ADDRESS", "local")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch  # slow to import

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Only one Ray runs at a time: all such tests share a worker, and the session's Ray is last."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is not None)
    for item in items:
        if item.get_closest_marker("ray"):
            item.fixturenames.insert(0, "session_ray")
        item.add_marker(pytest.mark.xdist_group("ray" if is_ray_test(item) else "plain"))


def pytest_runtest_setup(item):
    if "PYTEST_XDIST_WORKER" in os.environ and not is_ray_test(item):
        lower_priority()


@cache
def lower_priority():
    """Leave the CPU to the tests that start Ray, which take longest."""
    import torch
    from threadpoolctl import threadpool_limits

    os.setpriority(os.PRIO_PROCESS, 0, 19)
    threadpool_limits(1)
    torch.set_num_threads(1)


def is_ray_test(item):
    return item.get_closest_marker("ray") or item.get_closest_marker("process")


@pytest.fixture(scope="session")
def session_ray(clean_environment):
    from jetray.runtime.cluster import connect_to_ray

    with connect_to_ray():
        yield
