"""Where AWS differs from the sandbox: partitions, opt-in regions, a company's rules, and logs that threads share."""

import base64
import json
import sys
from types import SimpleNamespace

import boto3
import pytest
from moto import mock_aws
from pydantic import ValidationError

from inferfleet.adapters.aws import eks
from inferfleet.adapters.aws.catalogue import refresh
from inferfleet.adapters.aws.clients import assuming
from inferfleet.adapters.aws.metrics import publish
from inferfleet.model.base import problems
from inferfleet.model.regions import pricing_region, sts_region
from inferfleet.model.resources import Metric, Resources
from tests.unit.capacity.test_catalogue import NOW, due
from tests.unit.installation import US, settings

TOPIC = "arn:aws:sns:us-east-1:111122223333:pager"
ROLE = "arn:aws:iam::111122223333:role/home"
TWO_ACCOUNTS = {US: {"name": "us", "account": "444455556666"}}


@pytest.mark.parametrize("region", [US, "il-central-1", "cn-north-1", "us-gov-west-1", "eusc-de-east-1"])
def test_names_and_hosts_are_those_of_the_sdk(region):
    session = boto3.Session("dummy", "dummy", region_name=region)
    names = Resources(settings(home_region=region, clusters={region: {"name": "one"}}))
    signed = base64.urlsafe_b64decode(eks.token(session, region, "one").partition(".")[2] + "==").decode()
    assert names.partition == session.get_partition_for_region(region)
    assert names.queue_url(region).startswith(session.client("sqs").meta.endpoint_url + "/")
    assert signed.startswith(session.client("sts").meta.endpoint_url + "/")


def test_prices_that_are_not_in_dollars_stay_unknown():
    found = refresh(due("on_demand", "spot"), None, None, "cn-north-1", {}, NOW)
    assert (found.on_demand, found.spot, found.refreshes["spot"].error) == ({}, {}, None)
    regions = ("cn-north-1", "us-gov-west-1", "eusc-de-east-1", "eu-south-2", "il-central-1")
    assert list(map(pricing_region, regions)) == [None, None, None, "eu-central-1", US]


@pytest.mark.parametrize(
    ("region", "home", "asked"),
    [("eu-west-1", US, "eu-west-1"), ("eu-south-2", "eu-west-1", "eu-west-1"), ("eu-south-2", "il-central-1", US)],
)
def test_the_home_role_is_assumed_in_a_region_that_both_accounts_have(region, home, asked):
    urls = []
    with mock_aws():
        session = boto3.Session("dummy", "dummy", region_name=region)
        session.events.register("request-created.sts.AssumeRole", lambda request, **_: urls.append(request.url))
        assuming(session, ROLE, sts_region(region, home)).get_credentials().get_frozen_credentials()
    assert urls == [f"https://sts.{asked}.amazonaws.com/"]


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"clusters": {"cn-north-1": {"name": "a"}}}, "clusters.cn-north-1: cn-north-1 is in the partition aws-cn"),
        ({"home_region": "us-isob-east-1"}, "home_region: us-isob-east-1 is an isolated region"),
        ({"permissions_boundary": ROLE}, "permissions_boundary: must be a managed policy's name or ARN"),
        (
            {"permissions_boundary": "arn:aws:iam::111122223333:policy/b", "clusters": TWO_ACCOUNTS},
            "roles in 444455556666 cannot use a policy of 111122223333; give its name",
        ),
        ({"tags": {"aws:team": "a"}}, "tags: aws:team: keys that start with aws:"),
        ({"tags": {"team": "R&D"}}, "tags: team: a key has up to 128 letters"),
        ({"alarm_topics": [f"{TOPIC}.fifo"]}, "alarm_topics[0]: must be the ARN of a standard SNS topic"),
        ({"alarm_topics": [TOPIC.replace(US, "sa-east-1")]}, "alarm_topics: no stack is in sa-east-1"),
        ({"alarm_topics": [f"{TOPIC}{n}" for n in range(6)]}, "an alarm can notify 5 topics"),
    ],
)
def test_settings_that_aws_would_refuse(changes, says):
    with pytest.raises(ValidationError) as refused:
        settings(**changes)
    assert says in "\n".join(problems(refused.value))


def test_each_line_of_metrics_is_one_write_so_that_no_thread_can_split_it(monkeypatch):
    written = []
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=written.append))
    publish("test", [(Metric.REACTION, number) for number in range(250)])
    assert all(text.endswith("}\n") for text in written)
    assert [number for text in written for number in json.loads(text)[Metric.REACTION]] == list(range(250))
