"""The control plane's record of one endpoint."""

from typing import Literal

from pydantic import BaseModel

from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.drift import DriftPolicy
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.api.status import CommandStatus, PlacementStatus, RegionStatus, Status
from inferfleet.model.base import Json
from inferfleet.model.failure import Failure
from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.assignment import Assignment, Autoscale, Rendering
from inferfleet.model.state.pins import Pin, PinRequest
from inferfleet.model.state.placement import Placed

# For events, and for the records of deleted endpoints.
RETENTION_SECONDS = 30 * 86400

Change = Literal["create", "update", "up", "down", "auto_up", "auto_down"]
Outcome = Literal["started", "completed", "failed", "superseded"]


class Revision(BaseModel):
    id: str
    namespace: str
    spec: Json | None
    """The replace-class fields; None for a revision that was adopted from a cluster."""
    renderings: dict[str, Rendering] = {}
    pin: PinRequest | None = None
    weights: str | None = None
    """The identity of its manifest."""
    pinned_source: str | None = None
    """What the engine is given in place of `model_source`."""
    config: str | None = None
    """Its `user_config`, which is no part of its name. Another revision's coming leaves it as it is."""


class StoredManifest(BaseModel, frozen=True):
    text: str


class Held(BaseModel, frozen=True):
    """A canary that stays at its weight."""

    revision: str
    weight: float
    replicas: int | None


class Intent(BaseModel, frozen=True):
    """The last item that was accepted."""

    revision: str
    canary: Held | None
    replicas: int | None
    regional_replicas: dict[str, int]
    autoscaling: Autoscaling | None
    scale_epoch: int
    on_demand_base: int
    regions: list[str]
    placement: Placement | None
    path: str
    labels: dict[str, str]
    batch_fraction: float | None
    max_restarts: int
    policy: RolloutPolicy
    drift: DriftPolicy
    rest: Json
    """The item as written, less what its revision holds."""

    def replicas_in(self, region: str, scaled: int | None) -> int:
        """`scaled` is the autoscaler's last count there, if the user has set none since."""
        count = self.regional_replicas.get(region, self.replicas or 0) if scaled is None else scaled
        policy = self.autoscaling
        return min(max(count, policy.min_replicas), policy.max_replicas) if policy else count


class Tombstone(BaseModel, frozen=True):
    """What a deleted endpoint can be restored from."""

    item: Json
    expires: float


class ClusterDeployment(BaseModel):
    """The endpoint in one region."""

    assignment: Assignment
    analysis_run: AnalysisRun | None = None
    autoscale: Autoscale | None = None
    scaled: int | None = None
    since: float
    namespace: str = ""
    """Of the promoted revision."""
    confirmed: int = 0
    """The last generation seen applied."""
    drift_announced: float = 0
    fight_announced: float = 0
    first_generation: int = 0
    """Observations from before this belong to an earlier life of the endpoint."""
    good: str | None = None
    """What a failure goes back to."""
    base: str | None = None
    """What serves while the region waits for its wave: `good`, or what a superseded rollout left."""
    change: Change | None = "create"
    """What was asked for and has not been seen complete."""
    dormant: bool = False
    """It has had no replicas since it was stopped, so it need not start anything before its wave."""
    tight: int = 0
    """Not 0 when there is no spare GPU: the new replicas that fit once one old replica has made room."""
    tight_at: int = 0
    """The replica count at which that was found. A lower one leaves a GPU spare."""
    room: int = 0
    """For the present rollout: the replicas that the cluster has room for, if that is fewer than are wanted."""

    @property
    def orders(self) -> tuple[object, ...]:
        """What its cluster is told."""
        return self.assignment, self.analysis_run, self.autoscale


class Rollout(BaseModel):
    id: str
    revision: str
    held: bool = False
    outcome: Outcome = "started"
    direct: bool = False
    """No canary steps and no bake: each wave only has to become ready."""
    wave: list[str] = []
    done: list[str] = []
    unopposed: list[str] = []
    """Regions where nothing served when their wave began, so that there is nothing to compare with."""
    waves_begun: int = 0
    stage: int = 0
    """The index into the policy's steps; past their end, 100% and the bake."""
    step: int = 0
    approved: bool = False
    paused: bool = False
    inherited: Held | None = None
    """The held canary whose warm pods this rollout promotes."""
    warm: list[str] = []
    """The regions that have those pods."""
    attempt: int = 0
    token: str | None = None
    """The state machine waits on this until a step is due."""

    @property
    def active(self) -> bool:
        return self.outcome == "started"


