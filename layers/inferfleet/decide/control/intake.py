"""Takes the item into the record: accepts it, or refuses it and keeps the last good version."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from inferfleet.decide.control import history
from inferfleet.decide.control.claims import check_path, gateway_for
from inferfleet.decide.control.pinning import PinPendingError, pins_for
from inferfleet.decide.control.revisions import configure, register
from inferfleet.decide.control.world import World
from inferfleet.decide.render.admission import admit
from inferfleet.decide.render.patches import merge
from inferfleet.model.api.item import INTENT, MIRROR, NAME, PATH_ROOT, Item, as_note, desired_state
from inferfleet.model.api.settings import Gateway
from inferfleet.model.api.spec import REPLACE_FIELDS, Spec
from inferfleet.model.api.status import RegionStatus, Status
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.names import digest
from inferfleet.model.state.assignment import Assignment
from inferfleet.model.state.endpoint import RETENTION_SECONDS, ClusterDeployment, Endpoint, Held, Intent, Tombstone

_REGIONS = TypeAdapter(dict[str, RegionStatus])
Raw = Mapping[str, Any]
_NOT_RESTORED: dict[str, Any] = {
    **dict.fromkeys(("desired_state", "request_id", "namespace", "abandoned_regions"), True),
    "spec": {*REPLACE_FIELDS, "canary", "user_config"} - {"region_overrides"},
    "rollout": {"command"},
}


def take_item(endpoint: Endpoint, raw: Raw | None, removed: Raw | None, world: World) -> None:
    """`removed` is the last image of a row that the stream saw deleted. A row that is only absent means nothing."""
    if raw is None:
        if removed is not None:
            _delete(endpoint, removed, world)
        return
    endpoint.request_id = _note(raw.get("request_id"))
    endpoint.author = _note(raw.get("updated_by") or raw.get("created_by"))
    state = desired_state(raw)
    if state == "deleted":
        _delete(endpoint, raw, world)
        return
    if endpoint.desired == "deleted":
        _forget(endpoint)
    if endpoint.version == 0:
        endpoint.placed_before = _placed_before(endpoint.name, raw)
    written = {name: raw.get(name) for name in INTENT} | {"desired_state": "running" if state == "deploying" else state}
    others = sorted(raw.keys() - {*MIRROR, "desired_state"})
    fingerprint = digest([written, others, repr(raw.get("request_id"))[:600], world.settings.digest])
    may_clear = endpoint.pinning or (endpoint.refusal and (endpoint.refusal.retryable or endpoint.wanted_pins))
    if fingerprint == endpoint.fingerprint and not may_clear:
        return
    if fingerprint != endpoint.fingerprint:
        used = endpoint.pin_of.values()
        endpoint.pins = {key: pin for key, pin in endpoint.pins.items() if key in used or not pin.failure}
    before = (endpoint.desired, {region: endpoint.replicas_in(region) for region in endpoint.regions})
    endpoint.fingerprint, endpoint.refusal, endpoint.pinning, endpoint.wanted_pins = fingerprint, None, False, []
    try:
        _accept(endpoint, admit(raw, world.settings), world)
    except FailureError as refused:
        endpoint.refusal = refused.failure
    except PinPendingError:
        endpoint.pinning = True
    if state == "stopped":
        if endpoint.intent is None and endpoint.desired != "stopped":
            _look_everywhere(endpoint, raw, world)
        endpoint.desired = "stopped"
    _note_scaling(endpoint, *before)


def _placed_before(name: str, raw: Raw) -> list[str]:
    """With no record, our status on the item says where a placed endpoint serves. A copy's has another's addresses."""
    try:
        status, regions = Status.model_validate(raw.get("status")), _REGIONS.validate_python(raw.get("region_status"))
    except ValidationError:
        return []
    path = "/" + str(raw.get("ingress_path") or f"{PATH_ROOT}/{name}").strip("/ ")
    ours = any(url.endswith(path) or f"//{name}." in url for one in regions.values() if (url := one.endpoint_url))
    return [one.region for one in status.placement if one.chosen and ours]


def _note(value: Any) -> str | None:
    return as_note(value)


def new_site(endpoint: Endpoint, world: World) -> ClusterDeployment:
    return ClusterDeployment(assignment=Assignment(endpoint=endpoint.name), since=world.now)


def regions_in(raw: Raw | None, attribute: str) -> set[str]:
    """Read leniently, since a deletion is obeyed however invalid the item is."""
    named = raw.get(attribute) if raw else None
    return {str(region).strip().lower() for region in named} if isinstance(named, list | set) else set()


def open_site(endpoint: Endpoint, region: str, gateway: Gateway | None, world: World, *, anew: bool) -> None:
    site = endpoint.sites.setdefault(region, new_site(endpoint, world))
    site.assignment.gateway = gateway
    if anew:
        site.good = site.base = endpoint.good
        site.change, site.dormant, site.scaled = "create", False, None


def _look_everywhere(endpoint: Endpoint, raw: Raw, world: World) -> None:
    """With no accepted item, only the clusters know whether anything runs."""
    if re.fullmatch(NAME, endpoint.name):
        clusters = world.settings.clusters
        for region in sorted(regions_in(raw, "target_regions") & clusters.keys()) or clusters:
            endpoint.sites.setdefault(region, new_site(endpoint, world))


def _delete(endpoint: Endpoint, raw: Raw, world: World) -> None:
    if endpoint.intent is None and endpoint.desired != "deleted":
        _look_everywhere(endpoint, raw, world)
    if endpoint.desired != "deleted" and endpoint.intent:
        revision, rest = world.revision(endpoint.good or endpoint.intent.revision), endpoint.intent.rest
        item = rest | {"namespace": revision.namespace, "spec": history.with_revision(rest["spec"], revision)}
        endpoint.keepsake = Tombstone(item=item, expires=world.now + RETENTION_SECONDS)
    endpoint.desired, endpoint.refusal, endpoint.fingerprint = "deleted", None, ""
    endpoint.pinning, endpoint.wanted_pins = False, []


def _forget(endpoint: Endpoint) -> None:
    """The name is used again. Only the objects that are still on their way out carry over."""
    endpoint.desired, endpoint.gone = "serve", False
    endpoint.intent = endpoint.good = endpoint.previous_good = endpoint.rollout = None
    endpoint.failed = endpoint.failed_canary = endpoint.override = endpoint.command = endpoint.placed = None
    endpoint.history, endpoint.commands, endpoint.pins = [], [], {}
    for site in endpoint.sites.values():
        site.good = site.base = None


def _accept(endpoint: Endpoint, item: Item, world: World) -> None:
    stopped = item.desired_state == "stopped"
    if not (item.target_regions or item.placement) and endpoint.regions and not stopped and endpoint.desired == "serve":
        raise FailureError(
            Code.INVALID_CONFIG,
            "target_regions: is empty on a serving endpoint; to take it down, set desired_state to stopped or deleted",
        )
    if both := [region for region in item.abandoned_regions if region in item.target_regions]:
        raise FailureError(Code.INVALID_CONFIG, f"abandoned_regions: {', '.join(both)} is still in target_regions")
    check_path(endpoint, item.path, world)
    gateways = {region: gateway_for(endpoint, region, world) for region in item.target_regions}
    spec = item.spec
    specs = [spec, *([spec.as_canary()] if spec.canary else [])]
    pins = pins_for(endpoint, specs, world)
    staying = endpoint.regions
    for region, gateway in gateways.items():
        open_site(endpoint, region, gateway, world, anew=region not in staying)
    revision, *others = (register(endpoint, item, one, pin, world) for one, pin in zip(specs, pins, strict=True))
    canary = None
    if spec.canary and others != [revision]:
        canary = Held(revision=others[0], weight=spec.canary.weight, replicas=spec.canary.replicas)
    if endpoint.good is None and revision != endpoint.target:
        history.begin(endpoint, revision, world)
    endpoint.desired, endpoint.keepsake = "stopped" if stopped else "serve", None
    regional = {region: one.replicas for region, one in spec.region_overrides.items() if one.replicas is not None}
    auto = {"replicas": "auto"} if spec.replicas is None else {}
    endpoint.placed = endpoint.placed if item.placement else None
    endpoint.intent = Intent(
        revision=revision,
        canary=canary,
        replicas=spec.replicas,
        regional_replicas=regional,
        autoscaling=spec.scaling,
        scale_epoch=_keep_counts(endpoint, spec, regional, world),
        on_demand_base=spec.on_demand_base,
        regions=item.target_regions,
        placement=item.placement,
        path=item.path,
        labels=item.labels,
        batch_fraction=spec.rolling_update_percentage,
        max_restarts=spec.max_constructor_retry_count,
        policy=item.rollout,
        drift=spec.drift,
        rest=merge(item.model_dump(mode="json", exclude_unset=True, exclude=_NOT_RESTORED), {"spec": auto}),
    )
    if endpoint.override and endpoint.override.item_revision != revision:
        endpoint.override = None
    if endpoint.override and not endpoint.override.rollback:
        configure(endpoint, endpoint.override.revision, world.revision(revision).config, world)
    if endpoint.failed_canary and endpoint.failed_canary.revision != (canary and canary.revision):
        endpoint.failed_canary = None
    if endpoint.failed and endpoint.failed.revision not in (endpoint.target, canary and canary.revision):
        endpoint.failed = None


def _keep_counts(endpoint: Endpoint, spec: Spec, regional: dict[str, int], world: World) -> int:
    """A count carries through autoscaling being turned on and off, until the user sets one. Returns the epoch."""
    before, epoch = endpoint.intent, int(world.now * 1000)
    if before is None:
        return epoch
    anew = (before.autoscaling is None) != (spec.scaling is None)
    for region, site in endpoint.sites.items():
        written = regional.get(region, spec.replicas)
        if written not in (None, before.regional_replicas.get(region, before.replicas)):
            site.scaled, anew = None, True
        elif before.autoscaling or spec.scaling:
            count = before.replicas_in(region, site.scaled)
            # With no autoscaler, nothing would wake it from zero.
            site.scaled = count if count or spec.scaling else None
    return max(epoch, before.scale_epoch + 1) if anew else before.scale_epoch


def _note_scaling(endpoint: Endpoint, desired: str, replicas: dict[str, int]) -> None:
    for region in replicas.keys() & endpoint.regions:
        site, after = endpoint.sites[region], endpoint.replicas_in(region)
        if endpoint.desired != desired:
            site.change = "create" if endpoint.desired == "serve" else "down"
        elif after != replicas[region] and site.change not in ("create", "update"):
            site.change = "up" if after > replicas[region] else "down"
