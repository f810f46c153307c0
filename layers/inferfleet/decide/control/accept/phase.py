"""Takes the item into the record: accepts it, or refuses it and keeps the last intent."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from inferfleet.decide.control import discovery
from inferfleet.decide.control.accept.catalog import Catalog
from inferfleet.decide.control.accept.pins import pins_for, take_answer
from inferfleet.decide.control.claims import check_model_name, check_path, gateway_for
from inferfleet.decide.control.signals import Pruned, Removed
from inferfleet.decide.control.snapshot import RawItem, Snapshot
from inferfleet.decide.render.admission import admit
from inferfleet.decide.render.patches import merge
from inferfleet.model.api.item import MIRROR, Item, as_note, desired_state, intent_of
from inferfleet.model.api.rollout import Command
from inferfleet.model.api.spec import REPLACE_FIELDS
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.names import digest
from inferfleet.model.state.accepted import Accepted, HeldCanary, Intent, Tombstone
from inferfleet.model.state.base import Stored
from inferfleet.model.state.endpoint import RETENTION_SECONDS, Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.pins import Pinned, PinRequest

_NOT_RESTORED: dict[str, Any] = {
    **dict.fromkeys(("desired_state", "request_id", "namespace", "abandoned_regions"), True),
    "spec": {*REPLACE_FIELDS, "canary", "user_config"} - {"region_overrides"},
    "rollout": {"command"},
}


class Acceptance(NamedTuple):
    accepted: Accepted
    rows: Mapping[Key[Stored], Stored]
    """New and changed revisions and manifests."""
    pin_requests: list[PinRequest]
    probes: set[str]
    """The clusters that are to be asked what they run."""


def accept(snapshot: Snapshot, record: Endpoint) -> Acceptance:
    accepted, item = _read_controls(snapshot, record), snapshot.item
    probes = discovery.to_probe(snapshot, record, accepted)
    if record.gone and probes:
        # The rows of its revisions were deleted with it, so what a probe finds has to be learned afresh.
        accepted = accepted.but(revisions={}, pins={})
    catalog = Catalog(snapshot, dict(accepted.revisions), dict(accepted.pins), accepted.wanted_pins)
    if isinstance(snapshot.signal, Pinned):
        take_answer(catalog, snapshot.signal)
    found = [(cluster, one) for cluster in record.deployments for one in discovery.found_in(snapshot, cluster)]
    learned = [catalog.learn(cluster, one) for cluster, one in found]
    if accepted.desired == "deleted":
        catalog.wanted_pins = []
        accepted = accepted.but(fingerprint="", refusal=None, pending=None, tombstone=_tombstone(snapshot, record))
    elif item is not None:
        fingerprint = _fingerprint(snapshot, item)
        if fingerprint != accepted.fingerprint:
            # A new write tries failed pins again at once.
            used = {summary.pin for summary in catalog.revisions.values()}
            catalog.pins = {key: pin for key, pin in catalog.pins.items() if key in used or not pin.failure}
        if fingerprint != accepted.fingerprint or accepted.may_clear or any(learned):
            accepted = _read_spec(snapshot, record, accepted.but(fingerprint=fingerprint), catalog, bool(probes))
    catalog.forget_all_but(_revisions_in_use(record, accepted.intent) | {one.assigned.revision for _, one in found})
    accepted = accepted.but(revisions=catalog.revisions, pins=catalog.pins, wanted_pins=catalog.wanted_pins)
    return Acceptance(accepted, catalog.rows, catalog.pin_requests, probes)


def _read_controls(snapshot: Snapshot, record: Endpoint) -> Accepted:
    """Reads what is obeyed whatever else the item holds. A missing row is a deletion only if a signal says so."""
    item, signal = snapshot.item, snapshot.signal
    if item is None:
        if isinstance(signal, Pruned) and (signal.rowless or not record.allocations.clusters):
            abandoned = [region for region in record.accepted.abandoned if region not in signal.regions]
            return record.accepted.but(desired="deleted", abandoned=abandoned)
        return record.accepted.but(desired="deleted") if isinstance(signal, Removed) else record.accepted
    command, state = None, desired_state(item)
    if written := discovery.dig(item.get("rollout"), "command"):
        with contextlib.suppress(ValidationError):
            command = Command.model_validate(written)
    # Only an accepted item starts a stopped endpoint.
    desired = state if state in ("stopped", "deleted") else record.accepted.desired
    return record.accepted.but(
        request_id=as_note(item.get("request_id")),
        author=as_note(item.get("updated_by") or item.get("created_by")),
        desired=desired,
        command=command,
        abandoned=discovery.regions_in(item, "abandoned_regions")[:100],
    )


def _fingerprint(snapshot: Snapshot, item: RawItem) -> str:
    others = sorted(item.keys() - {*MIRROR, "desired_state"})
    return digest([intent_of(item), others, repr(item.get("request_id"))[:600], snapshot.settings.digest])


def _read_spec(snapshot: Snapshot, record: Endpoint, accepted: Accepted, catalog: Catalog, probing: bool) -> Accepted:
    catalog.wanted_pins = []
    if snapshot.item_failure:
        return accepted.but(refusal=snapshot.item_failure, pending=None)
    try:
        item = admit(snapshot.item or {}, snapshot.settings)
        _check_regions(record, item)
        # What already runs decides who has the path, what the source is pinned to, and where the endpoint stays.
        answered = not probing and all(discovery.has_answered(snapshot, cluster) for cluster in record.deployments)
        if accepted.intent is None and not answered and not snapshot.previewing:
            return accepted.but(refusal=None, pending="discovery")
        intent = _intent_of(snapshot, record, item, catalog)
    except FailureError as refused:
        return accepted.but(refusal=refused.failure, pending=None)
    if intent is None:
        return accepted.but(refusal=None, pending="pin")
    desired = "stopped" if item.desired_state == "stopped" else "serve"
    return accepted.but(intent=intent, desired=desired, refusal=None, pending=None, tombstone=None)


def _check_regions(record: Endpoint, item: Item) -> None:
    serving = record.allocations.clusters and record.accepted.desired == "serve" and item.desired_state != "stopped"
    if serving and not (item.target_regions or item.placement):
        raise FailureError(
            Code.INVALID_CONFIG,
            "target_regions: is empty on a serving endpoint; to take it down, set desired_state to stopped or deleted",
        )
    if both := [region for region in item.abandoned_regions if region in item.target_regions]:
        raise FailureError(Code.INVALID_CONFIG, f"abandoned_regions: {', '.join(both)} is still in target_regions")


def _check_gateways(snapshot: Snapshot, region: str) -> None:
    """One of the region's clusters has to have room. An endpoint that is in one does not move for that."""
    clusters = snapshot.settings.clusters_in[region]
    *others, last = [id for id in clusters if id in snapshot.record.allocations.clusters] or clusters

    def check(cluster: str) -> None:
        found = discovery.found_in(snapshot, cluster)
        gateway_for(snapshot, cluster, discovery.promoted_of(found).gateway if found else None)

    for cluster in others:
        with contextlib.suppress(FailureError):
            return check(cluster)
    return check(last)


