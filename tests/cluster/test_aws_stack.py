"""infra/aws.yaml on moto, and Ray's AWS provider with cluster/aws.yaml against that stack.

moto neither enforces roles nor applies most of a bucket's properties, so these tests evaluate the
policies themselves, and read those properties from the template.
"""

import copy
import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import pytest
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters

from tests.cluster.aws import get_job_variables, load_cluster_config
from tests.cluster.programs import REPOSITORY_ROOT

pytestmark = pytest.mark.filterwarnings("ignore:Tried to parse AWS..S3..BucketPolicy")

TEMPLATE_PATH = REPOSITORY_ROOT / "infra/aws.yaml"
ACCOUNT_ID = "123456789012"
REGION = "us-east-1"
SSH_RANGE = "192.0.2.0/24"
EC2_ARN_PREFIX = f"arn:aws:ec2:{REGION}:{ACCOUNT_ID}"


class FailedBootstrap(NamedTuple):
    error: ClientError
    resources_before: dict[str, list]
    resources_after: dict[str, list]


class InstanceRole:
    """The IAM role in a node's instance profile."""

    def __init__(self, node_config):
        from moto.iam.models import iam_backends

        iam = iam_backends[ACCOUNT_ID]["global"]  # moto's API cannot return a stack's policies
        profile_arn = node_config["IamInstanceProfile"]["Arn"]
        (profile,) = (item for item in iam.get_instance_profiles() if item.arn == profile_arn)
        (role,) = profile.roles
        policies = [
            *(json.loads(policy.versions[0].document) for policy in role.managed_policies.values()),
            *role.policies.values(),
        ]
        self.arn = role.arn
        self._statements = [statement for policy in policies for statement in policy["Statement"]]
        assert {statement["Effect"] for statement in self._statements} == {"Allow"}

    def is_allowed(self, action, resource, context=None):
        context = context or {}
        return any(
            is_wildcard_match(action, statement["Action"])
            and is_wildcard_match(resource, statement["Resource"])
            and all(
                is_wildcard_match(context.get(key, ""), patterns)
                for condition in statement.get("Condition", {}).values()
                for key, patterns in condition.items()
            )
            for statement in self._statements
        )


class KeyRecordingDict(dict):
    """A dictionary that records the keys that have been looked up."""

    def __init__(self, items):
        super().__init__(items)
        self.accessed_keys = set()

    def __getitem__(self, key):
        self.accessed_keys.add(key)
        return super().__getitem__(key)

    def get(self, key, default=None):
        self.accessed_keys.add(key)
        return super().get(key, default)


def is_wildcard_match(value, patterns):
    """Return whether `value` matches `patterns`, which is one IAM pattern or a list of them."""
    if isinstance(patterns, str):
        patterns = [patterns]
    return any(fnmatchcase(value, pattern) for pattern in patterns)


def list_security_resources(aws_session):
    iam = aws_session.client("iam")
    profiles = iam.list_instance_profiles()["InstanceProfiles"]
    return {
        "roles": [role["Arn"] for role in iam.list_roles()["Roles"]],
        "profiles": [profile["Arn"] for profile in profiles],
        "groups": aws_session.client("ec2").describe_security_groups()["SecurityGroups"],
    }


def bootstrap_cluster_config():
    """Run the steps of `ray up` that precede the launch of the head, and return the config."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(load_cluster_config())
    config = AWSNodeProvider.fillout_available_node_types_resources(config)
    validate_config(config)
    return AWSNodeProvider.bootstrap_config(config)


@pytest.fixture(scope="module")
def template():
    from cfnlint.decode import cfn_yaml

    return json.loads(json.dumps(cfn_yaml.load(TEMPLATE_PATH)))


@pytest.fixture(scope="module")
def bucket_name():
    return get_job_variables()["JETRAY_OUT"].split("/")[2]


@pytest.fixture(scope="module")
def bootstrap_without_stack(aws_session):
    resources_before = list_security_resources(aws_session)
    with pytest.raises(ClientError) as error_info:
        bootstrap_cluster_config()
    return FailedBootstrap(error_info.value, resources_before, list_security_resources(aws_session))


@pytest.fixture(scope="module")
def image_id(aws_session, template):
    """An image that is registered under the template's SSM parameter."""
    from moto.ssm.models import ssm_backends

    image_id = aws_session.client("ec2").describe_images()["Images"][0]["ImageId"]
    aws_session.client("ssm").put_parameter(Name="/image", Value=image_id, Type="String")
    parameters = ssm_backends[ACCOUNT_ID][REGION]._parameters  # the API cannot write below /aws
    parameters[template["Parameters"]["Image"]["Default"]] = parameters["/image"]
    return image_id


