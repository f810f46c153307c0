"""What a cluster's functions report home."""

from pydantic import Field

from inferfleet.model.failure import Failure
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.assignment import Assignment, Rendering, RevisionAssignment, RevisionSource, ScaledCount
from inferfleet.model.state.base import Stored
from inferfleet.model.state.checks import CheckProgress
from inferfleet.model.state.drift import Drift


class OngoingFailure(Stored):
    """Something that is not as assigned. The cluster keeps its clock, so time that nobody saw fails nothing."""

    failure: Failure
    since: float
    final: bool = False
    overdue: bool = False
    """It has outlasted what is normal: the surge wait for a pod that is `contended`, and otherwise the grace time."""
    contended: bool = False
    """The pod waits for something that another pod may hold, such as a GPU, quota, a host port or a volume."""


class SpotStatus(Stored):
    ready: int = 0
    waiting: int = 0
    overdue: bool = False


class PendingEviction(Stored):
    """The node of the endpoint's only replica is being drained."""

    since: float
    overdue: bool = False
    """A standby has had its time to find a node and load."""


class Scaled(Stored):
    epoch: int
    count: int
    reason: str
    moving: bool
    failure: Failure | None = None
    """Why the autoscaler cannot see the load that should make it grow."""


class Bill(Stored):
    gpus: dict[str, int] = Field(default_factory=dict)
    """The GPUs in use, by instance type."""
    per_hour: float | None = None
    """At the prices of when `gpus` last changed, so that prices alone write nothing."""


class CrashedGroup(Stored):
    """A gang's group that has crashed and has not been ready since."""

    capacity: str
    index: int
    leader: str
    """The UID of its latest leader."""
    recreations: int = 0


class RevisionStatus(Stored):
    """One revision's pods, counted in replicas."""

    replicas: int = 0
    """As `RevisionAssignment.replicas` counts them: without standbys, vacancies and cover for spot."""
    ready: int = 0
    pods: int = 0
    """This includes those that are terminating, since they still hold their GPUs."""
    problem: OngoingFailure | None = None
    weights: str | None = None
    """Where its pods got their weights."""
    spot: SpotStatus | None = None
    ready_groups: dict[str, list[int]] = Field(default_factory=dict)
    """For a gang, by capacity label: the indexes of its ready groups, in order."""
    limits: dict[str, int] = Field(default_factory=dict)
    limited_until: float = 0
    restart: list[tuple[str, str]] = Field(default_factory=list)
    """The name and UID of each leader whose group is to start again."""
    crashed: list[CrashedGroup] = Field(default_factory=list)
    runtime_missing: bool = False
    """A pod waits for the weight runtime's ConfigMap, which someone deleted."""


class Found(Stored):
    """A revision as its workload describes it, for a control plane that has lost track of it."""

    generation: int
    assigned: RevisionAssignment
    promoted: bool
    gateway: str | None
    rendering: Rendering
    files: dict[str, str]
    source: RevisionSource | None = None
    scaled: ScaledCount | None = None
    routed: bool = False
    """The router alone carries its requests."""


NO_PODS = RevisionStatus()


class Observation(Stored):
    generation: int
    """The generation of the assignment that the cluster was compared with."""
    applied: bool
    """The cluster has exactly that assignment's objects."""
    absent: bool = False
    """The cluster has none of its objects, and creates them only for a new generation. See `Assignment.start_by`."""
    revisions: dict[str, RevisionStatus] = Field(default_factory=dict)
    routed: bool = False
    route_problem: OngoingFailure | None = None
    shift: int = 0
    shift_routed_at: float | None = None
    drained: bool = False
    """The weights of `shift` have been in force for the drain time."""
    found: list[Found] = Field(default_factory=list)
    newest_generation: int = 0
    """The highest on any object, when that is above the assignment's."""
    checks: CheckProgress | None = None
    verdict: Verdict | None = None
    warming: str | None = None
    """How the fetch ahead of a wave stands."""
    cached: list[str] = Field(default_factory=list)
    """The identities of weights that were seen in the shared cache."""
    scaled: Scaled | None = None
    eviction: PendingEviction | None = None
    bill: Bill = Field(default_factory=Bill)
    drift: Drift = Field(default_factory=Drift)
    changed_at: float = 0

    def of(self, revision: str | None) -> RevisionStatus:
        return self.revisions.get(revision or "", NO_PODS)


def was_applied(assignment: Assignment, observation: Observation | None) -> bool:
    return observation is not None and observation.applied and observation.generation == assignment.generation


class ApplyFailure(Stored):
    """Why an assignment could not be applied."""

    generation: int | None
    """None if the assignment could not even be read."""
    failure: Failure


MOST_ORPHANS = 500


class Heartbeat(Stored):
    at: float | None = None
    """The time of the last sweep that saw the cluster."""
    tried_at: float = 0
    failure: Failure | None = None
    """Why the latest sweep did not."""
    gpus: int = 0
    """The GPUs assigned to endpoints that name this region. Those of placed endpoints are in its reservations."""
    cached: list[str] = []
    orphans: list[str] = []
    """Up to `MOST_ORPHANS` endpoints that have objects of ours here and no assignment."""
    paths: dict[str, str] = {}
    """By endpoint: custom ingress paths that are routed here by objects which no assignment accounts for."""
    router_replicas: int | None = None
    """How many pods the router is to have. 0 means that it is to be removed, and None that there is none."""
    unknown_keys: list[str] = []
    """Keys that the router has in a newer state than the state table."""
