"""The clusters, and where an item would be placed among them."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.client.operations import ask, typed_intent
from inferfleet.client.operations import clusters as cluster_settings
from inferfleet.model.api.moves import Move, Order
from inferfleet.model.api.preview import Preview
from inferfleet.model.base import Json
from inferfleet.model.state.cluster import ClusterSummary

POLL_SECONDS = 0.5


def clusters(client: Client) -> list[ClusterSummary]:
    return [ClusterSummary.model_validate(one) for one in ask(client, {"clusters": True})["clusters"]]


def cluster_id(client: Client, name: str) -> str:
    """A region that has one cluster stands for it."""
    name, known = name.strip().lower(), cluster_settings(client)
    found = [name] if name in known else [id for id, one in known.items() if one.region == name]
    if len(found) != 1:
        which = f"{name} has the clusters" if found else f"there is no cluster {name}; there are"
        raise InferfleetError(f"{which} {', '.join(found or known)}")
    return found[0]


def order(client: Client, cluster: str, what: Order) -> ClusterSummary:
    """A cordoned cluster gets no new placements. Placed endpoints leave a drained one, and all an evacuated one."""
    return ClusterSummary.model_validate(ask(client, {"order": what, "cluster": cluster_id(client, cluster)}))


def _moves(client: Client, request: Json) -> list[Move]:
    return [Move.model_validate(one) for one in ask(client, request)["moves"]]


def plan_order(client: Client, cluster: str, what: Order) -> list[Move]:
    """What the order would do to each endpoint in the cluster. Nothing is changed."""
    return _moves(client, {"plan_order": what, "cluster": cluster_id(client, cluster)})


def follow(client: Client, cluster: str, moves: Iterable[Move], timeout: float | None = None) -> Iterator[Move]:
    """Gives each move whenever it changes, until none is under way."""
    known, started = {move.endpoint: move for move in moves}, time.monotonic()
    request, pending = {"cluster": cluster_id(client, cluster)}, list(known)
    while True:
        for move in _moves(client, request | {"moves": pending}):
            earlier = known[move.endpoint]
            # A record no longer says where a move went once it is over.
            move = (
                move
                if move.to or move.remains
                else earlier.model_copy(update=move.model_dump(include={"stage", "note"}))
            )
            if move != earlier:
                known[move.endpoint] = move
                yield move
        pending = [name for name, move in known.items() if move.stage != "moved"]
        if not (under_way := [name for name in pending if known[name].under_way]):
            return
        if timeout and time.monotonic() - started > timeout:
            raise TimeoutError(", ".join(under_way))
        time.sleep(POLL_SECONDS)


def place(client: Client, item: Mapping[str, Any]) -> Preview:
    """Returns every region's cost, or its reason for rejection, and reserves nothing."""
    if not item.get("placement"):
        raise InferfleetError(f"{item.get('endpoint_name')} has no placement")
    return Preview.model_validate(ask(client, {"place": typed_intent(item)}))
