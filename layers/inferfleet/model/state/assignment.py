"""What the control plane tells one cluster about one endpoint."""

from pydantic import BaseModel

from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.drift import DriftPolicy
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.engines import Framework
from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.pins import PinRequest


class Gang(BaseModel, frozen=True):
    size: int
    timeout_seconds: int
    worker: Json


class Fetching(BaseModel, frozen=True):
    pin: PinRequest
    identity: str
    runtime: str
    """The name of the runtime's ConfigMap."""
    prefetch: Json | None
    """A Job's spec, if the cluster has a shared cache."""


class Rendering(BaseModel, frozen=True):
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
    """Of a replica."""
    weights: Fetching | None = None
    gang: Gang | None = None
    spot: Json | None = None
    """For `mixed`: the patch that turns the on-demand template into the spot one."""


class RevisionAssignment(BaseModel):
    """One revision's place in a cluster."""

    revision: str
    replicas: int = 0
    weight: float = 0
    served: bool = False
    """It has been promoted, so its namespace has the endpoint's Service and route."""
    draining: bool = False
    """Its weight fell, and the gateway may not have caught up."""
    condemned: bool = False
    """Its rollout failed. It only shrinks from here."""
    removing: bool = False
    lost: int = 0
    """Replicas that have failed for good; the disruption budget does not wait for these."""
    gpus: int | None = None
    """This and `mixed` repeat the rendering, which the control plane seldom reads."""
    mixed: bool = False
    on_demand: int = 0
    spot: int = 0
    limits: dict[str, int] = {}
    """By capacity label, while groups that could not be placed whole have given their GPUs back."""
    config: str | None = None
    """The digest of its `user_config`."""


class Assignment(BaseModel):
    endpoint: str
    generation: int = 0
    issued: list[int] = []
    """The generations that the cluster may be at. Any other means that the state table lost some history."""
    slots: list[RevisionAssignment] = []
    promoted: str | None = None
    warming: str | None = None
    """A revision whose weights are fetched ahead of its wave."""
    shift: int = 0
    """The generation at which weights last moved."""
    path: str = ""
    labels: dict[str, str] = {}
    gateway: Gateway | None = None
    drift: DriftPolicy = DriftPolicy()
    max_restarts: int = 0
    surge_wait_seconds: float = 0

    def slot(self, revision: str | None) -> RevisionAssignment | None:
        return next((slot for slot in self.slots if slot.revision == revision), None)

    @property
    def gpus(self) -> int:
        return sum(slot.replicas * (slot.gpus or 0) for slot in self.slots)

    @property
    def kept(self) -> list[RevisionAssignment]:
        return [slot for slot in self.slots if not slot.removing]


class Autoscale(BaseModel, frozen=True):
    policy: Autoscaling
    count: int
    epoch: int


class Work(BaseModel, frozen=True):
    """All that a cluster's functions need for one endpoint, in one read."""

    assignment: Assignment
    renderings: dict[str, Rendering]
    files: dict[str, dict[str, str]] = {}
    """By revision: what its pods find mounted."""
    trial: AnalysisRun | None = None
    autoscale: Autoscale | None = None
    placed: bool = False
    request_id: str | None = None
    """For the logs."""
