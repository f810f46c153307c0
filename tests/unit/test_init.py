import json
import shlex
import sys
from types import SimpleNamespace

import boto3
import botocore.handlers
import moto
import pytest
from click.testing import CliRunner
from moto.eks.models import eks_backends

from inferfleet.client import InferfleetError
from inferfleet.client.account import draft_settings
from inferfleet_cli import settings_file
from inferfleet_cli.main import cli
from tests.unit.installation import AP, EU, US

ACCOUNT = "123456789012"
PUBLIC = {"endpointPublicAccess": True, "publicAccessCidrs": ["0.0.0.0/0"]}


@pytest.fixture
def account(monkeypatch):
    """moto, with the calls that it lacks or cannot refuse."""
    account = SimpleNamespace(identities=[], shut=set())

    def answer(model, context, **_):
        if context["client_region"] in account.shut:
            return SimpleNamespace(status_code=403), {"Error": {"Code": "AccessDeniedException", "Message": "SCP"}}
        if model.name == "ListPodIdentityAssociations":
            return SimpleNamespace(status_code=200), {"associations": account.identities}
        return None

    with moto.mock_aws():
        handlers = [*botocore.handlers.BUILTIN_HANDLERS, ("before-call.eks", answer)]
        monkeypatch.setattr(botocore.handlers, "BUILTIN_HANDLERS", handlers)
        yield account


def cluster(region, name, network=PUBLIC, mode="API", tags=None, **attributes):
    boto3.client("eks", region).create_cluster(
        name=name, roleArn=f"arn:aws:iam::{ACCOUNT}:role/eks", resourcesVpcConfig={}, tags=tags or {"a": "b"}
    )
    made = eks_backends[ACCOUNT][region].clusters[name]
    vars(made).update(resources_vpc_config=network, access_config={"authenticationMode": mode}, **attributes)


def test_every_enabled_region_is_searched_and_what_launches_nodes_is_told(account):
    cluster(US, "auto", compute_config={"enabled": True})
    cluster(EU, "tagged", tags={"karpenter.sh/discovery": "tagged"})
    cluster(AP, "plain", mode="CONFIG_MAP")
    cluster("us-west-2", "going", status="DELETING")
    account.shut.add("sa-east-1")
    draft = draft_settings()
    assert (draft.settings["account"], draft.settings["home_region"]) == (ACCOUNT, US)
    assert draft.settings["clusters"] == {
        US: {"name": "auto", "nodes": "auto-mode"},
        EU: {"name": "tagged", "nodes": "karpenter"},
        AP: {"name": "plain", "nodes": "managed", "access_entry": False},
    }
    notes = "\n".join(draft.notes)
    assert all(words in notes for words in ("sa-east-1: not searched", "going is left out", "API_AND_CONFIG_MAP"))
    account.identities.append({"serviceAccount": "karpenter"})
    assert draft_settings(regions=[AP]).settings["clusters"][AP]["nodes"] == "karpenter"
    with pytest.raises(InferfleetError, match="cannot look for clusters in sa-east-1"):
        draft_settings(regions=[US, "sa-east-1"])


def test_a_private_api_gets_the_subnets_that_have_nat(account):
    ec2 = boto3.client("ec2", US)
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnets = [ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24")["Subnet"]["SubnetId"] for n in range(3)]
    ways = [
        {"GatewayId": ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]},
        {"NatGatewayId": ec2.create_nat_gateway(SubnetId=subnets[0])["NatGateway"]["NatGatewayId"]},
    ]
    for subnet, way in zip(subnets, ways, strict=False):
        table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **way)
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
    network = {"vpcId": vpc, "subnetIds": subnets, "clusterSecurityGroupId": "sg-0abc"}
    cluster(US, "private", network | {"endpointPublicAccess": False, "endpointPrivateAccess": True})
    cluster(US, "listed", network | PUBLIC | {"publicAccessCidrs": ["192.0.2.0/24"], "subnetIds": subnets[2:]})

    private, listed = (draft_settings(regions=[US], clusters=[name]) for name in ("private", f"{US}=listed"))
    assert private.settings["clusters"][US]["vpc"] == {"subnet_ids": subnets[1:2], "security_group_id": "sg-0abc"}
    assert "NAT" not in "".join(private.notes)
    assert listed.settings["clusters"][US]["vpc"]["subnet_ids"] == subnets[2:]
    assert all(words in "".join(listed.notes) for words in ("none of its subnets has a NAT", "publicAccessCidrs"))


def test_several_clusters_in_a_region_need_a_choice(account):
    cluster(US, "a")
    cluster(US, "b")
    assert draft_settings(regions=[US], choose=lambda _, names: names[-1:]).settings["clusters"][US]["name"] == "b"
    for wrong, says in [
        ({}, f"{US} has a, b; name each to use with --cluster"),
        ({"clusters": ["c"]}, f"no active cluster c; there are {US}=a"),
        ({"regions": [EU]}, f"no active EKS cluster in {EU}"),
        ({"regions": ["mars"]}, "mars must be an AWS region"),
        ({"clusters": ["a"], "installation": "No Good"}, "installation: must be"),
    ]:
        with pytest.raises(InferfleetError, match=says):
            draft_settings(**{"regions": [US]} | wrong)


def test_two_clusters_of_a_region_get_ids(account):
    for name in ("Inference_Green", "inference-blue"):
        cluster(US, name)
    clusters = draft_settings(regions=[US], clusters=["inference-blue", "Inference_Green"]).settings["clusters"]
    assert {id: (one["name"], one.get("region")) for id, one in clusters.items()} == {
        US: ("inference-blue", None),
        f"{US}-green": ("Inference_Green", US),
    }


def test_files_are_overwritten_only_on_request(account, tmp_path):
    cluster(US, "a")
    init = ["init", "--dir", str(tmp_path), "--regions", US, "--gateway", "edge/models", "-o", "json"]
    (tmp_path / "app.py").write_text("mine")
    assert "app.py would be overwritten" in str(CliRunner().invoke(cli, init).exception)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("app.py", "mine")]

    assert len(json.loads(CliRunner().invoke(cli, [*init, "--force"]).stdout)["files"]) == 2
    assert settings_file.read(tmp_path / "cdk.json").clusters[US].gateways[0].key == "edge/models"
    assert shlex.split(json.loads((tmp_path / "cdk.json").read_text())["app"]) == [sys.executable, "app.py"]
