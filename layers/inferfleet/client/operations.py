"""What takes more than an item write: these call the installation's `operate` function, or read its state."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from botocore.config import Config

from inferfleet.adapters.aws.clients import client as aws_client
from inferfleet.adapters.store.items import typed
from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.model.api.item import INTENT, KEY
from inferfleet.model.api.preview import Preview
from inferfleet.model.api.settings import Cluster
from inferfleet.model.base import Json
from inferfleet.model.resources import prefix

_LONG = Config(connect_timeout=5, read_timeout=130, retries={"total_max_attempts": 1})


def ask(client: Client, request: Json) -> Json:
    if client.installation is None:
        raise InferfleetError("this needs the installation's name; give --installation")
    functions = aws_client(client.session, "lambda", client.region, _LONG)
    answer = functions.invoke(FunctionName=f"{prefix(client.installation)}-operate", Payload=json.dumps(request))
    result: Json = json.load(answer["Payload"])
    if "FunctionError" in answer:
        raise InferfleetError(f"the operate function failed: {result.get('errorType')}: {result.get('errorMessage')}")
    return result


def typed_intent(item: Mapping[str, Any]) -> Json:
    return typed({name: value for name, value in item.items() if name in (KEY, *INTENT)})


def clusters(client: Client, regions: Iterable[str] = ()) -> dict[str, Cluster]:
    """The installation's clusters as its settings give them; by default all."""
    by_id = ask(client, {"cluster_settings": True})["clusters"]
    known = {cluster.get("region") or id: cluster for id, cluster in by_id.items()}
    chosen = list(regions) or list(known)
    if unknown := [region for region in chosen if region not in known]:
        raise NotFoundError(f"no cluster in {', '.join(unknown)}; there are clusters in {', '.join(known)}")
    return {region: Cluster.model_validate(known[region]) for region in chosen}


def plan(client: Client, item: Mapping[str, Any]) -> Preview:
    """What applying the item would change in each region, by a server-side dry run."""
    return Preview.model_validate(ask(client, {"plan": typed_intent(item)}))


def check_drift(client: Client) -> Json:
    """Sweeps every cluster now: `{findings, orphans, unreachable}`."""
    return ask(client, {"check_drift": True})


def prune(client: Client, orphans: Iterable[Mapping[str, str]] = (), names: Iterable[str] = ()) -> list[Json]:
    """Starts removing `orphans`, as `check_drift` gave them, and the endpoints in `names` if their item is missing."""
    named = list(names)
    targets: dict[str, list[str]] = {name: [] for name in named}
    for orphan in orphans:
        targets.setdefault(orphan["endpoint"], []).append(orphan["region"])
    requests = [{"prune": name, "regions": regions, "rowless": name in named} for name, regions in targets.items()]
    return [one for request in requests for one in ask(client, request)["pruned"]]


def restore(client: Client, name: str) -> Written:
    """Writes a deleted endpoint's item again, with the last revision that was good."""
    if client.find(name) is not None:
        raise InferfleetError(f"{name} has an item; only an endpoint that is gone can be restored")
    tombstone = client.state.endpoint(name).accepted.tombstone
    if tombstone is None or tombstone.expires < time.time():
        raise NotFoundError(f"no endpoint {name} was deleted in the last 30 days")
    return client.apply(tombstone.item)
