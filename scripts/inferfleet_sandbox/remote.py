"""A running sandbox from the outside: its table, its clusters as their administrator, and its gateways."""

import base64
import json
import os
import ssl
import time
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3

from inferfleet.adapters.aws.wire_json import use_wire_json
from inferfleet.adapters.store.items import Row, typed
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import Kind
from inferfleet.model.names import INSTANCE
from inferfleet_sandbox.aws.calls import CallLog
from inferfleet_sandbox.aws.deployment import Clients, deploy, synthesize
from inferfleet_sandbox.aws.environment import without_profiles
from inferfleet_sandbox.folder import Folder

T = TypeVar("T")
NAMESPACE = "gco-inference"
# A wait ends when its condition holds, so this costs nothing, and has to cover the slowest machine.
PATIENCE_SECONDS = 240


def until(condition: Callable[[], T | None], timeout: float = PATIENCE_SECONDS, every: float | None = None) -> T:
    """The first result that is true. Unless told how often to ask, it asks less often as the wait grows."""
    started = time.monotonic()
    while not (result := condition()):
        if (waited := time.monotonic() - started) > timeout:
            raise TimeoutError(f"not true within {timeout} s")
        time.sleep(every or min(0.05 + waited / 8, 0.4))
    return result


class ByCluster(dict[str, T]):
    """By id. A region whose clusters all have a suffix stands for the first."""

    def __missing__(self, region: str) -> T:
        if found := [one for id, one in self.items() if id.startswith(f"{region}-")]:
            return found[0]
        raise KeyError(region)


class Admin:
    """One cluster's API, with every right."""

    def __init__(self, kubeconfig: Path) -> None:
        config = json.loads(kubeconfig.read_bytes())
        cluster = config["clusters"][0]["cluster"]
        self.url, self.token = cluster["server"], config["users"][0]["user"]["token"]
        self.ca_pem = base64.b64decode(cluster["certificate-authority-data"]).decode()
        context = ssl.create_default_context(cadata=self.ca_pem)
        self._pool = urllib3.connection_from_url(self.url, ssl_context=context, maxsize=16, timeout=60)

    def request(self, method: str, path: str, body: Any = None, media: str = "json") -> Json:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{media}"}
        response = self._pool.urlopen(method, path, None if body is None else json.dumps(body), headers)
        if response.status >= 300:
            raise RuntimeError(f"{method} {path}: {response.status} {response.data.decode()}")
        return dict(response.json())

    def list(self, kind: Kind, endpoint: str | None = None, namespace: str = NAMESPACE) -> list[Json]:
        query = urlencode({"labelSelector": f"{INSTANCE}={endpoint}"} if endpoint else {})
        return list(self.request("GET", f"{kind.path(namespace)}?{query}")["items"])

    def create(self, kind: Kind, name: str, namespace: str = NAMESPACE, **fields: Any) -> Json:
        head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
        return self.request("POST", kind.path(namespace), head | fields)

    def patch(
        self, kind: Kind, name: str, patch: Any, namespace: str = NAMESPACE, manager: str = "kubectl-edit"
    ) -> Json:
        """A list is a JSON patch, and a map a merge patch."""
        media = "json-patch+json" if isinstance(patch, list) else "merge-patch+json"
        return self.request("PATCH", f"{kind.path(namespace)}/{name}?fieldManager={manager}", patch, media)

    def delete(self, kind: Kind, name: str, namespace: str = NAMESPACE) -> None:
        self.request("DELETE", f"{kind.path(namespace)}/{name}")


class Remote:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.described: Json = json.loads(Folder(directory).description.read_bytes())
        self._described = ByCluster[Json](self.described["clusters"])
        self.regions = list(dict.fromkeys(one.get("region", id) for id, one in self._described.items()))
        self.clusters = ByCluster({id: Admin(Path(one["kubeconfig"])) for id, one in self._described.items()})
        self.table = self.described["endpoints_table"]
        self.calls = CallLog(Folder(directory).aws)
        self._clients = Clients(self.described["env"])
        self.key: str | None = None
        """The key that `complete` gives to the router."""
        self._http = urllib3.PoolManager(maxsize=32, retries=False, timeout=30)

    @cached_property
    def settings(self) -> Settings:
        return Settings.model_validate_json(Folder(self.directory).settings.read_bytes())

    def environment(self) -> dict[str, str]:
        """This process's, with the sandbox in place of any AWS account."""
        outside = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        return {**outside, **self.described["env"], **without_profiles()}

    def redeploy(self, settings: Settings, only: Collection[str] = ()) -> None:
        """Updates the stacks, or those named in `only`, as `cdk deploy` would after a change to the settings."""
        deploy(synthesize(settings, Folder(self.directory).aws), self.described["env"], only)

    def aws(self, service: str, region: str | None = None) -> Any:
        return self._clients(service, region or self.regions[0])

    @cached_property
    def dynamodb(self) -> Any:
        """The kind of client that `Items` and `Records` need. `aws("dynamodb")` is boto3's ordinary one."""
        return use_wire_json(Clients(self.described["env"])("dynamodb", self.regions[0]))

    def put(self, item: Json) -> None:
        self.dynamodb.put_item(TableName=self.table, Item=typed(item))

    def get(self, name: str) -> Json | None:
        key = {"endpoint_name": {"S": name}}
        found = self.dynamodb.get_item(TableName=self.table, Key=key, ConsistentRead=True).get("Item")
        return Row(found).item if found else None

    def delete_row(self, name: str) -> None:
        self.dynamodb.delete_item(TableName=self.table, Key={"endpoint_name": {"S": name}})

    def complete(self, region: str, path: str, body: Json | None = None, **options: Any) -> urllib3.BaseHTTPResponse:
        url, sent = (
            f"{self.gateway_url(region)}{path}/v1/completions",
            {"prompt": "Hello", "max_tokens": 2} | (body or {}),
        )
        options.setdefault("headers", {"Authorization": f"Bearer {self.key}"} if self.key else None)
        return self._http.request("POST", url, json=sent, **options)

    def gateway_url(self, region: str) -> str:
        return str(self._described[region]["gateway_url"])

    def audit(self, region: str) -> list[Json]:
        """inferfleet's requests to a cluster so far."""
        text = Path(self._described[region]["audit_log"]).read_text()
        return [json.loads(line) for line in text.split("\n")[:-1]]
