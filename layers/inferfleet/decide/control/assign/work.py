"""Puts together all that a cluster needs for one endpoint, rendering each revision for it once."""

from dataclasses import dataclass, field

from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.decide.render.pod import render
from inferfleet.model.names import CONFIG_FILE, MANIFEST_FILE
from inferfleet.model.state import keys
from inferfleet.model.state.assignment import Rendering, RevisionSource, Work
from inferfleet.model.state.base import Stored
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.revision import Revision


@dataclass(frozen=True)
class Renderer:
    snapshot: Snapshot
    record: Endpoint
    rendered: dict[str, Revision] = field(default_factory=dict)
    """The revisions that have gained a rendering, and so have to be stored again."""

    @property
    def rows(self) -> dict[Key[Stored], Stored]:
        return {keys.revision(self.record.name, id): revision for id, revision in self.rendered.items()}

    def rendering(self, revision_id: str, cluster: str) -> Rendering:
        revision = self.rendered.get(revision_id) or self.snapshot.revision(revision_id)
        if cluster not in revision.renderings:
            settings, placed = self.snapshot.settings, self.record.allocations.placed
            choice = placed.choice(settings.region_of(cluster)) if placed else None
            rendering = render(self.record.name, revision, settings, cluster, choice)
            revision = self.rendered[revision_id] = revision.but(renderings=revision.renderings | {cluster: rendering})
        return revision.renderings[cluster]

    def work(self, cluster: str, deployment: ClusterDeployment) -> Work:
        assignment, record = deployment.assignment, self.record
        ids = [*(one.revision for one in assignment.revisions), *filter(None, [assignment.warming])]
        self.snapshot.require(keys.revision(record.name, id) for id in ids)
        revisions = [self.snapshot.revision(id) for id in ids]
        return Work(
            assignment=assignment,
            renderings={id: self.rendering(id, cluster) for id in ids},
            sources={one.id: source for one in revisions if (source := self._source(one))},
            files={one.id: files for one in revisions if (files := self._files(one))},
            check_run=deployment.check_run,
            analysis_run=deployment.analysis_run,
            autoscale=deployment.autoscale,
            placed=record.allocations.reserves_in(cluster),
            request_id=record.accepted.request_id,
        )

    def _source(self, revision: Revision) -> RevisionSource | None:
        if revision.spec is None:
            return None
        pin = self.record.accepted.pin(revision.id)
        failed = pin if pin and pin.failure and not revision.weights else None
        return RevisionSource(
            spec=revision.spec, origin=revision.origin, pinned_source=revision.pinned_source, failed_pin=failed
        )

    def _files(self, revision: Revision) -> dict[str, str]:
        files = {CONFIG_FILE: revision.config} if revision.config else {}
        if revision.weights and revision.weights in self.record.accepted.manifests:
            files[MANIFEST_FILE] = self.snapshot.existing(keys.manifest(self.record.name, revision.weights)).text
        return files
