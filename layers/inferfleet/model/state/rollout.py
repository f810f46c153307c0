"""The roll-out phase's part of an endpoint's record: which revisions are proven, and how a new one is getting on."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from inferfleet.model.api.status import CheckStatus, CommandStatus
from inferfleet.model.failure import Failure
from inferfleet.model.state.accepted import HeldCanary
from inferfleet.model.state.base import Stored

Outcome = Literal["started", "completed", "failed", "superseded", "rolled_back"]
Waivable = Literal["outage", "freeze"]


class RolloutState(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    SUPERSEDED = "superseded"


class ClusterPhase(StrEnum):
    WAITING = "waiting"
    CANARY = "canary"
    BAKING = "baking"
    """The new revision goes to 100%, and serves there for the bake time."""
    DONE = "done"


class ClusterProgress(Stored):
    region: str
    phase: ClusterPhase = ClusterPhase.WAITING
    wave: int = 0
    """The number of its wave, from 1, once that has begun."""
    no_baseline: bool = False
    """Nothing served when its wave began, so the new revision started there at 100%."""
    checking: bool = False
    """Its wave has begun, and the new revision has yet to pass its checks there."""
    warm: bool = False
    """It had the held canary's pods before its wave: this rollout promotes them, or they were adopted."""
    stranded: bool = False
    """Its old revision cannot start again, so what an earlier rollout left is replaced instead of undone."""

    @property
    def in_wave(self) -> bool:
        return self.phase in (ClusterPhase.CANARY, ClusterPhase.BAKING)

    @property
    def runs_revision(self) -> bool:
        return self.warm or self.phase is not ClusterPhase.WAITING


class StepRun(Stored):
    """A step that a rollout has begun. Editing the item's steps does not take it back."""

    number: int
    """It counts through all waves, from 1."""
    wave: int
    weight: float
    hold_seconds: float | None = None
    """None stands for the installation's default."""
    bake: bool = False
    approval: Literal["required", "given"] | None = None


class Interruption(Stored):
    """A rollout that was waiting for a person when a stop, or the loss of the state table, ended it."""

    revision: str
    paused: bool
    """If this is false, it waited for an approval."""


class Rollout(Stored):
    id: str
    revision: str
    state: RolloutState = RolloutState.RUNNING
    clusters: dict[str, ClusterProgress] = Field(default_factory=dict)
    """Those whose wave has begun are in the order in which they began."""
    skipped: list[str] = Field(default_factory=list)
    """Unreachable clusters that a person told it to go on without. They are not in `clusters` until they are back."""
    steps: list[StepRun] = Field(default_factory=list)
    held: bool = False
    """The revision is to stay as a canary, and not to replace the stable one."""
    canary: HeldCanary | None = None
    """The canary that this rollout holds, or the one whose pods it promotes."""
    skip_steps: bool = False
    """There are no canary steps and no bake: each wave only has to become ready."""
    reverts: str | None = None
    """The revision that is rolled back, if this rollout returns to an earlier one."""
    despite_outage: bool = False
    """A person chose to go on, though the other regions do not serve."""
    despite_freeze: bool = False
    attempt: int = 0
    """How many of its Step Functions executions have died."""
    token: str | None = None
    """The task token that its execution waits on until a step is due."""

    @property
    def active(self) -> bool:
        return self.state in (RolloutState.RUNNING, RolloutState.PAUSED)

    @property
    def interruption(self) -> Interruption | None:
        """What the revision's next rollout has to remember, if this one ends now."""
        paused = self.state is RolloutState.PAUSED
        waits = paused or (self.step is not None and self.step.approval == "required")
        return Interruption(revision=self.revision, paused=paused) if waits else None

    @property
    def wave(self) -> list[str]:
        return [cluster for cluster, progress in self.clusters.items() if progress.in_wave]

    @property
    def waves_begun(self) -> int:
        return self.steps[-1].wave if self.steps else 0

    @property
    def step_number(self) -> int:
        return self.steps[-1].number if self.steps else 0

    @property
    def step(self) -> StepRun | None:
        """The step that is under way. There is none before the first wave or after the last."""
        return self.steps[-1] if self.wave else None

    @property
    def steps_of_wave(self) -> list[StepRun]:
        return [step for step in self.steps if step.wave == self.waves_begun]

    def clusters_in(self, phase: ClusterPhase) -> list[str]:
        return [cluster for cluster, progress in self.clusters.items() if progress.phase is phase]


class Entry(Stored):
    """A revision's line in the history."""

    revision: str
    origin: str | None = None
    """If it has `restart`: the id that it would have without."""
    image: str | None
    at: str
    by: str | None
    request_id: str | None
    outcome: Outcome = "started"
    message: str = ""
    checks: dict[str, CheckStatus] = Field(default_factory=dict)
    """By region, as is the evidence."""
    evidence: dict[str, dict[str, float]] = Field(default_factory=dict)


class Baseline(Stored):
    """What one cluster runs, apart from a rollout's revision."""

    stable: str
    """What a failure goes back to."""
    serving: str
    """What serves while the cluster waits for its wave: `stable`, or a superseded revision that had finished there."""


class Override(Stored):
    """A command's choice of revision. It stands until the item's own revision changes."""

    item_revision: str
    revision: str
    rollback: bool
    """If this is false, the command promoted a held canary."""
    unproven: bool = False
    """It rolls back to a revision that never completed or was rolled back since, which has to pass the steps."""

    @property
    def overrules_item(self) -> bool:
        """Whether it rolled back while the item went on asking for the newer revision."""
        return self.rollback and self.revision != self.item_revision


class Releases(Stored):
    stable: str | None = None
    """The last revision that was proven in every cluster, which is what a new cluster starts with."""
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    """By cluster. One has none until a revision has served somewhere."""
    later_stable: str | None = None
    """After a restore: the stable revision that the item's status named. A cluster that runs nothing waits for it."""
    unchecked: str | None = None
    """The endpoint's first revision, until a cluster has reported on its answers."""
    rollout: Rollout | None = None
    """The present or the last one."""
    blocked: dict[str, Failure] = Field(default_factory=dict)
    """The failed revisions that the item still asks for. They run again only after `retry`."""
    override: Override | None = None
    interruption: Interruption | None = None
    history: list[Entry] = Field(default_factory=list)
    commands: list[str] = Field(default_factory=list)
    """The ids of the latest commands, so that each runs once."""
    answer: CommandStatus | None = None

    @property
    def active(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.active else None

    def outcome(self, revision: str | None) -> Outcome | None:
        return next((entry.outcome for entry in self.history if entry.revision == revision), None)

    @property
    def previous_stable(self) -> str | None:
        """What `rollback` returns to by default: the last proven revision that differs by more than a restart."""
        origins = {entry.revision: entry.origin or entry.revision for entry in self.history}
        proven = (entry.revision for entry in reversed(self.history) if entry.outcome == "completed")
        return next((revision for revision in proven if origins[revision] != origins.get(self.stable or "")), None)
