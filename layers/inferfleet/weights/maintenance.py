"""Lists, verifies and prunes a cache."""

import uuid
from collections.abc import Collection

from .capacity import spares
from .deadline import Deadline
from .errors import Step, WeightsCode, WeightsError, on_disk
from .manifest import Json
from .store import Lease, Store


def entries(store: Store) -> list[Json]:
    with store.exclusive() as now:
        usages = store.survey(now)
    return [
        {
            "identity": usage.slot.identity,
            "source": usage.source,
            "state": "ready" if usage.ready else "partial" if usage.staging else "quarantined",
            "bytes": usage.size,
            "idle_seconds": max(0, round(usage.idle_seconds)),
            "holders": sorted(usage.holders),
            "quarantined": len(usage.quarantined),
        }
        for usage in usages
        if usage.ready or usage.staging or usage.quarantined
    ]


def verify(store: Store, identity: str, deadline: Deadline, quarantine: bool = True) -> None:
    """Hashes an entry. A corrupt one is set aside, for the next pod to produce again, and the failure is raised."""
    lease = Lease(store, identity, f"verify-{uuid.uuid4().hex}", counts_as_use=False)
    try:
        lease.renew()
        with on_disk(f"verify {identity}"), lease.slot.building(deadline):
            try:
                lease.slot.verify(deadline, everything=True)
            except WeightsError as error:
                if quarantine and error.rule.in_cache is Step.QUARANTINE:
                    lease.slot.quarantine(error, lease.holder)
                raise
    finally:
        lease.release()


def prune(
    store: Store, identities: Collection[str] = (), idle_seconds: float | None = None, max_bytes: int | None = None
) -> list[Json]:
    """Removes the named entries, or else leftovers, entries idle for too long, and the oldest above `max_bytes`."""
    removed = []
    with store.exclusive() as now:
        usages = store.survey(now)
        by_identity = {usage.slot.identity: usage for usage in usages}
        for identity in identities:
            if identity not in by_identity:
                raise WeightsError(WeightsCode.MISS, f"{identity} is not in the cache")
            if holders := by_identity[identity].holders:
                raise WeightsError(WeightsCode.ACTIVE_LEASE, f"{identity} is held by {', '.join(sorted(holders))}")
        total = sum(usage.claimed for usage in usages)
        for spare in spares(usages):
            identity = spare.usage.slot.identity
            idle = idle_seconds is not None and spare.usage.idle_seconds >= idle_seconds
            over = max_bytes is not None and total > max_bytes
            if identity in identities if identities else spare.worthless or idle or over:
                store.discard(spare.path)
                total -= spare.size
                if spare.size:
                    removed.append({"identity": identity, "source": spare.usage.source, "bytes": spare.size})
    store.empty_trash()
    return removed
