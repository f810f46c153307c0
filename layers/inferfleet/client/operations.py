"""What takes more than an item write: these call the installation's `operate` function, or read its state."""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from botocore.exceptions import ClientError

from inferfleet.adapters.store.items import typed
from inferfleet.client.discovery import operate
from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.model.api.item import INTENT, KEY
from inferfleet.model.api.preview import Preview
from inferfleet.model.api.settings import Cluster
from inferfleet.model.base import Json

# This many of the largest items fit in one call.
ADMITTED_AT_ONCE = 40


def ask(client: Client, request: Json) -> Json:
    if client.installation is None:
        raise InferfleetError("this needs the installation's name; give --installation")
    return operate(client.session, client.region, client.installation, request)


def typed_intent(item: Mapping[str, Any]) -> Json:
    return typed({name: value for name, value in item.items() if name in (KEY, *INTENT)})


def chosen(regions_by_id: Mapping[str, str], names: Iterable[str]) -> list[str]:
    """The ids of the clusters that are named, or are in a region that is named. With no names, all."""
    named, known = list(names), dict.fromkeys([*regions_by_id.values(), *regions_by_id])
    if unknown := [name for name in named if name not in known]:
        raise NotFoundError(f"no cluster in {', '.join(unknown)}; there are clusters in {', '.join(known)}")
    return [id for id, region in regions_by_id.items() if not named or id in named or region in named]


def clusters(client: Client, names: Iterable[str] = ()) -> dict[str, Cluster]:
    """By id: the clusters as the settings give them, each with its region."""
    known = ask(client, {"cluster_settings": True})["clusters"]
    regions = {id: cluster.get("region") or id for id, cluster in known.items()}
    return {id: Cluster.model_validate(known[id] | {"region": regions[id]}) for id in chosen(regions, names)}


def refusals(client: Client, items: Sequence[Mapping[str, Any]]) -> list[str]:
    """What the installation's settings hold against these items. A caller who may not ask learns it from status."""
    found = []
    with contextlib.suppress(ClientError, InferfleetError):
        for start in range(0, len(items), ADMITTED_AT_ONCE):
            batch = items[start : start + ADMITTED_AT_ONCE]
            answers = ask(client, {"admit": [typed_intent(item) for item in batch]})["problems"]
            found += [f"{item[KEY]}: {one}" for item, problems in zip(batch, answers, strict=True) for one in problems]
    return found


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
