"""The revisions and pins that an endpoint knows."""

import json
from dataclasses import dataclass, field

from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.decide.render.pod import revision_of
from inferfleet.decide.render.weights_pod import VIEW
from inferfleet.model.api.item import Item
from inferfleet.model.api.spec import Spec
from inferfleet.model.names import CONFIG_FILE, MANIFEST_FILE, digest
from inferfleet.model.state import keys
from inferfleet.model.state.accepted import RevisionSummary
from inferfleet.model.state.base import Stored
from inferfleet.model.state.keys import Key
from inferfleet.model.state.observation import Found
from inferfleet.model.state.pins import Pin, PinRequest
from inferfleet.model.state.revision import Revision, StoredManifest
from inferfleet.weights.manifest import Manifest


@dataclass
class Catalog:
    """The accept phase's working copy, with the rows and the requests that it has added."""

    snapshot: Snapshot
    revisions: dict[str, RevisionSummary]
    pins: dict[str, Pin]
    wanted_pins: list[str]
    rows: dict[Key[Stored], Stored] = field(default_factory=dict)
    pin_requests: list[PinRequest] = field(default_factory=list)

    def revision(self, revision: str) -> Revision:
        return self.snapshot.with_rows(self.rows).revision(revision)

    def _store(self, revision: Revision, pin: str | None) -> None:
        self.rows[keys.revision(self.snapshot.record.name, revision.id)] = revision
        self.revisions[revision.id] = RevisionSummary(
            config=revision.config and digest(revision.config),
            pin=pin,
            renderable=revision.spec is not None,
            origin=revision.origin,
            restart=(revision.spec or {}).get("restart", {}),
        )

    def keep_manifest(self, request: PinRequest, text: str) -> None:
        manifest = Manifest.loads(text)
        pin = Pin(request=request, asked_at=self.snapshot.now, identity=manifest.identity, size=manifest.size)
        self.pins[request.key] = pin
        self.rows[keys.manifest(self.snapshot.record.name, manifest.identity)] = StoredManifest(text=text)

    def register(self, item: Item, spec: Spec, pin: Pin | None) -> str:
        """Makes the revision that this spec asks for known, and returns its id."""
        name = self.snapshot.record.name
        revision = revision_of(name, item.namespace, spec, item.placement, pin.identity if pin else None)
        known = self.revisions.get(revision.id)
        if known is None or not known.renderable:
            if pin and pin.identity:
                text = self.snapshot.with_rows(self.rows).existing(keys.manifest(name, pin.identity)).text
                revision = revision.but(
                    pin=pin.request, pinned_source=_pinned_source(pin, Manifest.loads(text)), weights_bytes=pin.size
                )
            if known:
                revision = revision.but(renderings=self.revision(revision.id).renderings)
            self._store(revision, (known and known.pin) or (pin.request.key if pin else None))
        if pin:
            self.pins[pin.request.key] = pin
        self.configure(revision.id, spec)
        return revision.id

    def configure(self, revision: str, spec: Spec) -> None:
        """Gives this spec's `user_config` to a revision, and to those that differ from it only by a restart."""
        config = json.dumps(spec.user_config, sort_keys=True, ensure_ascii=False) if spec.user_config else None
        origin = self.revisions[revision].origin or revision
        for id, known in list(self.revisions.items()):
            if (known.origin or id) == origin and (config and digest(config)) != known.config:
                self._store(self.revision(id).but(config=config), known.pin)

    def learn(self, cluster: str, found: Found) -> bool:
        """Takes in a revision that runs in a cluster, and says whether any of that was news."""
        id, rendering, source = found.assigned.revision, found.rendering, found.source
        summary, weights = self.revisions.get(id), rendering.weights
        known = self.revision(id) if summary else None
        revision = known or Revision(
            id=id,
            namespace=rendering.namespace,
            spec=source and source.spec,
            origin=source and source.origin,
            pin=weights and weights.pin,
            weights=weights and weights.identity,
            pinned_source=source and source.pinned_source,
            config=found.files.get(CONFIG_FILE),
        )
        revision = revision.but(renderings=revision.renderings | {cluster: rendering})
        key = summary.pin if summary else None
        # Its pin is adopted too. Pinning again could find newer weights, and start a rollout that nobody asked for.
        if known is None and weights and MANIFEST_FILE in found.files:
            self.keep_manifest(weights.pin, found.files[MANIFEST_FILE])
            key = weights.pin.key
        elif known is None and source and source.failed_pin:
            self.pins[key := source.failed_pin.request.key] = source.failed_pin
        if revision is not known:
            self._store(revision, key)
        return revision is not known

    def forget_all_but(self, used: set[str | None]) -> None:
        self.revisions = {revision: summary for revision, summary in self.revisions.items() if revision in used}
        wanted = {*(summary.pin for summary in self.revisions.values()), *self.wanted_pins}
        self.pins = {key: pin for key, pin in self.pins.items() if key in wanted}


def _pinned_source(pin: Pin, manifest: Manifest) -> str:
    if manifest.commit:
        return f"{manifest.source}@{manifest.commit}"
    # If the source is a single file, what is left of it after the manifest's folder is that file's name.
    return f"{VIEW}/model{pin.request.source.rstrip('/').removeprefix(manifest.source)}"
