"""The files that cluster/aws.yaml uploads, and the shell commands that it runs on nodes."""

import shutil
import subprocess
import tomllib

import pytest

from jetray.config import load_study_config
from tests.cluster.aws import StubNode, get_job_variables, load_cluster_config
from tests.cluster.programs import REPOSITORY_ROOT, write_program

CONFIG = load_cluster_config()


def test_file_mounts_contain_only_files_needed_to_install():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    names = {"jetray", "jobs", "pyproject.toml", "constraints.txt", project["readme"], "LICENSE"}
    assert CONFIG["file_mounts"] == {f"~/jetray/{name}": name for name in names}
    assert all((REPOSITORY_ROOT / name).exists() for name in names)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_commands_pass_shellcheck(tmp_path):
    for key, commands in CONFIG.items():
        if key.endswith("_commands"):
            for index, command in enumerate(commands):
                write_program(tmp_path / f"{key}-{index}", command)
    # SC1090: shellcheck cannot follow `source` to a file that is created on the node.
    arguments = ["--exclude=SC1090", *tmp_path.iterdir()]
    result = subprocess.run(["shellcheck", *arguments], capture_output=True)
    assert result.returncode == 0, result.stdout


def test_head_starts_in_repository_with_servers_on_loopback(tmp_path):
    head = StubNode(tmp_path)
    head.start_head()
    assert head.read_environment("ray")["PWD"] == f"{tmp_path}/jetray"
    assert "--dashboard-host=127.0.0.1" in head.read_arguments("ray")
    assert CONFIG["auth_mode"] == "token"
    variables = get_job_variables()
    load_study_config(variables["JETRAY_CONFIG"])
    bucket_uri = variables["JETRAY_OUT"].partition("/runs/")[0]
    assert variables["JETRAY_DATA"].startswith(f"{bucket_uri}/data/")
    assert head.read_arguments("sudo")[-2:] == ["mlflow-server", f"{bucket_uri}/mlflow"]
    assert head.read_arguments("curl")[-1] == "http://127.0.0.1:5000/health"
    assert variables["MLFLOW_TRACKING_URI"] == "http://127.0.0.1:5000"


def test_head_does_not_start_ray_if_mlflow_is_unreachable(tmp_path):
    head = StubNode(tmp_path)
    write_program(head.bin_directory / "curl", "exit 7")  # curl's status for a failed connection
    with pytest.raises(subprocess.CalledProcessError):
        head.start_head()
    assert head.read_arguments("sudo")[0] == "journalctl"
    assert not (tmp_path / "ray.arguments").exists()


def test_worker_inherits_variables_and_region_from_head(tmp_path):
    StubNode(tmp_path, CONFIG | {"provider": {"region": "eu-central-2"}}).start_head()
    worker = StubNode(tmp_path / "worker")
    (synced_path,) = CONFIG["cluster_synced_files"]
    shutil.copy(synced_path.replace("~", str(tmp_path)), worker.home_directory)
    worker.run_commands(CONFIG["worker_start_ray_commands"], RAY_HEAD_IP="127.0.0.2")
    assert worker.read_arguments("ray") == ["start", "--address=127.0.0.2:6379"]
    region_variables = dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "eu-central-2")
    expected = get_job_variables() | region_variables
    assert expected.items() <= worker.read_environment("ray").items()
