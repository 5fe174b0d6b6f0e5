"""The services of cluster/aws.yaml on this machine: S3, an MLflow server and three nodes."""

import os
import re
from contextlib import closing

import pytest

from jetray.config import load_study_config, to_yaml
from tests.cluster.aws import get_job_variables
from tests.faults.cluster import Cluster
from tests.faults.mlflow_server import MlflowServer
from tests.faults.outputs import S3RunDirectory
from tests.faults.s3 import S3Server
from tests.sources import TINY_STUDY, write_data_set

# An epoch has 13 steps, so most checkpoints are in the middle of an epoch.
STUDY_OVERRIDES = [*TINY_STUDY, "density.training.validate_every=4"]


@pytest.fixture(scope="package", autouse=True)
def require_isolation():
    if not os.environ.get("ISOLATED"):
        pytest.skip("needs the Linux namespaces that tests/isolated creates")


@pytest.fixture(scope="package")
def source_directory(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="package")
def s3(source_directory):
    """A server whose bucket has the source files at JETRAY_DATA."""
    data_uri = get_job_variables()["JETRAY_DATA"]
    bucket, _, data_prefix = data_uri.removeprefix("s3://").partition("/")
    with closing(S3Server(bucket)) as server:
        for path in source_directory.glob("*/*"):
            key = f"{data_prefix}/{path.relative_to(source_directory)}"
            server.write_object(key, path.read_bytes())
        yield server


@pytest.fixture(scope="package")
def job_variables(tmp_path_factory):
    """The variables of aws.yaml, with the tiny study as JETRAY_CONFIG."""
    config_path = tmp_path_factory.mktemp("config") / "tiny.yaml"
    config_path.write_text(to_yaml(load_study_config("demo", STUDY_OVERRIDES)))
    assert "JETRAY_CONFIG" in get_job_variables()
    return get_job_variables() | {"JETRAY_CONFIG": str(config_path)}


@pytest.fixture(scope="package")
def mlflow_server(s3, job_variables, tmp_path_factory):
    with closing(MlflowServer(s3, job_variables, tmp_path_factory.mktemp("mlflow"))) as server:
        server.start_process()
        yield server


@pytest.fixture(scope="module")
def module_cluster(s3, job_variables, mlflow_server):
    """A running head. `restore_workers` adds the workers."""
    with closing(Cluster(s3, job_variables)) as cluster:
        cluster.start_head()
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    """The module's cluster, with two workers."""
    module_cluster.restore_workers()
    return module_cluster


@pytest.fixture
def run_directory(s3, request):
    """A new run directory, named after the test."""
    name = re.sub(r"\W", "_", request.node.name)
    return S3RunDirectory(s3, f"s3://{s3.bucket}/runs/{name}")