@pytest.fixture(scope="module")
def stack(aws_session, bootstrap_without_stack, image_id, bucket_name):
    """The deployed template. `bootstrap_without_stack` must run before it exists."""
    cloudformation = aws_session.client("cloudformation")
    cloudformation.create_stack(
        StackName="jetray",
        TemplateBody=TEMPLATE_PATH.read_text(),
        Capabilities=["CAPABILITY_IAM"],
        Parameters=[
            {"ParameterKey": "BucketName", "ParameterValue": bucket_name},
            {"ParameterKey": "SshRange", "ParameterValue": SSH_RANGE},
        ],
    )
    assert cloudformation.describe_stacks()["Stacks"][0]["StackStatus"] == "CREATE_COMPLETE"


@pytest.fixture(scope="module")
def cluster_config(aws_session, stack):
    """cluster/aws.yaml after Ray's bootstrap, which must create no role, profile, group or rule."""
    resources_before = list_security_resources(aws_session)
    config = bootstrap_cluster_config()
    assert list_security_resources(aws_session) == resources_before
    return config


@pytest.fixture(scope="module")
def node_configs(cluster_config):
    node_types = cluster_config["available_node_types"]
    return {name: node_type["node_config"] for name, node_type in node_types.items()}


def test_template_passes_cfn_lint():
    linter_path = Path(sys.executable).with_name("cfn-lint")
    command = [linter_path, "--include-checks", "I", "--", TEMPLATE_PATH]
    result = subprocess.run(command, capture_output=True)
    assert result.returncode == 0, result.stdout


def test_bootstrap_without_stack_fails_and_creates_no_resources(bootstrap_without_stack):
    assert "InvalidLaunchTemplateName" in str(bootstrap_without_stack.error)
    assert bootstrap_without_stack.resources_after == bootstrap_without_stack.resources_before


def test_bucket_is_private_encrypted_and_retained(aws_session, stack, template, bucket_name):
    encryption = aws_session.client("s3").get_bucket_encryption(Bucket=bucket_name)
    (encryption_rule,) = encryption["ServerSideEncryptionConfiguration"]["Rules"]
    assert encryption_rule["ApplyServerSideEncryptionByDefault"]["SSEAlgorithm"] == "AES256"

    bucket = template["Resources"]["Bucket"]
    assert list(bucket["Properties"]["PublicAccessBlockConfiguration"].values()) == [True] * 4
    (lifecycle_rule,) = bucket["Properties"]["LifecycleConfiguration"]["Rules"]
    assert lifecycle_rule.keys() == {"Id", "Status", "AbortIncompleteMultipartUpload"}

    policy = template["Resources"]["TlsOnly"]
    (statement,) = policy["Properties"]["PolicyDocument"]["Statement"]
    assert (statement["Effect"], statement["Action"]) == ("Deny", "s3:*")
    assert statement["Condition"] == {"Bool": {"aws:SecureTransport": "false"}}
    assert {bucket["DeletionPolicy"], policy["DeletionPolicy"]} == {"RetainExceptOnCreate"}


def test_security_group_allows_only_ssh_range_and_other_nodes(aws_session, node_configs):
    (group_id,) = {item for config in node_configs.values() for item in config["SecurityGroupIds"]}
    actual = set()
    for rule in aws_session.resource("ec2").SecurityGroup(group_id).ip_permissions:
        sources = [ip_range["CidrIp"] for ip_range in rule["IpRanges"]]
        sources += [pair["GroupId"] for pair in rule["UserIdGroupPairs"]]
        for source in sources:
            actual.add((rule["IpProtocol"], rule.get("FromPort"), rule.get("ToPort"), source))
    assert actual == {("tcp", 22, 22, SSH_RANGE), ("-1", None, None, group_id)}


def test_ssh_range_is_required_and_rejects_wide_ranges(template):
    parameter = template["Parameters"]["SshRange"]
    assert "Default" not in parameter
    for ssh_range in ("0.0.0.0/0", "128.0.0.0/1", "192.0.2.7"):
        assert not re.fullmatch(parameter["AllowedPattern"], ssh_range)
    for ssh_range in ("192.0.2.7/32", "198.18.0.0/15"):
        assert re.fullmatch(parameter["AllowedPattern"], ssh_range)


@pytest.mark.parametrize(
    ("node_type", "expected_data_operations", "expected_mlflow_operations"),
    [
        ("head", ["Get", "Put"], ["Get", "Put", "Delete"]),
        ("cpu", ["Get"], []),
        ("gpu", ["Get"], []),
    ],
    ids=["head", "cpu", "gpu"],
)
def test_role_limits_s3_operations_by_prefix(
    node_configs, bucket_name, node_type, expected_data_operations, expected_mlflow_operations
):
    role = InstanceRole(node_configs[node_type])
    all_operations = ["Get", "Put", "Delete"]

    def list_allowed_operations(directory_uri):
        object_arn = directory_uri.replace("s3://", "arn:aws:s3:::") + "/file"
        return [name for name in all_operations if role.is_allowed(f"s3:{name}Object", object_arn)]

    assert role.is_allowed("s3:ListBucket", f"arn:aws:s3:::{bucket_name}")
    assert list_allowed_operations(get_job_variables()["JETRAY_OUT"]) == all_operations
    assert list_allowed_operations(get_job_variables()["JETRAY_DATA"]) == expected_data_operations
    assert list_allowed_operations(f"s3://{bucket_name}/mlflow") == expected_mlflow_operations
    assert list_allowed_operations("s3://other-bucket/runs") == []


