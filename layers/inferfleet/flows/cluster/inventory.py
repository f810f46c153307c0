"""Counts a cluster's GPUs, and prices them."""

import contextlib
import time
from collections.abc import Iterator
from itertools import chain, islice

from inferfleet.adapters.aws.catalogue import is_due, refresh
from inferfleet.adapters.aws.mirrors import MirrorBucket
from inferfleet.adapters.kubernetes.kube import ApiError, Kube
from inferfleet.decide.cluster.inventory import node_costs, take_inventory
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Kind
from inferfleet.model.regions import pricing_region
from inferfleet.model.resources import CATALOGUE, Partition, Resources
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.cluster import InventoryRecord


def if_allowed(kube: Kube, kind: Kind, *, cached: bool = False, **selectors: str) -> Iterator[Json] | None:
    """All the cluster's objects of a kind, or None if the RBAC does not allow listing them."""
    objects = kube.each(kind, "", cached=cached, **selectors)
    try:
        return chain(list(islice(objects, 1)), objects)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _catalogue(context: ClusterContext, now: float) -> Catalogue:
    known = context.state.recall(Partition.CLUSTER, Catalogue, [CATALOGUE]).get(CATALOGUE) or Catalogue()
    prices = context.cluster.prices
    # These clients take long to make, and are needed a few times a day.
    if is_due(known, now):
        ec2, priced_in = context.aws("ec2", context.region), pricing_region(context.region)
        pricing = context.aws("pricing", priced_in) if priced_in else None
        known = refresh(known, ec2, pricing, context.region, prices, now)
        context.state.write(Partition.CLUSTER, CATALOGUE, known)
    return known.model_copy(update={"overrides": prices})


def _mirrored(context: ClusterContext) -> list[str]:
    url = Resources(context.settings).mirror_url(context.cluster_id)
    with contextlib.suppress(FailureError):
        return MirrorBucket(context.aws("s3", context.region), url).identities() if url else []
    return []


def count_gpus(context: ClusterContext) -> InventoryRecord:
    now = time.time()
    catalogue = _catalogue(context, now)
    nodes = list(if_allowed(context.kube, kinds.NODE) or [])
    pools = iter(()) if context.cluster.nodes == "managed" else if_allowed(context.kube, kinds.NODE_POOL)
    pods = if_allowed(context.kube, kinds.POD, fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    return InventoryRecord(
        at=now,
        inventory=take_inventory(nodes, pods, pools, catalogue),
        nodes=node_costs(nodes, catalogue),
        mirrored=_mirrored(context),
    )
