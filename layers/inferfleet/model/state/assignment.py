"""What the control plane tells one cluster about one endpoint."""

from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.drift import DriftPolicy
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.engines import Framework
from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.base import Stored
from inferfleet.model.state.checks import CheckRun
from inferfleet.model.state.pins import Pin, PinRequest
from inferfleet.model.state.router import RouterAssignment


class Gang(Stored):
    size: int
    timeout_seconds: int
    worker: Json


class Fetching(Stored):
    pin: PinRequest
    identity: str
    runtime: str
    """The name of the weight runtime's ConfigMap."""
    prefetch: Json | None
    """A Job's spec, if the cluster has a shared cache."""


class Rendering(Stored):
    """A revision's pod for one cluster. It is made once, so that newer defaults restart nothing."""

    namespace: str
    framework: Framework
    template: Json
    port: int
    extra_ports: list[Json]
    health_path: str
    startup_seconds: int
    shutdown_seconds: int
    gpus: int
    """The GPUs of one replica."""
    weights: Fetching | None = None
    gang: Gang | None = None
    spot: Json | None = None
    """For `mixed`: the patch that turns the on-demand template into the spot one."""

    @property
    def pods_per_replica(self) -> int:
        return self.gang.size if self.gang else 1


class RevisionSource(Stored):
    """What a revision was made from. Its workloads carry this, so that it can be rendered again after a lost table."""

    spec: Json
    origin: str | None = None
    pinned_source: str | None = None
    failed_pin: Pin | None = None
    """The pin whose failure left the loading of `model_source` to the engine."""


class RevisionAssignment(Stored):
    """One revision's replicas and share of the traffic in a cluster."""

    revision: str
    replicas: int = 0
    weight: float = 0
    served: bool = False
    """It has been promoted, so its namespace has the endpoint's Service and route."""
    draining: bool = False
    """Its weight fell, and the gateway may not have caught up."""
    aborted: bool = False
    """Its rollout failed, so its traffic is cut at once. A person's `abort` drains it, and does not set this."""
    withheld: bool = False
    """It has yet to pass its checks, so no request may reach it, even if it has all the weight."""
    removing: bool = False
    lost: int = 0
    """Replicas that have failed for good. The disruption budget does not wait for these."""
    standby: int = 0
    """Replicas that run on top of `replicas` while the endpoint's only one waits to be evicted."""
    cover: int = 0
    """The allocation's `cover`. The workloads carry it, so that it outlives the state table."""
    gpus: int | None = None
    """This and `mixed` repeat the rendering, which the control plane seldom reads."""
    mixed: bool = False
    on_demand: int = 0
    """This and `spot` split a `mixed` revision's replicas, and its standby, between its two workloads."""
    spot: int = 0
    limits: dict[str, int] = {}
    """By capacity label: the most groups to ask for, while groups that could not be placed have given their GPUs up."""
    vacancies: dict[str, int] = {}
    """By capacity label: unready groups that a gang keeps on top of its count.

    A LeaderWorkerSet shrinks from its last group, so it cannot drop a sick group that comes before a ready one.
    """
    config: str | None = None
    """The digest of its `user_config`."""


class ScaledCount(Stored):
    """A count that the autoscaler chose. The workloads carry it, so that it outlives the state table."""

    replicas: int
    written: int | None = None
    """The item's own count at the time. An item with another one has overruled the autoscaler."""


class Assignment(Stored):
    endpoint: str
    generation: int = 0
    issued: list[int] = []
    """The generations that the cluster may be at. Any other means that the state table lost some history."""
    start_by: float = 0
    """After this time, a cluster that has none of the endpoint's objects creates none, and reports them `absent`.

    The assignment may come from a restored table, and only the control plane can see whether an item asks for it.
    """
    revisions: list[RevisionAssignment] = []
    promoted: str | None = None
    warming: str | None = None
    """A revision whose weights are fetched ahead of its wave."""
    shift: int = 0
    """The generation at which weights last moved."""
    evictable: bool = False
    """No standby became ready in time, so the disruption budget lets the only replica go."""
    scaled: ScaledCount | None = None
    path: str = ""
    labels: dict[str, str] = {}
    gateway: Gateway | None = None
    router: RouterAssignment | None = None
    drift: DriftPolicy = DriftPolicy()
    max_restarts: int = 0
    surge_wait_seconds: float = 0

    def revision(self, revision: str | None) -> RevisionAssignment | None:
        return next((assigned for assigned in self.revisions if assigned.revision == revision), None)

    @property
    def through_router(self) -> bool:
        """Whether the router alone carries its requests."""
        return self.router is not None and self.router.handover is None

    @property
    def splits_by_weight(self) -> bool:
        """Otherwise one Service has every revision's pods, and each ready pod gets its share."""
        return self.gateway is not None or self.through_router

    @property
    def needs_drains(self) -> bool:
        """Whether any request follows the weights, as some do during a handover from or to a bare Service."""
        return self.gateway is not None or self.router is not None

    @property
    def gpus(self) -> int:
        return sum(assigned.replicas * (assigned.gpus or 0) for assigned in self.revisions)

    @property
    def kept(self) -> list[RevisionAssignment]:
        return [assigned for assigned in self.revisions if not assigned.removing]


class Autoscale(Stored):
    policy: Autoscaling
    count: int
    epoch: int
    """This changes whenever the user sets a count, which the autoscaler then goes on from."""
    floor: int = 0
    cover: int = 0
    """This and `floor` are the allocation's."""

    @property
    def in_force(self) -> Autoscaling:
        least, most = max(self.policy.min_replicas, self.floor), self.policy.max_replicas + self.cover
        return self.policy.model_copy(update={"min_replicas": least, "max_replicas": most})


class Work(Stored):
    """All that a cluster's functions need for one endpoint, in one read."""

    assignment: Assignment
    renderings: dict[str, Rendering]
    sources: dict[str, RevisionSource] = {}
    files: dict[str, dict[str, str]] = {}
    """By revision: what its pods find mounted."""
    check_run: CheckRun | None = None
    analysis_run: AnalysisRun | None = None
    autoscale: Autoscale | None = None
    placed: bool = False
    request_id: str | None = None
    """The write that led to this, for the logs."""
