import base64
import datetime
import json
import subprocess
import sys
from urllib.parse import parse_qsl, urlsplit

import boto3
import pytest
from botocore.stub import Stubber

from inferfleet.adapters.aws.eks import Eks, token
from inferfleet.model.api.settings import Cluster
from inferfleet.model.failure import FailureError


def parts(bearer):
    assert bearer.startswith("k8s-aws-v1.")
    assert "=" not in bearer
    url = urlsplit(base64.urlsafe_b64decode(bearer.removeprefix("k8s-aws-v1.") + "==").decode())
    return url.scheme, url.netloc, url.path, dict(parse_qsl(url.query))


def test_the_token_is_the_aws_clis_down_to_the_signature(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a/session+token=")
    command = [sys.executable, "-m", "awscli", "eks", "get-token", "--cluster-name", "prod", "--region", "eu-west-1"]
    theirs = parts(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["status"]["token"])
    signed_at = datetime.datetime.strptime(theirs[3]["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: signed_at)
    assert parts(token(boto3.Session(), "eu-west-1", "prod")) == theirs


def test_the_address_and_token_are_renewed_before_eks_stops_taking_them():
    now = [0]
    eks = Eks(boto3.Session(), "eu-west-1", Cluster(name="prod"), lambda: now[0])
    with Stubber(eks._eks) as api:
        for ca in (b"first", b"rotated"):
            described = {"endpoint": "https://api", "certificateAuthority": {"data": base64.b64encode(ca).decode()}}
            api.add_response("describe_cluster", {"cluster": described}, {"name": "prod"})
        api.add_client_error("describe_cluster", "ResourceNotFoundException")
        first = eks.access()
        now[0] = 300
        assert eks.access() is first
        now[0] = 14 * 60
        assert (first.ca_pem, eks.access().ca_pem) == ("first", "rotated")
        eks.forget()
        with pytest.raises(FailureError, match="cannot describe prod"):
            eks.access()