def test_roles_allow_only_head_to_manage_instances_of_its_cluster(node_configs):
    head_role = InstanceRole(node_configs["head"])
    worker_role = InstanceRole(node_configs["gpu"])
    cluster_name = load_cluster_config()["cluster_name"]
    instance_arn = f"{EC2_ARN_PREFIX}:instance/i-1"
    for action, tag in [
        ("ec2:RunInstances", "aws:RequestTag/ray-cluster-name"),
        ("ec2:CreateTags", "aws:ResourceTag/ray-cluster-name"),
        ("ec2:TerminateInstances", "aws:ResourceTag/ray-cluster-name"),
    ]:
        assert head_role.is_allowed(action, instance_arn, {tag: cluster_name})
        assert not head_role.is_allowed(action, instance_arn, {tag: "other-cluster"})
        assert not worker_role.is_allowed(action, instance_arn, {tag: cluster_name})

    group_id = node_configs["gpu"]["SecurityGroupIds"][0]
    assert head_role.is_allowed("ec2:RunInstances", f"{EC2_ARN_PREFIX}:security-group/{group_id}")
    assert not head_role.is_allowed("ec2:RunInstances", f"{EC2_ARN_PREFIX}:security-group/sg-other")

    context = {"iam:PassedToService": "ec2.amazonaws.com"}
    assert head_role.is_allowed("iam:PassRole", worker_role.arn, context)
    assert not head_role.is_allowed("iam:PassRole", head_role.arn, context)


def test_autoscaler_derives_resources_and_limits_of_each_node_type(cluster_config):
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

    head_config = copy.deepcopy(cluster_config)
    del head_config["head_node"]
    node_types = AutoscalingConfig(head_config, skip_content_hash=True).get_node_type_configs()
    actual = {
        name: (
            node_type.resources["CPU"],
            node_type.resources.get("GPU", 0),
            node_type.min_worker_nodes,
            node_type.max_worker_nodes,
        )
        for name, node_type in node_types.items()
    }
    assert actual == {"head": (0, 0, 0, 1), "cpu": (16, 0, 0, 2), "gpu": (8, 1, 0, 8)}


def test_provider_reads_every_configured_key(aws_session):
    """Ray's schema allows any key under `provider`, so it does not detect a misspelt one."""
    from ray.autoscaler._private.providers import _get_node_provider

    config = load_cluster_config()
    provider_config = KeyRecordingDict(config["provider"])
    _get_node_provider(provider_config, config["cluster_name"], use_cache=False)
    assert provider_config.keys() - provider_config.accessed_keys == set()


@pytest.mark.parametrize("node_type", ["head", "cpu", "gpu"])
def test_provider_launches_tags_and_terminates_node(
    aws_session, image_id, cluster_config, node_configs, node_type
):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    provider = AWSNodeProvider(cluster_config["provider"], cluster_config["cluster_name"])
    params_by_operation = {}

    def record_call(params, model, **_):
        validate_parameters(params, model.input_shape)
        params_by_operation[model.name] = params

    for resource in (provider.ec2, provider.ec2_fail_fast):
        resource.meta.client.meta.events.register("before-parameter-build", record_call)
    (node_id,) = provider.create_node(node_configs[node_type], {"ray-user-node-type": node_type}, 1)
    assert provider.non_terminated_nodes({}) == [node_id]
    provider.set_node_tags(node_id, {"ray-node-status": "up-to-date"})
    provider.terminate_nodes([node_id])

    assert aws_session.resource("ec2").Instance(node_id).state["Name"] == "terminated"
    allowed_operations = {"RunInstances", "DescribeInstances", "CreateTags", "TerminateInstances"}
    assert params_by_operation.keys() == allowed_operations  # all that the head's role allows
    launch_params = params_by_operation["RunInstances"]
    assert launch_params["ImageId"] == image_id
    assert launch_params["MetadataOptions"]["HttpTokens"] == "required"
    assert [disk["Ebs"]["Encrypted"] for disk in launch_params["BlockDeviceMappings"]] == [True]
    expected_market_options = {"MarketType": "spot"} if node_type == "gpu" else None
    assert launch_params.get("InstanceMarketOptions") == expected_market_options
