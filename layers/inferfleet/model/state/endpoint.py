"""The control plane's record of one endpoint. Each phase of the decision writes one part of it."""

from pydantic import Field

from inferfleet.model.api.status import RegionStatus, Status
from inferfleet.model.state.accepted import Accepted
from inferfleet.model.state.base import Stored, Versioned
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.placement import Allocations
from inferfleet.model.state.reservations import Holding
from inferfleet.model.state.rollout import Override, Releases
from inferfleet.model.state.router import EndpointListing

# Events, and the records of deleted endpoints, are kept this long.
RETENTION_SECONDS = 30 * 86400


class Report(Stored):
    """The report phase's part: what users have been told."""

    status: Status | None = None
    region_status: dict[str, RegionStatus] = Field(default_factory=dict)
    drift_announced: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """By cluster: the time of the last finding, and the end of the last back-off, that went out as events."""


class Footprint(Stored):
    """What the endpoint has in the state table outside its record. Each transaction brings this up to date."""

    rows: list[str] = Field(default_factory=list)
    """The names of its stored revisions and manifests."""
    claims: dict[str, str] = Field(default_factory=dict)
    """The path, the model names and the gateways that it holds, by the name of their `Reservations`."""
    holdings: dict[str, Holding] = Field(default_factory=dict)
    """Its GPUs, by cluster."""
    listing: EndpointListing | None = None
    left_at: float = 0
    """When it last left a cluster. Sweeps from before this may list objects that are gone by now."""


class Endpoint(Versioned):
    name: str
    accepted: Accepted = Field(default_factory=Accepted)
    allocations: Allocations = Field(default_factory=Allocations)
    releases: Releases = Field(default_factory=Releases)
    deployments: dict[str, ClusterDeployment] = Field(default_factory=dict)
    """By cluster. This includes those that are being emptied."""
    report: Report = Field(default_factory=Report)
    footprint: Footprint = Field(default_factory=Footprint)

    @property
    def gone(self) -> bool:
        return self.accepted.desired == "deleted" and not self.deployments

    @property
    def short_lived(self) -> bool:
        return self.gone

    @property
    def override(self) -> Override | None:
        override, intent = self.releases.override, self.accepted.intent
        return override if override and intent and override.item_revision == intent.revision else None

    @property
    def target(self) -> str | None:
        """The revision that should end up serving."""
        chosen = self.override or self.accepted.intent
        return chosen.revision if chosen else None

    @property
    def serving_revisions(self) -> set[str | None]:
        baselines = self.releases.baselines.values()
        return {self.releases.stable, *(revision for one in baselines for revision in (one.stable, one.serving))}

    @property
    def model_names(self) -> list[str]:
        """What callers may give as `model`. A name stays until a revision of another has replaced it everywhere."""
        if not (intent := self.accepted.intent) or not intent.model_names:
            return []
        in_use = {intent.revision, *self.serving_revisions}
        return list(dict.fromkeys(name for revision, name in intent.model_names.items() if revision in in_use))

    @property
    def running(self) -> bool:
        """Whether it has replicas somewhere, or its autoscaler may give it some."""
        intent = self.accepted.intent
        autoscaled = intent is not None and intent.autoscaling is not None and self.accepted.desired == "serve"
        return autoscaled or any(allocation.replicas for allocation in self.allocations.clusters.values())

    @property
    def rolling_clusters(self) -> list[str]:
        """The clusters that a new revision goes to."""
        outgrown = self.allocations.placed.outgrown if self.allocations.placed else ()
        return [cluster for region, cluster in self.allocations.homes.items() if region not in outgrown]

    def has(self, cluster: str, revision: str | None) -> bool:
        """Whether the cluster's stable revision is this one, or differs only by restarts that are not asked of it."""
        baseline, allocation = self.releases.baselines.get(cluster), self.allocations.clusters[cluster]
        return baseline is not None and self.accepted.satisfies(baseline.stable, revision, allocation.region)

    @property
    def execution(self) -> str | None:
        """The name of the Step Functions execution that drives the active rollout."""
        rollout = self.releases.active
        return f"{self.name[:50]}-{rollout.id}-{rollout.attempt}" if rollout else None