class Entry(BaseModel):
    """A line of the history."""

    revision: str
    image: str | None
    at: str
    by: str | None
    request_id: str | None
    outcome: Outcome = "started"
    message: str = ""
    evidence: dict[str, dict[str, float]] = {}


class Failed(BaseModel, frozen=True):
    revision: str
    failure: Failure


class Override(BaseModel, frozen=True):
    """A command's choice of revision. It stands until the item's own revision changes."""

    item_revision: str
    revision: str
    rollback: bool
    """Otherwise it is a held canary's promotion."""


class Endpoint(BaseModel):
    name: str
    version: int = 0
    fingerprint: str = ""
    request_id: str | None = None
    author: str | None = None
    desired: Literal["serve", "stopped", "deleted"] = "serve"
    gone: bool = False
    keepsake: Tombstone | None = None
    intent: Intent | None = None
    refusal: Failure | None = None
    sites: dict[str, ClusterDeployment] = {}
    claims: dict[str, str] = {}
    """By ledger: the path and the gateways that the endpoint holds."""
    revisions: list[str] = []
    manifests: list[str] = []
    configs: dict[str, str] = {}
    """Digests, by revision."""
    pins: dict[str, Pin] = {}
    pin_of: dict[str, str] = {}
    """Keys of `pins`, by revision."""
    wanted_pins: list[str] = []
    pinning: bool = False
    """The item waits for a pin."""
    placed: Placed | None = None
    placed_before: list[str] = []
    """Regions by revision, from the status that the item had when the record was made."""
    placed_for: str = ""
    """The fingerprint of the item that was last placed."""
    placement: list[PlacementStatus] = []
    good: str | None = None
    previous_good: str | None = None
    failed: Failed | None = None
    failed_canary: Failed | None = None
    """Of the item's held canary, which a later failure must not make us forget."""
    override: Override | None = None
    rollout: Rollout | None = None
    history: list[Entry] = []
    commands: list[str] = []
    command: CommandStatus | None = None
    status: Status | None = None
    region_status: dict[str, RegionStatus] = {}

    @property
    def target(self) -> str | None:
        """The revision that should end up serving."""
        return self.override.revision if self.override else self.intent.revision if self.intent else None

    def pin(self, revision: str | None) -> Pin | None:
        return self.pins.get(self.pin_of.get(revision or "", ""))

    def replicas_in(self, region: str) -> int:
        serving = self.intent and self.desired == "serve"
        return self.intent.replicas_in(region, self.sites[region].scaled) if self.intent and serving else 0

    @property
    def running(self) -> bool:
        """It has replicas somewhere, or its autoscaler may give it some."""
        autoscaled = self.intent is not None and self.intent.autoscaling is not None and self.desired == "serve"
        return autoscaled or any(map(self.replicas_in, self.regions))

    @property
    def wanted_regions(self) -> list[str]:
        if self.intent is None or self.desired == "deleted":
            return []
        placed = self.placed
        return [choice.region for choice in (*placed.chosen, *placed.leaving)] if placed else self.intent.regions

    @property
    def regions(self) -> list[str]:
        """The sites that are meant to stay, in the item's order."""
        return [region for region in self.wanted_regions if region in self.sites]

    @property
    def rolling_regions(self) -> list[str]:
        """Those of them that a new revision goes to."""
        return [region for region in self.regions if not (self.placed and region in self.placed.outgrown)]

    @property
    def active_rollout(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.active else None

    @property
    def execution(self) -> str | None:
        """The name of the execution that drives the rollout."""
        return f"{self.name[:50]}-{self.rollout.id}-{self.rollout.attempt}" if self.rollout else None


class Reservations(BaseModel):
    """Who holds what among things that endpoints compete for: paths, or a cluster's gateways."""

    version: int = 0
    holders: dict[str, str] = {}
