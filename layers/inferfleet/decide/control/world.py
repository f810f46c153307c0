"""What a decision about one endpoint may know and change, beside the endpoint's record."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from inferfleet.model.api.events import EventType
from inferfleet.model.api.settings import Settings
from inferfleet.model.failure import Action, Code, Failure, failure
from inferfleet.model.state.cluster import ClusterRecord
from inferfleet.model.state.endpoint import ClusterDeployment, Endpoint, Reservations, Revision
from inferfleet.model.state.events import Event
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Observation, RevisionStatus, was_applied
from inferfleet.model.state.pins import PinRequest

MISSED_HEARTBEATS = 3


@dataclass(frozen=True)
class Report:
    """What one cluster has stored about one endpoint, and about itself."""

    observation: Observation | None = None
    fault: ApplyFailure | None = None
    heartbeat: Heartbeat | None = None


@dataclass(frozen=True)
class ObservedState:
    """The part of a report that still holds."""

    observation: Observation | None = None
    fault: Failure | None = None
    dark: Failure | None = None
    """Why the cluster cannot be observed."""
    current: bool = False
    """The cluster has this very assignment, and was seen with it."""
    refused: bool = False
    """It was seen with this very assignment, of which it refuses a part."""

    def of(self, revision: str | None) -> RevisionStatus:
        return self.observation.of(revision) if self.observation else RevisionStatus()

    @property
    def routed(self) -> bool:
        return self.current and self.observation is not None and self.observation.routed


def darkness(region: str, heartbeat: Heartbeat | None, since: float, settings: Settings, now: float) -> Failure | None:
    last = heartbeat.at if heartbeat and heartbeat.at else since
    if now - last <= (MISSED_HEARTBEATS + 0.5) * settings.timings.sweep_seconds:
        return None
    cause = heartbeat.failure if heartbeat else None
    why = cause.message if cause else "its sweeps have stopped"
    return failure(cause.code if cause else Code.CLUSTER_UNREACHABLE, f"the cluster in {region} is unreachable: {why}")


@dataclass
class World:
    """Stored things are read on first use, and the decision changes its own copies."""

    settings: Settings
    now: float
    reports: dict[str, Report]
    read_revision: Callable[[str], Revision]
    read_ledger: Callable[[str], Reservations]
    read_cluster: Callable[[str], ClusterRecord]
    read_manifest: Callable[[str], str]
    previewing: bool = False
    """Nothing will be stored, so no pin is waited for."""
    new_manifests: dict[str, str] = field(default_factory=dict)
    pin_requests: list[PinRequest] = field(default_factory=list)
    clusters: dict[str, ClusterRecord] = field(default_factory=dict)
    revisions: dict[str, Revision] = field(default_factory=dict)
    ledgers: dict[str, Reservations] = field(default_factory=dict)
    changed_revisions: set[str] = field(default_factory=set)
    changed_ledgers: set[str] = field(default_factory=set)
    events: list[Event] = field(default_factory=list)
    reactions: list[float] = field(default_factory=list)
    """For each assignment newly seen applied, the seconds since it was decided."""

    @property
    def timestamp(self) -> str:
        return datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds")

    def revision(self, revision: str) -> Revision:
        if revision not in self.revisions:
            self.revisions[revision] = self.read_revision(revision).model_copy(deep=True)
        return self.revisions[revision]

    def store(self, revision: Revision) -> None:
        self.revisions[revision.id] = revision
        self.changed_revisions.add(revision.id)

    def manifest(self, identity: str) -> str:
        return self.new_manifests.get(identity) or self.read_manifest(identity)

    def store_manifest(self, endpoint: Endpoint, identity: str, text: str) -> None:
        if identity not in endpoint.manifests:
            endpoint.manifests.append(identity)
            self.new_manifests[identity] = text

    def ledger(self, name: str) -> Reservations:
        if name not in self.ledgers:
            self.ledgers[name] = self.read_ledger(name).model_copy(deep=True)
        return self.ledgers[name]

    def cluster(self, region: str) -> ClusterRecord:
        if region not in self.clusters:
            self.clusters[region] = self.read_cluster(region)
        return self.clusters[region]

    def announce(self, kind: EventType, **detail: Any) -> None:
        self.events.append(Event(type=kind, detail=detail))

    def view(self, region: str, site: ClusterDeployment) -> ObservedState:
        if region not in self.reports:
            return ObservedState()
        report, assignment = self.reports[region], site.assignment
        observation = report.observation
        if observation and not site.first_generation <= observation.generation <= assignment.generation:
            observation = None
        dark = darkness(region, report.heartbeat, site.since, self.settings, self.now)
        current = not dark and was_applied(assignment, observation)
        fault = report.fault.failure if report.fault and report.fault.generation == assignment.generation else None
        repairing = observation is not None and observation.drift.repair
        fresh = not dark and observation is not None and observation.generation == assignment.generation
        refused = fresh and fault is not None and fault.action is Action.ROLL_BACK
        return ObservedState(observation, None if current and not repairing else fault, dark, current, refused)
