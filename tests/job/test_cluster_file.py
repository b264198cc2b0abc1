"""cluster.yaml through Ray's own code, against an AWS in this process; and the KubeRay example."""

import json
import re
from fnmatch import fnmatchcase
from string import Template

import pytest
import yaml

from tests.commands import ROOT


def test_cluster_yaml_fits_rays_schema():
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    assert config["available_node_types"]["scorer"]["max_workers"] > 0
    assert any("boto3" in command for command in config["head_setup_commands"])
    with pytest.raises(ValidationError):
        validate_config(config | {"max_worker": 1})


def make_roles(iam, **known):
    """What CloudFormation makes of the template, whose resources are in the order of their use."""

    def resolved(value):
        match value:
            case {"Ref": name}:
                return known[name]
            case {"Fn::GetAtt": [name, "Arn"]}:
                return iam.get_role(RoleName=known[name])["Role"]["Arn"]
            case {"Fn::Sub": text}:
                return Template(text).substitute(known)
            case dict():
                inner = {key: resolved(item) for key, item in value.items()}
                return json.dumps(inner) if "Statement" in inner else inner
            case list():
                return [resolved(item) for item in value]
        return value

    template = yaml.safe_load((ROOT / "cluster-roles.yaml").read_text())
    for name, resource in template["Resources"].items():
        given = resolved(resource["Properties"])
        if resource["Type"] == "AWS::IAM::ManagedPolicy":
            known[name] = iam.create_policy(PolicyName=name, **given)["Policy"]["Arn"]
        elif resource["Type"] == "AWS::IAM::Role":
            attached, inline = given.pop("ManagedPolicyArns"), given.pop("Policies", ())
            known[name] = iam.create_role(**given)["Role"]["RoleName"]
            for arn in attached:
                iam.attach_role_policy(RoleName=known[name], PolicyArn=arn)
            for policy in inline:
                iam.put_role_policy(RoleName=known[name], **policy)
        else:
            (role,) = given.pop("Roles")
            iam.create_instance_profile(**given)
            iam.add_role_to_instance_profile(RoleName=role, **given)


def rights_of(iam, profile_arn):
    """The role of an instance, and whether its policies allow an action on a resource."""
    profile = iam.get_instance_profile(InstanceProfileName=profile_arn.rpartition("/")[2])
    (role,) = profile["InstanceProfile"]["Roles"]
    name = {"RoleName": role["RoleName"]}
    documents = [
        iam.get_role_policy(**name, PolicyName=policy)["PolicyDocument"]
        for policy in iam.list_role_policies(**name)["PolicyNames"]
    ]
    for attached in iam.list_attached_role_policies(**name)["AttachedPolicies"]:
        arn = {"PolicyArn": attached["PolicyArn"]}
        version = iam.get_policy(**arn)["Policy"]["DefaultVersionId"]
        documents.append(
            iam.get_policy_version(**arn, VersionId=version)["PolicyVersion"]["Document"]
        )

    def matches(text, patterns):
        return any(
            fnmatchcase(text, one)
            for one in ([patterns] if patterns == str(patterns) else patterns)
        )

    return role["Arn"], lambda action, resource: any(
        one["Effect"] == "Allow"
        and "Condition" not in one
        and matches(action, one["Action"])
        and matches(resource, one["Resource"])
        for document in documents
        for one in document["Statement"]
    )


def test_the_nodes_that_ray_starts_have_the_rights_that_they_need():
    import boto3
    from moto import mock_aws
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    with mock_aws(config={"iam": {"load_aws_managed_policies": True}}):
        aws = boto3.Session(region_name=config["provider"]["region"])
        make_roles(aws.client("iam"), Bucket="data")
        config = AWSNodeProvider.bootstrap_config(config)
        provider, nodes = AWSNodeProvider(config["provider"], config["cluster_name"]), {}
        for name, kind in config["available_node_types"].items():
            (instance,) = provider.create_node(kind["node_config"], {}, 1).values()
            instance.reload()
            nodes[name] = rights_of(aws.client("iam"), instance.iam_instance_profile["Arn"])
    (_, head_may), (worker_role, worker_may) = nodes["head"], nodes["scorer"]
    assert head_may("ec2:RunInstances", "*")
    assert head_may("iam:PassRole", worker_role)
    assert not worker_may("ec2:RunInstances", "*")
    for may in (head_may, worker_may):
        assert may("s3:ListBucket", "arn:aws:s3:::data")
        for action in ("GetObject", "PutObject", "DeleteObject"):
            assert may(f"s3:{action}", "arn:aws:s3:::data/out/part.parquet")
            assert not may(f"s3:{action}", "arn:aws:s3:::other/out/part.parquet")


def test_the_kuberay_example_gives_its_pods_a_token():
    page = (ROOT / "docs/clusters.md").read_text()
    cluster = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])["spec"][
        "rayClusterSpec"
    ]
    # KubeRay makes a token only for this mode, and refuses the mode without a version from 2.52.
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"rayproject/ray:{cluster['rayVersion']}-" in page
    assert tuple(map(int, cluster["rayVersion"].split("."))) >= (2, 52)
