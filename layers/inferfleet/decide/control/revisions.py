"""Makes an item's revisions known to the record, and forgets those that nothing uses."""

import json

from inferfleet.decide.control.world import World
from inferfleet.decide.render.pod import revision_of
from inferfleet.decide.render.weights_pod import VIEW
from inferfleet.model.api.item import Item
from inferfleet.model.api.spec import Spec
from inferfleet.model.names import digest
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.pins import Pin
from inferfleet.weights.manifest import Manifest


def configure(endpoint: Endpoint, revision: str, config: str | None, world: World) -> None:
    if (config and digest(config)) != endpoint.configs.get(revision):
        world.store(world.revision(revision).model_copy(update={"config": config}))
        endpoint.configs.pop(revision, None)
        endpoint.configs |= {revision: digest(config)} if config else {}


def _pinned_source(source: str, manifest: Manifest) -> str:
    if manifest.commit:
        return f"{manifest.source}@{manifest.commit}"
    # What is left of the source names the file, where it is a single one.
    return f"{VIEW}/model{source.rstrip('/').removeprefix(manifest.source)}"


def register(endpoint: Endpoint, item: Item, spec: Spec, pin: Pin | None, world: World) -> str:
    revision = revision_of(endpoint.name, item.namespace, spec, item.placement, pin.identity if pin else None)
    known = revision.id in endpoint.revisions
    if not known or (revision.id != endpoint.target and world.revision(revision.id).spec is None):
        if pin and pin.identity:
            revision.pin = pin.request
            revision.pinned_source = _pinned_source(pin.request.source, Manifest.loads(world.manifest(pin.identity)))
        if known:
            adopted = world.revision(revision.id)
            revision.renderings, revision.config = adopted.renderings, adopted.config
        endpoint.revisions += [] if known else [revision.id]
        world.store(revision)
    if pin:
        endpoint.pins[pin.request.key] = pin
        endpoint.pin_of.setdefault(revision.id, pin.request.key)
    config = json.dumps(spec.user_config, sort_keys=True, ensure_ascii=False) if spec.user_config else None
    configure(endpoint, revision.id, config, world)
    return revision.id


def forget_unused(endpoint: Endpoint) -> None:
    intent = endpoint.intent
    used = {endpoint.good, endpoint.previous_good, endpoint.target, *(entry.revision for entry in endpoint.history)}
    if intent:
        used |= {intent.revision, intent.canary.revision if intent.canary else None}
    for site in endpoint.sites.values():
        used |= {site.good, site.base, site.assignment.warming, *(slot.revision for slot in site.assignment.revisions)}
    endpoint.revisions = [] if endpoint.gone else [revision for revision in endpoint.revisions if revision in used]
    endpoint.configs = {revision: one for revision, one in endpoint.configs.items() if revision in endpoint.revisions}
    endpoint.pin_of = {revision: key for revision, key in endpoint.pin_of.items() if revision in endpoint.revisions}
    keys = {*endpoint.pin_of.values(), *endpoint.wanted_pins}
    endpoint.pins = {key: pin for key, pin in endpoint.pins.items() if key in keys}
    identities = {pin.identity for pin in endpoint.pins.values()}
    endpoint.manifests = [identity for identity in endpoint.manifests if identity in identities]
