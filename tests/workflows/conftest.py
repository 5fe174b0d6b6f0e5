import os
import shutil
from pathlib import Path

import pytest

from jetray.workflows.study.training import driver
from tests.sources import write_data_set
from tests.workflows.runs import make_instrumented_train_loop, run_tiny_study


@pytest.fixture(scope="session")
def source_directory(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("source <b>&"))


@pytest.fixture(scope="session")
def batch_log_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("batches")


@pytest.fixture(scope="session")
def study_directory(session_ray, source_directory, batch_log_directory, tmp_path_factory):
    """The run directory of the finished tiny study. Tests that write use `study_copy`."""
    if os.cpu_count() < 2:
        pytest.skip("needs two cores")
    directory = tmp_path_factory.mktemp("runs") / "it's 100% a run?"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "run_train_loop", make_instrumented_train_loop(batch_log_directory))
        run_tiny_study(source_directory, directory)
    return directory


@pytest.fixture
def study_copy(study_directory, tmp_path):
    return Path(shutil.copytree(study_directory, tmp_path / "moved"))
