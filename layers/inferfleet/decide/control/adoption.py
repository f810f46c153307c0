"""Learns from the clusters what serves: after a first start, and after the state table lost some history."""

from inferfleet.decide.control import history
from inferfleet.decide.control.claims import gateway_for
from inferfleet.decide.control.pinning import keep_manifest
from inferfleet.decide.control.revisions import configure
from inferfleet.decide.control.world import World
from inferfleet.model.api.events import EventType
from inferfleet.model.failure import FailureError
from inferfleet.model.names import CONFIG_FILE, MANIFEST_FILE
from inferfleet.model.state.endpoint import ClusterDeployment, Endpoint, Revision
from inferfleet.model.state.observation import Found


def adopt(endpoint: Endpoint, world: World) -> None:
    for region, site in endpoint.sites.items():
        observation = world.view(region, site).observation
        if observation and observation.found and observation.generation == site.assignment.generation:
            _adopt(endpoint, region, site, observation.found, world)


def _adopt(endpoint: Endpoint, region: str, site: ClusterDeployment, found: list[Found], world: World) -> None:
    for one in sorted(found, key=lambda one: one.promoted):
        name = one.assigned.revision
        if name in endpoint.revisions:
            revision = world.revision(name)
        else:
            revision = Revision(id=name, namespace=one.rendering.namespace, spec=None)
            endpoint.revisions.append(name)
        revision.renderings[region] = one.rendering
        revision.weights = one.rendering.weights.identity if one.rendering.weights else None
        world.store(revision)
        if revision.spec is None:
            configure(endpoint, name, one.files.get(CONFIG_FILE), world)
        if (weights := one.rendering.weights) and MANIFEST_FILE in one.files:
            # The source may have moved since; what serves is the pin that the user never asked to change.
            keep_manifest(endpoint, weights.pin, one.files[MANIFEST_FILE], world)
            endpoint.pin_of[name], endpoint.fingerprint = weights.pin.key, ""
    promoted = max(found, key=lambda one: (one.promoted, one.generation, one.assigned.weight))
    assignment = site.assignment
    assignment.revisions = list(
        {
            one.assigned.revision: one.assigned.model_copy() for one in sorted(found, key=lambda one: one.generation)
        }.values()
    )
    if abs(sum(slot.weight for slot in assignment.revisions) - 100) > 1e-6:
        for slot in assignment.revisions:
            slot.weight = 100 if slot.revision == promoted.assigned.revision else 0
    for slot in assignment.revisions:
        slot.served |= slot.revision == promoted.assigned.revision
        # The route may not yet have had the weights that the Deployments tell of.
        slot.draining = len(assignment.revisions) > 1
    if endpoint.intent and endpoint.intent.autoscaling:
        # A rollout splits the count over revisions, while a held canary's pods come on top of it.
        beside = {endpoint.intent.canary.revision} - {promoted.assigned.revision} if endpoint.intent.canary else set()
        site.scaled = sum(slot.replicas for slot in assignment.revisions if slot.revision not in beside)
        endpoint.intent = endpoint.intent.model_copy(update={"scale_epoch": endpoint.intent.scale_epoch + 1})
    assignment.issued = sorted({one.generation for one in found})
    assignment.promoted = site.good = site.base = promoted.assigned.revision
    try:
        assignment.gateway = gateway_for(endpoint, region, world, promoted.gateway)
    except FailureError:
        assignment.gateway = gateway_for(endpoint, region, world)
    world.announce(EventType.ADOPTED, region=region, revision=promoted.assigned.revision)


def note_good(endpoint: Endpoint, world: World) -> None:
    """A first revision is good once it serves anywhere; later ones have to get through a rollout."""
    sites = {region: endpoint.sites[region] for region in endpoint.rolling_regions}
    for region, site in sites.items():
        view, slot = world.view(region, site), site.assignment.revision(site.assignment.promoted)
        if site.good is None and slot and not slot.removing and view.current and view.of(slot.revision).ready:
            site.good = site.base = slot.revision
            if endpoint.good is None and world.revision(slot.revision).spec is not None:
                _set_good(endpoint, slot.revision)
    for site in sites.values():
        if site.good is None:
            site.good = site.base = endpoint.good
    target = endpoint.target
    if target and sites and target != endpoint.good and all(site.good == target for site in sites.values()):
        _set_good(endpoint, target)


def _set_good(endpoint: Endpoint, revision: str) -> None:
    endpoint.previous_good, endpoint.good = endpoint.good, revision
    history.conclude(endpoint, revision, "completed")
