"""Counts a cluster's GPUs, and prices them."""

import contextlib
import time
from collections.abc import Iterator

from inferfleet.adapters.aws.catalogue import is_due, pricing_region, refresh
from inferfleet.adapters.aws.mirrors import MirrorBucket
from inferfleet.adapters.kubernetes.kube import ApiError, Kube
from inferfleet.decide.cluster.inventory import node_costs, take_inventory
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Kind
from inferfleet.model.resources import CATALOGUE, Partition, Resources
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.cluster import InventoryRecord


def _everything(kube: Kube, kind: Kind, **selectors: str) -> Iterator[Json] | None:
    """A page at a time. None where the RBAC does not allow it."""
    pages = kube.pages(kind, "", cached=False, **selectors)
    try:
        first = next(pages)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else iter(())
    return (found for source in ([first], pages) for page in source for found in page["items"] or [])


def _catalogue(side: ClusterContext, now: float) -> Catalogue:
    known = side.state.read(Partition.CLUSTER, Catalogue, [CATALOGUE]).get(CATALOGUE) or Catalogue()
    prices = side.settings.clusters[side.region].prices
    # These clients take long to make, and are needed a few times a day.
    if is_due(known, now):
        ec2, pricing = side.aws("ec2", side.region), side.aws("pricing", pricing_region(side.region))
        known = refresh(known, ec2, pricing, side.region, prices, now)
        side.state.write(Partition.CLUSTER, CATALOGUE, known)
    return known.model_copy(update={"overrides": prices})


def _mirrored(side: ClusterContext) -> list[str]:
    url = Resources(side.settings).mirror_url(side.region)
    with contextlib.suppress(FailureError):
        return MirrorBucket(side.aws("s3", side.region), url).identities() if url else []
    return []


def take_stock(side: ClusterContext) -> InventoryRecord:
    now = time.time()
    catalogue = _catalogue(side, now)
    nodes = list(_everything(side.kube, kinds.NODE) or [])
    pools = (
        iter(()) if side.settings.clusters[side.region].nodes == "managed" else _everything(side.kube, kinds.NODE_POOL)
    )
    pods = _everything(side.kube, kinds.POD, fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    return InventoryRecord(
        at=now,
        inventory=take_inventory(nodes, pods, pools, catalogue),
        nodes=node_costs(nodes, catalogue),
        mirrored=_mirrored(side),
    )
