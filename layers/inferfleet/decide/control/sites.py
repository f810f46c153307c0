"""Brings each region's assignment in line with its goal, and says which clusters have to hear of it."""

from inferfleet.decide.control.autoscale import autoscale_of, fit_to_capacity
from inferfleet.decide.control.goals import goal_of, trial_of
from inferfleet.decide.control.rollout import next_wave
from inferfleet.decide.control.shift import has_arrived, shift
from inferfleet.decide.control.situation import is_empty, is_settled
from inferfleet.decide.control.world import ObservedState, World
from inferfleet.decide.render.pod import render
from inferfleet.model.api.events import EventType
from inferfleet.model.names import CONFIG_FILE, MANIFEST_FILE
from inferfleet.model.state.assignment import Assignment, Rendering, Work
from inferfleet.model.state.endpoint import ClusterDeployment, Endpoint

# A region that is down for long keeps its first generations, where it stopped, and its last.
ISSUED_KEPT = 20


def _rendering(endpoint: Endpoint, revision_id: str, region: str, world: World) -> Rendering:
    revision = world.revision(revision_id)
    if region not in revision.renderings:
        choices = (*endpoint.placed.chosen, *endpoint.placed.leaving) if endpoint.placed else ()
        choice = next((one for one in choices if one.region == region), None)
        revision.renderings[region] = render(endpoint.name, revision, world.settings, region, choice)
        world.store(revision)
    return revision.renderings[region]


def _files(endpoint: Endpoint, revision_id: str, world: World) -> dict[str, str]:
    revision = world.revision(revision_id)
    manifest = world.manifest(revision.weights) if revision.weights in endpoint.manifests and revision.weights else None
    return {name: text for name, text in ((CONFIG_FILE, revision.config), (MANIFEST_FILE, manifest)) if text}


def _warming(endpoint: Endpoint, region: str, world: World) -> str | None:
    rollout = endpoint.active_rollout
    if rollout is None or not rollout.wave or region not in next_wave(endpoint, rollout):
        return None
    pin = endpoint.pin(rollout.revision)
    there = endpoint.sites[region].assignment.revision(rollout.revision)
    return (
        rollout.revision if pin and pin.identity and world.settings.clusters[region].model_claim and not there else None
    )


def work_of(endpoint: Endpoint, region: str, world: World) -> Work:
    site = endpoint.sites[region]
    revisions = [*(slot.revision for slot in site.assignment.revisions), *filter(None, [site.assignment.warming])]
    return Work(
        assignment=site.assignment,
        renderings={revision: _rendering(endpoint, revision, region, world) for revision in revisions},
        files={revision: files for revision in revisions if (files := _files(endpoint, revision, world))},
        analysis_run=site.analysis_run,
        autoscale=site.autoscale,
        placed=endpoint.placed is not None,
        request_id=endpoint.request_id,
    )


def complete_slots(endpoint: Endpoint, region: str, view: ObservedState, world: World) -> None:
    """What follows from each slot's revision and count."""
    for slot in endpoint.sites[region].assignment.kept:
        if slot.gpus is None:
            rendering = _rendering(endpoint, slot.revision, region, world)
            slot.gpus, slot.mixed = rendering.gpus, rendering.spot is not None
        slot.config = endpoint.configs.get(slot.revision)
        site, base = endpoint.sites[region], endpoint.intent.on_demand_base if endpoint.intent else 1
        fit_to_capacity(slot, view, 0 if site.tight and slot.revision == site.base else base)


def _layout(assignment: Assignment) -> object:
    slots = [(slot.revision, slot.replicas, slot.weight, slot.removing, slot.config) for slot in assignment.revisions]
    return slots, assignment.path, assignment.labels, assignment.gateway


def _issue(site: ClusterDeployment, before: Assignment | None, floor: int, world: World) -> None:
    """Generations are milliseconds, so that they go on rising when the state table is lost."""
    assignment = site.assignment
    assignment.generation = max(assignment.generation + 1, floor + 1, int(world.now * 1000))
    assignment.start_by = world.now + 300
    issued = [*assignment.issued, assignment.generation]
    assignment.issued = issued if len(issued) <= 2 * ISSUED_KEPT else issued[:ISSUED_KEPT] + issued[-ISSUED_KEPT:]
    site.first_generation = site.first_generation or assignment.generation
    weights = {slot.revision: slot.weight for slot in before.revisions} if before else {}
    if any(slot.weight != weights.get(slot.revision, 0) for slot in assignment.revisions):
        assignment.shift = assignment.generation


def _update(endpoint: Endpoint, region: str, before: Assignment | None, world: World) -> None:
    site, goal, intent = endpoint.sites[region], goal_of(endpoint, region), endpoint.intent
    assignment, view, was_tight = site.assignment, world.view(region, site), site.tight
    if view.current and site.confirmed != assignment.generation:
        site.confirmed = assignment.generation
        world.reactions.append(max(world.now - assignment.generation / 1000, 0))
    if goal and intent:
        assignment.path, assignment.labels = intent.path, intent.labels
        assignment.max_restarts, assignment.drift = intent.max_restarts, intent.drift
        assignment.surge_wait_seconds = intent.policy.surge_wait_seconds
        site.dormant = not goal.replicas and (
            not endpoint.running or (site.dormant and endpoint.replicas_in(region) > 0)
        )
    shift(site, goal, view)
    complete_slots(endpoint, region, view, world)
    assignment.warming = _warming(endpoint, region, world)
    site.autoscale = None if site.dormant else autoscale_of(endpoint, region)
    if site.tight and not was_tight:
        world.announce(EventType.REPLICA_FREED, region=region, message="no spare GPU: one old replica makes room")
    if assignment.promoted and (before is None or before.promoted != assignment.promoted):
        site.namespace = world.revision(assignment.promoted).namespace
    floor = view.observation.newest_generation if view.observation else 0
    if assignment != before or floor > assignment.generation:
        if view.current:
            assignment.issued = [assignment.generation]
        _issue(site, before, floor, world)
        if before and _layout(before) != _layout(assignment):
            site.change = site.change or "update"
    view = world.view(region, site)
    if goal and is_settled(goal, site, view):
        site.change = None
    site.analysis_run = trial_of(endpoint, region, goal is not None and has_arrived(goal, site, view), world)


def update_sites(endpoint: Endpoint, before: Endpoint, world: World) -> None:
    leaving = [region for region in endpoint.sites if region not in endpoint.regions]
    for region in endpoint.sites:
        earlier = before.sites.get(region)
        _update(endpoint, region, earlier.assignment if earlier else None, world)
    empty = [
        region for region in leaving if is_empty(endpoint.sites[region], world.view(region, endpoint.sites[region]))
    ]
    # While an endpoint is being deleted, its finished regions stay on the item as `deleted`.
    if endpoint.desired != "deleted" or empty == leaving:
        for region in empty:
            del endpoint.sites[region]
