import shutil

import pytest

from jetray.storage.directory import Directory
from jetray.storage.run_index import RUN_INDEX_FILE
from tests.tracking.mlflow_store import create_client


@pytest.fixture(scope="session")
def empty_run_directory(tmp_path_factory):
    """Creating MLflow's schema takes seconds, so the tests copy this database."""
    path = tmp_path_factory.mktemp("empty")
    Directory(path).write_json(RUN_INDEX_FILE, {"stages": {}})
    create_client(path).search_experiments()
    return path


@pytest.fixture
def run_directory(empty_run_directory, tmp_path):
    return shutil.copytree(empty_run_directory, tmp_path / "it's 100% a run?")