def _intent_of(snapshot: Snapshot, record: Endpoint, item: Item, catalog: Catalog) -> Intent | None:
    """None while a source is still being pinned."""
    check_path(snapshot, item.path)
    for region in item.target_regions:
        _check_gateways(snapshot, region)
    spec, router = item.spec, snapshot.settings.router.enabled
    model_name = spec.model_name or item.endpoint_name
    if router:
        check_model_name(snapshot, model_name)
    specs = [spec, *([spec.as_canary()] if spec.canary else [])]
    pins = pins_for(catalog, specs)
    if any(pin and not (pin.identity or pin.failure) for pin in pins) and not snapshot.previewing:
        return None
    revision, *others = (catalog.register(item, one, pin) for one, pin in zip(specs, pins, strict=True))
    canary = None
    if spec.canary and others != [revision]:
        canary = HeldCanary(revision=others[0], weight=spec.canary.weight, replicas=spec.canary.replicas)
    if (override := record.releases.override) and override.item_revision == revision and not override.rollback:
        catalog.configure(override.revision, spec)
    rest = item.model_dump(mode="json", exclude_unset=True, exclude=_NOT_RESTORED)
    return Intent(
        revision=revision,
        canary=canary,
        replicas=spec.replicas,
        regional_replicas={r: one.replicas for r, one in spec.region_overrides.items() if one.replicas is not None},
        autoscaling=spec.scaling and spec.scaling.for_engine(spec.preset, router=router),
        on_demand_base=spec.on_demand_base,
        regions=item.target_regions,
        placement=item.placement,
        path=item.path,
        labels=item.labels,
        batch_fraction=spec.rolling_update_percentage,
        max_restarts=spec.max_constructor_retry_count,
        policy=item.rollout.model_copy(update={"command": None}),
        drift=spec.drift,
        routing=spec.routing,
        logging=spec.logging,
        model_names={revision: model_name} | _names_in_use(record, revision) if router else {},
        rest=merge(rest, {"spec": {"replicas": "auto"} if spec.replicas is None else {}}),
    )


def _names_in_use(record: Endpoint, newest: str) -> dict[str, str]:
    earlier = record.accepted.intent.model_names if record.accepted.intent else {}
    return {revision: name for revision, name in earlier.items() if revision in record.serving_revisions - {newest}}


def _tombstone(snapshot: Snapshot, record: Endpoint) -> Tombstone | None:
    accepted, stable = record.accepted, record.releases.stable
    if accepted.desired == "deleted" or accepted.intent is None:
        return accepted.tombstone
    rest = accepted.intent.rest
    revision = snapshot.revision(
        stable if stable and accepted.revisions[stable].renderable else accepted.intent.revision
    )
    item = rest | {"namespace": revision.namespace, "spec": revision.written_into(rest["spec"])}
    return Tombstone(item=item, expires=snapshot.now + RETENTION_SECONDS)


def _revisions_in_use(record: Endpoint, intent: Intent | None) -> set[str | None]:
    """This goes by the record as it was, so a revision is forgotten one decision after its last use."""
    releases = record.releases
    used = {releases.stable, releases.override.revision if releases.override else None}
    used |= {entry.revision for entry in releases.history}
    if intent:
        used |= {intent.revision, intent.canary.revision if intent.canary else None}
    for baseline in releases.baselines.values():
        used |= {baseline.stable, baseline.serving}
    for deployment in record.deployments.values():
        used |= {deployment.assignment.warming, *(assigned.revision for assigned in deployment.assignment.revisions)}
    return used
