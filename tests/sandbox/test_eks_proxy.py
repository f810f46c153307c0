import base64
import json
import ssl
from collections.abc import Iterator
from pathlib import Path

import pytest
import urllib3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import Resources
from inferfleet_sandbox import control
from inferfleet_sandbox.aws.deployment import Clients
from tests.sandbox.rig import NAMESPACE, Cluster, eventually

PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


class Proxy:
    """A cluster's API as a Lambda reaches it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = Settings.model_validate_json((cluster.directory / "settings.json").read_text())
        self.target = self.settings.clusters[cluster.region]
        tls = ssl.create_default_context(cadata=base64.b64decode(self.target.certificate_authority).decode())
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        self.http = urllib3.PoolManager(ssl_context=tls, retries=False, timeout=10)
        self.survey = self.token("survey")

    def token(self, handler: str, name: str | None = None, secret: str | None = None) -> str:
        region, resources = self.cluster.region, Resources(self.settings)
        role = resources.arn("iam", f"role/{resources.cluster_role(region, handler)}")
        sts = Clients(self.cluster.description["env"])("sts", region)
        keys = sts.assume_role(RoleArn=role, RoleSessionName="test")["Credentials"]
        credentials = Credentials(keys["AccessKeyId"], secret or keys["SecretAccessKey"], keys["SessionToken"])
        url = f"https://sts.{region}.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15"
        request = AWSRequest("GET", url, headers={"x-k8s-aws-id": name or self.target.name})
        SigV4QueryAuth(credentials, "sts", region, expires=60).add_auth(request)
        return "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")

    def get(self, path: str, token: str | None = None, **options: object) -> urllib3.BaseHTTPResponse:
        headers = {"Authorization": f"Bearer {token or self.survey}"}
        return self.http.request("GET", self.target.endpoint + path, headers=headers, **options)

    def watch(self) -> urllib3.BaseHTTPResponse:
        version = self.get(PODS).json()["metadata"]["resourceVersion"]
        return self.get(f"{PODS}?watch=1&resourceVersion={version}", preload_content=False)

    def fault(self, state: str) -> None:
        control.fault(self.cluster.directory, self.cluster.region, state)


@pytest.fixture
def proxy(cluster: Cluster) -> Iterator[Proxy]:
    proxy = Proxy(cluster)
    yield proxy
    proxy.fault("up")


def test_each_role_gets_its_own_access_and_no_more(proxy: Proxy) -> None:
    assert proxy.get(PODS).status == 200
    assert [
        proxy.get(f"/api/v1/namespaces/{NAMESPACE}/events", proxy.token(role)).status
        for role in ("survey", "reconcile")
    ] == [200, 403]
    assert proxy.get(f"/api/v1/namespaces/{NAMESPACE}/secrets").status == 403


def test_a_forged_token_is_rejected(proxy: Proxy) -> None:
    forged = [proxy.token("survey", secret="guessed"), proxy.token("survey", name="another"), "k8s-aws-v1.!", "plain"]
    assert [proxy.get(PODS, token).status for token in forged] == [401] * 4


def test_the_audit_log_has_one_line_for_each_of_our_requests(proxy: Proxy) -> None:
    log = Path(proxy.cluster.files["audit_log"])
    before = len(log.read_text().splitlines())

    def verbs() -> list[str]:
        return sorted(json.loads(line)["verb"] for line in log.read_text().splitlines()[before:])

    proxy.watch().close()
    proxy.cluster.get("pods")
    proxy.get(f"{PODS}/absent:8000/proxy/metrics")
    eventually(lambda: "get" in verbs())
    assert verbs() == ["get", "list", "watch"]


def test_down_cuts_requests_and_open_watches_but_not_the_admin(proxy: Proxy) -> None:
    watch = proxy.watch()
    proxy.fault("down")
    with pytest.raises(ProtocolError):
        watch.read()
    with pytest.raises(HTTPError):
        proxy.get(PODS)
    assert proxy.cluster.kubectl("get", "--raw", "/readyz") == "ok"
    proxy.fault("up")
    assert proxy.get(PODS).status == 200


def test_throttle_refuses_most_requests(proxy: Proxy) -> None:
    proxy.fault("throttle")
    answers = [proxy.get(PODS) for _ in range(8)]
    outcomes = sorted((answer.status, answer.headers.get("Retry-After", "")) for answer in answers)
    assert outcomes == [(200, "")] * 2 + [(429, "1")] * 6


def test_hang_silences_open_connections_and_new_ones(proxy: Proxy) -> None:
    assert proxy.get(PODS).status == 200
    proxy.fault("hang")
    for _ in range(2):
        with pytest.raises(ReadTimeoutError):
            proxy.get(PODS, timeout=0.3)
    proxy.fault("up")
    assert proxy.get(PODS).status == 200
