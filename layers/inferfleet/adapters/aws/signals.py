"""Prometheus and CloudWatch alarms, as a cluster's functions reach them."""

import json
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import boto3
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.decide.cluster.analysis.meter import Unread
from inferfleet.model.api.settings import workspace_of

TIMEOUT_SECONDS = 4
LARGEST_ANSWER = 1 << 20


class Prometheus:
    def __init__(self, http: urllib3.PoolManager | None = None) -> None:
        self._http = http or urllib3.PoolManager(maxsize=10)
        self._session: Any = None
        self._lock = threading.Lock()

    def query(self, server: str, query: str) -> list[float] | Unread:
        """The value of each series of an instant query."""
        url, body = f"{server.rstrip('/')}/api/v1/query", urlencode({"query": query})
        try:
            # A redirect would lead off the allow-list.
            response = self._http.request(
                "POST",
                url,
                body=body,
                headers=self._headers(url, body),
                timeout=urllib3.Timeout(total=TIMEOUT_SECONDS),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                answer = response.read(LARGEST_ANSWER + 1)
        except (urllib3.exceptions.HTTPError, BotoCoreError, ClientError, ValueError) as error:
            return Unread(str(error)[:200])
        if len(answer) > LARGEST_ANSWER:
            return Unread("the result is larger than 1 MiB; aggregate it")
        return _values(response.status, answer)

    def _headers(self, url: str, body: str) -> dict[str, str]:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if not (workspace := workspace_of(url)):
            return headers
        with self._lock:
            self._session = self._session or boto3.Session()
            credentials = self._session.get_credentials()
        request = AWSRequest("POST", url, data=body, headers=headers)
        SigV4Auth(credentials and credentials.get_frozen_credentials(), "aps", workspace.region).add_auth(request)
        return dict(request.headers)


def _values(status: int, answer: bytes) -> list[float] | Unread:
    try:
        reply = json.loads(answer)
        if status != 200:
            return Unread(f"HTTP {status}: {reply['error']}"[:200])
        kind, result = reply["data"]["resultType"], reply["data"]["result"]
        if kind == "scalar":
            return [float(result[1])]
        if kind == "vector":
            return [float(series["value"][1]) for series in result]
    except (ValueError, LookupError, TypeError):
        return Unread("the answer is not a Prometheus result of numbers" if status == 200 else f"HTTP {status}")
    return Unread("the query must give an instant vector or a scalar")


class Alarms:
    def __init__(self, region: str) -> None:
        self._region = region
        self._client: Any = None

    def states(self, names: Sequence[str]) -> dict[str, str] | Unread:
        """Returns the states of the metric alarms that exist. Composite alarms would need a grant on every alarm."""
        try:
            if self._client is None:
                config = Config(connect_timeout=2, read_timeout=TIMEOUT_SECONDS, retries={"total_max_attempts": 2})
                self._client = boto3.Session().client("cloudwatch", region_name=self._region, config=config)
            alarms = self._client.describe_alarms(AlarmNames=list(names), AlarmTypes=["MetricAlarm"])["MetricAlarms"]
        except (BotoCoreError, ClientError) as error:
            return Unread(str(error)[:300])
        return {alarm["AlarmName"]: alarm["StateValue"] for alarm in alarms}
