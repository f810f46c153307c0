"""What a cluster's functions report home."""

from pydantic import BaseModel

from inferfleet.model.failure import Failure
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.assignment import Assignment, Rendering, RevisionAssignment
from inferfleet.model.state.drift import Drift


class OngoingFailure(BaseModel, frozen=True):
    """Something that is not as assigned. The cluster keeps its clock, so time that nobody saw fails nothing."""

    failure: Failure
    since: float
    final: bool = False
    overdue: bool = False
    """It has outlasted what is normal: the surge wait for a pod with no room, else the grace time."""


class Spot(BaseModel, frozen=True):
    ready: int = 0
    waiting: int = 0
    overdue: bool = False


class Scaled(BaseModel, frozen=True):
    epoch: int
    count: int
    reason: str
    moving: bool


class Bill(BaseModel, frozen=True):
    gpus: dict[str, int] = {}
    """In use, by instance type."""
    per_hour: float | None = None
    """At the prices of when `gpus` last changed, so that prices alone write nothing."""


class RevisionStatus(BaseModel, frozen=True):
    """One revision's pods."""

    replicas: int = 0
    ready: int = 0
    pods: int = 0
    """With those that are terminating, since they still hold their GPUs."""
    trouble: OngoingFailure | None = None
    weights: str | None = None
    """Where its pods got their weights."""
    spot: Spot | None = None
    limits: dict[str, int] = {}
    limited_until: float = 0
    restart: list[tuple[str, str]] = []
    """The name and UID of each leader whose group is to start again."""


class Found(BaseModel, frozen=True):
    """A revision as its Deployment describes it, for a control plane that has lost track of it."""

    generation: int
    slot: RevisionAssignment
    promoted: bool
    gateway: str | None
    rendering: Rendering
    files: dict[str, str]


class Observation(BaseModel, frozen=True):
    generation: int
    """Of the assignment that the cluster was compared with."""
    applied: bool
    """The cluster has exactly that assignment's objects."""
    revisions: dict[str, RevisionStatus] = {}
    routed: bool = False
    route_trouble: OngoingFailure | None = None
    shift: int = 0
    shift_routed_at: float | None = None
    drained: bool = False
    """The weights of `shift` have been in force for the drain time."""
    found: list[Found] = []
    newest_generation: int = 0
    """The highest on any object, when that is above the assignment's."""
    verdict: Verdict | None = None
    warming: str | None = None
    """How the fetch ahead of a wave stands."""
    cached: list[str] = []
    """Identities seen in the shared cache."""
    scaled: Scaled | None = None
    bill: Bill = Bill()
    drift: Drift = Drift()
    changed_at: float = 0

    def seen(self, revision: str | None) -> RevisionStatus:
        return self.revisions.get(revision or "", RevisionStatus())


class ApplyFailure(BaseModel, frozen=True):
    """Why an assignment could not be applied."""

    generation: int
    failure: Failure


class Heartbeat(BaseModel, frozen=True):
    at: float | None = None
    """The last sweep that saw the cluster."""
    tried_at: float = 0
    failure: Failure | None = None
    """Why the latest sweep did not."""
    gpus: int = 0
    """Assigned to endpoints that name this region. Placed ones are in its ledger."""
    cached: list[str] = []
    orphans: list[str] = []
    """Endpoints that have objects of ours here and no assignment."""


def was_applied(assignment: Assignment, observation: Observation | None) -> bool:
    return observation is not None and observation.applied and observation.generation == assignment.generation
