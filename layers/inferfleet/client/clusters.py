"""The clusters, and where an item would be placed among them."""

from collections.abc import Mapping
from typing import Any, Literal

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.client.operations import ask, typed_intent
from inferfleet.model.api.preview import Preview
from inferfleet.model.state.cluster import ClusterSummary

Order = Literal["cordon", "uncordon", "drain"]


def clusters(client: Client) -> list[ClusterSummary]:
    return [ClusterSummary.model_validate(one) for one in ask(client, {"clusters": True})["clusters"]]


def order(client: Client, region: str, what: Order) -> ClusterSummary:
    """A cordoned cluster gets no new placements; from a drained one, placed endpoints also move away."""
    known = [one.region for one in clusters(client)]
    if region not in known:
        raise InferfleetError(f"no cluster in {region}; there are clusters in {', '.join(known)}")
    return ClusterSummary.model_validate(ask(client, {"order": what, "region": region}))


def place(client: Client, item: Mapping[str, Any]) -> Preview:
    """Returns every region's cost, or its reason for rejection, and reserves nothing."""
    if not item.get("placement"):
        raise InferfleetError(f"{item.get('endpoint_name')} has no placement")
    return Preview.model_validate(ask(client, {"place": typed_intent(item)}))
