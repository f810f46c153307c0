"""Keeps the router in a cluster: a sweep sees what is due, and `reconcile` writes it."""

import base64
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.adapters.log import log_error, logger
from inferfleet.decide.cluster.live import ref_of
from inferfleet.decide.cluster.objects.changes import Changes
from inferfleet.decide.cluster.router.changes import Shared, entry_changes, entry_ref, own_changes, unknown_keys
from inferfleet.decide.cluster.router.objects import (
    PART,
    as_selector,
    router_kinds,
    router_labels,
    router_object,
    router_objects,
    service_ref,
)
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.router_reports import router_pods
from inferfleet.flows.cluster.shared_files import ensure_config_map
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import CONFIG_MAP, DEPLOYMENT, Objects, Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.observation import MOST_ORPHANS
from inferfleet.model.state.requests import LIFETIME_SECONDS
from inferfleet.model.state.router import ApiKey, KeyReceipt

CONFLICT_ATTEMPTS = 3


class RouterSweep(NamedTuple):
    replicas: int | None
    """As in the heartbeat."""
    unknown_keys: list[str]
    lags: bool


def _live(context: ClusterContext) -> Objects:
    """The present program's parts are large and never change, so they are not listed."""
    settings, parts = context.settings, ",".join(context.router_parts)
    chosen = as_selector(router_labels(settings)) + (f",{PART} notin ({parts})" if parts else "")
    kinds = router_kinds(settings, context.cluster_id)
    with ThreadPoolExecutor(4) as pool:
        lists = pool.map(
            lambda kind: context.kube.list(kind, settings.router_namespace, labelSelector=chosen)[0], kinds
        )
        return {ref_of(kind, one): one for kind, found in zip(kinds, lists, strict=True) for one in found}


def _due(context: ClusterContext, replicas: int, shared: Shared, live: Objects, pods: list[Json]) -> list[Changes]:
    """With the setting off, the router stays as it is for the endpoints that still use it, and then goes."""
    settings = context.settings
    if not settings.router.enabled:
        return [entry_changes(settings, context.cluster_id, shared, live)] if replicas else [Changes(delete=list(live))]
    count = min(max(replicas, settings.router.min_replicas), settings.router.max_replicas)
    desired = router_objects(settings, context.cluster_id, count, list(context.router_parts))
    return [entry_changes(settings, context.cluster_id, shared, live), own_changes(desired, live, pods)]


def sweep_router(context: ClusterContext, report: RouterReport, before: int | None, *, in_use: bool) -> RouterSweep:
    settings = context.settings
    try:
        # The objects are read before the records, so that none is newer than what it is compared with.
        live, pods = _live(context), router_pods(context)
    except FailureError as error:
        log_error("cannot see the router", error)
        return RouterSweep(before, [], lags=False)
    deployment, shared = live.get(service_ref(settings)._replace(kind=DEPLOYMENT)), context.state.shared(None)
    present = deployment["spec"]["replicas"] if deployment else 0
    replicas = report.replicas(settings.router, present) if settings.router.enabled else max(present, 1) * in_use
    lags = any(one.apply or one.delete for one in _due(context, replicas, shared, live, pods))
    # A pod that does not start may lack a part of its program, which `reconcile` then puts back.
    lags |= settings.router.enabled and len(report.pods) < len(pods)
    return RouterSweep(replicas if replicas or live else None, unknown_keys(shared, live)[:MOST_ORPHANS], lags)


def reconcile_router(context: ClusterContext, names: Collection[str]) -> None:
    """`names` are of shared records, and an empty one stands for everything. The next sweep redoes what fails."""
    if not names:
        return
    replicas = context.state.heartbeat().router_replicas
    if not context.settings.router.enabled and replicas is None:
        return
    for attempt in range(CONFLICT_ATTEMPTS):
        try:
            _write_entries(context, [name for name in names if name])
            if "" in names:
                _write_all(context, replicas or 0)
            return
        except FailureError as error:
            if not (isinstance(error, ApiError) and error.status == 409) or attempt == CONFLICT_ATTEMPTS - 1:
                log_error("could not write the router's objects", error)
                return


def _write_entries(context: ClusterContext, names: list[str]) -> None:
    refs = [entry_ref(context.settings, name) for name in names]
    live = {ref: found for ref in refs if (found := context.kube.get(ref))}
    shared = context.state.shared(names)
    _write(context, entry_changes(context.settings, context.cluster_id, shared, live), live)
    for name, record in shared.items():
        if isinstance(record, ApiKey):
            context.state.write(Partition.REQUEST, name, KeyReceipt(changed_at=record.changed_at), LIFETIME_SECONDS)


def _write_all(context: ClusterContext, replicas: int) -> None:
    settings, live, pods = context.settings, _live(context), router_pods(context)
    for name, folder in context.router_parts.items():
        files = {path.name: base64.b64encode(path.read_bytes()).decode() for path in folder.iterdir()}
        ref, content = Ref(CONFIG_MAP, settings.router_namespace, name), {"immutable": True, "binaryData": files}
        ensure_config_map(context.kube, router_object(settings, ref, content, {PART: name}))
    # The keys come first, so that a new router does not refuse callers who have one.
    for changes in _due(context, replicas, context.state.shared(None), live, pods):
        _write(context, changes, live)


def _write(context: ClusterContext, changes: Changes, live: Mapping[Ref, Json]) -> None:
    kube = context.kube

    def write(ref: Ref) -> None:
        if (apply := changes.apply.get(ref)) is None:
            kube.delete(ref, {"metadata": {"uid": live[ref]["metadata"]["uid"]}})
        elif apply.managed_fields:
            kube.apply(ref, apply.body, kube.set_managed_fields(ref, live[ref], apply.managed_fields))
        else:
            kube.apply(ref, apply.body, live.get(ref))

    refs = [*changes.apply, *changes.delete]
    with ThreadPoolExecutor(10 if all(ref.kind is CONFIG_MAP for ref in refs) else 1) as pool:
        list(pool.map(write, refs))
    if refs:
        logger.info("applied the router's objects", applied=len(changes.apply), deleted=len(changes.delete))
