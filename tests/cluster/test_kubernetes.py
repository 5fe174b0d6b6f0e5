"""The manifests and the Dockerfile agree with each other, and with Ray's KubeRay autoscaler."""

import re

import yaml

from tests.cluster.programs import REPOSITORY_ROOT


def read_repository_file(path):
    return (REPOSITORY_ROOT / path).read_text()


JOB_SPEC = yaml.safe_load(read_repository_file("cluster/rayjob.yaml"))["spec"]
VOLUME_CLAIM, SHELL_POD = yaml.safe_load_all(read_repository_file("cluster/volume.yaml"))
CLUSTER_SPEC = JOB_SPEC["rayClusterSpec"]
HEAD_POD_SPEC = CLUSTER_SPEC["headGroupSpec"]["template"]["spec"]
WORKER_POD_SPECS = [group["template"]["spec"] for group in CLUSTER_SPEC["workerGroupSpecs"]]
POD_SPECS = [HEAD_POD_SPEC, *WORKER_POD_SPECS, SHELL_POD["spec"]]
DOCKERFILE = read_repository_file("cluster/Dockerfile")


def test_autoscaler_derives_resources_and_limits_of_each_group():
    from ray.autoscaler._private.kuberay import autoscaling_config

    resource = {"metadata": {"name": "jetray", "namespace": "physics"}, "spec": CLUSTER_SPEC}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(resource)
    actual = [
        (
            node_type["resources"]["CPU"],
            node_type["resources"].get("GPU", 0),
            node_type["min_workers"],
            node_type["max_workers"],
        )
        for node_type in config["available_node_types"].values()
    ]
    assert actual == [(0, 0, 0, 0), (8, 0, 0, 4), (4, 1, 0, 8)]
    assert CLUSTER_SPEC["enableInTreeAutoscaling"]
    assert CLUSTER_SPEC["autoscalerOptions"]["version"] == "v2"


def test_cluster_uses_token_authentication_and_pinned_ray():
    assert CLUSTER_SPEC["authOptions"] == {"mode": "token"}
    assert f"ray=={CLUSTER_SPEC['rayVersion']}" in read_repository_file("constraints.txt").split()


def test_pods_use_same_image_and_user():
    assert len({container["image"] for pod in POD_SPECS for container in pod["containers"]}) == 1
    (user_id,) = {pod["securityContext"]["runAsUser"] for pod in POD_SPECS}
    assert f"--uid {user_id} " in DOCKERFILE


def test_pods_mount_data_and_run_directory():
    variables = {entry["name"]: entry["value"] for entry in HEAD_POD_SPEC["containers"][0]["env"]}
    assert VOLUME_CLAIM["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in POD_SPECS:
        (volume,) = pod["volumes"]
        (mount,) = pod["containers"][0]["volumeMounts"]
        assert volume["persistentVolumeClaim"]["claimName"] == VOLUME_CLAIM["metadata"]["name"]
        assert mount["name"] == volume["name"]
        for name in ("JETRAY_DATA", "JETRAY_OUT"):
            assert variables[name].startswith(f"{mount['mountPath']}/")


def test_dockerfile_copies_build_context_including_entrypoint():
    copy_sources = re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)
    copied_paths = {path for sources in copy_sources for path in sources.split()}
    context_paths = re.findall(r"^!(.+)", read_repository_file(".dockerignore"), re.MULTILINE)
    assert copied_paths == set(context_paths)
    assert all((REPOSITORY_ROOT / path).exists() for path in copied_paths)
    script_path = JOB_SPEC["entrypoint"].split()[1]
    assert (REPOSITORY_ROOT / script_path).exists()
    assert script_path.partition("/")[0] in copied_paths
    assert f"FROM python:{read_repository_file('.python-version').strip()}-" in DOCKERFILE
