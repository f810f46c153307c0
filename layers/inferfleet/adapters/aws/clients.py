"""AWS clients, with timeouts that suit a function that others wait on."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.credentials import AssumeRoleCredentialFetcher, CredentialProvider, DeferredRefreshableCredentials
from botocore.exceptions import ClientError
from botocore.session import get_session

from inferfleet.adapters.aws.wire_json import use_wire_json

PATIENT = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard", "max_attempts": 5})
# This is for calls to other regions, whose loss a sweep repairs. The second try covers a stale connection.
HASTY = Config(connect_timeout=1, read_timeout=2, retries={"mode": "standard", "total_max_attempts": 2})
_SHARED = Config(max_pool_connections=32, tcp_keepalive=True, parameter_validation=False)
# A session is not safe to share between threads, so clients are made one at a time.
_SESSIONS = threading.RLock()


def client(session: boto3.Session, service: str, region: str | None, config: Config = PATIENT) -> Any:
    """A DynamoDB client takes and gives binary values as base64 text."""
    with _SESSIONS:
        made = session.client(service, region_name=region, config=_SHARED.merge(config))
    return use_wire_json(made) if service == "dynamodb" else made


def clients_of(session: boto3.Session) -> Callable[[str, str], Any]:
    """Makes each client once."""
    return functools.cache(functools.partial(client, session))


class _Lazy:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = functools.cache(make)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)


def lazy_client(session: boto3.Session, service: str, region: str | None, config: Config = PATIENT) -> Any:
    """It is made when first used. Making one takes tens of milliseconds, and a cold start needs only a few."""
    return _Lazy(functools.partial(client, session, service, region, config))


def paginated(service: Any, operation: str, key: str, **request: Any) -> Iterator[Any]:
    return (one for page in service.get_paginator(operation).paginate(**request) for one in page.get(key, []))


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


class _AssumedRole(CredentialProvider):  # type: ignore[misc]
    METHOD = "assume-role"

    def __init__(self, source: boto3.Session, role_arn: str, region: str) -> None:
        sts = functools.partial(source.client, region_name=region)
        self._fetcher = AssumeRoleCredentialFetcher(sts, source.get_credentials(), role_arn)

    def load(self) -> Any:
        return DeferredRefreshableCredentials(self._fetcher.fetch_credentials, self.METHOD)


def assuming(source: boto3.Session, role_arn: str, sts_region: str) -> boto3.Session:
    """A session under another role, renewed before it expires."""
    session = get_session()
    session.get_component("credential_provider").providers.insert(0, _AssumedRole(source, role_arn, sts_region))
    return boto3.Session(botocore_session=session)
