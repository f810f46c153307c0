"""Where an EKS cluster's API is, and the token that it takes."""

import base64
import time
from collections.abc import Callable
from typing import NamedTuple

import boto3
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import client
from inferfleet.model.api.settings import Cluster
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.regions import partition_of

# EKS takes a token for 15 minutes. A cluster's CA can be rotated, so its address is not kept longer either.
FRESH_SECONDS = 600


class Access(NamedTuple):
    url: str
    ca_pem: str
    token: str


def token(session: boto3.Session, region: str, cluster_name: str) -> str:
    url = f"https://sts.{region}.{partition_of(region).domain}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = AWSRequest(method="GET", url=url, headers={"x-k8s-aws-id": cluster_name})
    SigV4QueryAuth(session.get_credentials().get_frozen_credentials(), "sts", region, expires=60).add_auth(request)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(request.url.encode()).decode().rstrip("=")


class Eks:
    def __init__(
        self, session: boto3.Session, region: str, cluster: Cluster, clock: Callable[[], float] = time.time
    ) -> None:
        self._session, self._region, self._cluster, self._clock = session, region, cluster, clock
        self._eks = None if cluster.endpoint else client(session, "eks", region)
        self._cached: tuple[float, Access] | None = None

    def access(self) -> Access:
        cached = self._cached
        if cached is None or self._clock() - cached[0] > FRESH_SECONDS:
            url, ca = self._address()
            fresh = Access(url, base64.b64decode(ca).decode(), token(self._session, self._region, self._cluster.name))
            self._cached = cached = (self._clock(), fresh)
        return cached[1]

    def forget(self) -> None:
        self._cached = None

    def _address(self) -> tuple[str, str]:
        if self._eks is None:
            return self._cluster.endpoint or "", self._cluster.certificate_authority or ""
        try:
            described = self._eks.describe_cluster(name=self._cluster.name)["cluster"]
            return described["endpoint"], described["certificateAuthority"]["data"]
        except (BotoCoreError, ClientError, KeyError) as error:
            raise FailureError(Code.CLUSTER_UNREACHABLE, f"cannot describe {self._cluster.name}: {error}") from error
