import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import jetray
from jetray.report.explore import page
from jetray.tracking.logger import MlflowLogger
from tests.report.browser import UNSAFE_LABELS
from tests.workflows.explore.helpers import (
    ANOMALOUS_INDEX,
    EMPTY_INDEX,
    JET_COUNT,
    OUTSIDE_RADIUS_INDEX,
    OVERRIDES,
    ZERO_WEIGHT_INDEX,
    make_jets,
    write_jets,
)
from tests.workflows.in_process import run_stages_in_process


@pytest.fixture(scope="session")
def source_path(tmp_path_factory):
    """Jets with 190 labels. Every fourth jet is wide, and those have 75% of the weight."""
    is_wide = np.arange(JET_COUNT) % 4 == 0
    jets = make_jets(JET_COUNT)
    jets[::4] = make_jets(JET_COUNT // 4, width=0.16, seed=1)
    jets[EMPTY_INDEX] = []
    jets[OUTSIDE_RADIUS_INDEX] = [[50, 0.7, 0], [50, -0.7, 0]]
    jets[ANOMALOUS_INDEX] = [[50, 0.49, 0], [50, -0.49, 0]]
    weights = np.where(is_wide, 9.0, 1) * np.random.default_rng(0).uniform(0.5, 1.5, JET_COUNT)
    weights[ZERO_WEIGHT_INDEX] = 0
    labels = [
        UNSAFE_LABELS[index // 4 % 3] if is_wide[index] else f"class {index // 2 % 187}"
        for index in range(JET_COUNT)
    ]
    path = tmp_path_factory.mktemp("explore") / "_<b>$^$ & co.parquet"
    return write_jets(path, jets, label=labels, weight=weights)


@pytest.fixture(scope="session")
def exploration_directory(session_ray, source_path):
    """The only exploration in these tests that runs on Ray actors."""
    output_directory = source_path.parent / "it's out"
    jetray.explore(source_path, output_directory, changes=OVERRIDES)
    return output_directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def in_process(monkeypatch):
    """Run tasks in this process and skip MLflow: starting actors takes longer than these jobs."""
    run_stages_in_process(monkeypatch)
    monkeypatch.setattr(MlflowLogger, "sync_all", lambda *_: None)
    with threadpool_limits(1):  # as in an actor
        yield


@pytest.fixture
def without_figures(in_process, monkeypatch):
    """Like `in_process`, and also skip rendering report.html."""
    monkeypatch.setattr(page, "render_explore_report", lambda *_: {})
