"""What we write on the item: `status` and `region_status`."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from inferfleet.checks.plan import Outcome
from inferfleet.model.failure import Code, Failure


class State(StrEnum):
    """The states are listed from worst to best."""

    DEPLOY_FAILED = "DEPLOY_FAILED"
    UNHEALTHY = "UNHEALTHY"
    UPDATING = "UPDATING"
    UPSCALING = "UPSCALING"
    DOWNSCALING = "DOWNSCALING"
    HEALTHY = "HEALTHY"
    STOPPED = "STOPPED"

    @property
    def number(self) -> int:
        return list(State).index(self)


class Trigger(StrEnum):
    CONFIG_UPDATE_STARTED = "CONFIG_UPDATE_STARTED"
    CONFIG_UPDATE_COMPLETED = "CONFIG_UPDATE_COMPLETED"
    UPSCALE_COMPLETED = "UPSCALE_COMPLETED"
    DOWNSCALE_COMPLETED = "DOWNSCALE_COMPLETED"
    AUTOSCALING = "AUTOSCALING"
    REPLICA_STARTUP_FAILED = "REPLICA_STARTUP_FAILED"
    HEALTH_CHECK_FAILED = "HEALTH_CHECK_FAILED"
    ANALYSIS_FAILED = "ANALYSIS_FAILED"
    INVALID_CONFIG = "INVALID_CONFIG"
    INTERNAL_ERROR = "INTERNAL_ERROR"
    DELETING = "DELETING"


RegionState = Literal[
    "pending", "creating", "running", "updating", "stopping", "stopped", "deleting", "deleted", "error"
]
Phase = Literal[
    "progressing",
    "baking",
    "awaiting_approval",
    "paused",
    "holding",
    "completed",
    "rolling_back",
    "rolled_back",
    "superseded",
]


class CanaryStatus(BaseModel):
    revision: str = Field(description="The revision that shares traffic with the promoted one.")
    weight: int = Field(description="Its real percentage of traffic, rounded.")
    replicas_ready: int = Field(description="Its ready pods.")
    analysis: str | None = Field(description="`passing`, `failing`, `no_data`, `idle` or `no_metrics`.")


class CheckStatus(BaseModel, frozen=True):
    revision: str = Field(description="The revision that was checked.")
    outcome: Outcome = Field(
        description="`blocked` checks cannot run. `reported` had no stable revision to compare with, "
        "and `skipped` found no API to ask."
    )
    message: str = Field(description="What passed, or what failed and how.")


class RegionStatus(BaseModel):
    region: str = Field(description="The region.")
    cluster: str | None = Field(None, description="The id of the cluster that runs it; absent if none does.")
    moving_to: str | None = Field(None, description="The cluster of the region that takes over once it is ready.")
    state: RegionState = Field(description="`running` means that every pod of the assigned revision is ready.")
    replicas_ready: int = Field(description="Ready pods.")
    replicas_desired: int = Field(description="Pods asked for.")
    last_sync: str = Field(description="When this entry last changed.")
    error: str | None = Field(description="What is wrong or holds things up, also while there is still hope.")
    code: Code | None = Field(None, description="The [failure code](failures.md) of `error`.")
    stale: bool = Field(False, description="The cluster is not heard from, so the counts are the last known.")
    endpoint_url: str | None = Field(description="The gateway's URL and path; without one, the Service's.")
    revision: str | None = Field(description="The promoted revision.")
    canary: CanaryStatus | None = Field(None, description="While two revisions serve.")
    checks: CheckStatus | None = Field(None, description="The present or last [checks](checks.md) there.")
    gpus: int = Field(0, description="GPUs that its pods hold.")
    instance_types: list[str] = Field([], description="What they run on.")
    cost_per_hour: float | None = Field(None, description="USD for their share of the nodes; absent if unknown.")
    weights: str | None = Field(None, description="Where the pods got their weights, or why the engine loads them.")
    scaling: str | None = Field(None, description="Why the autoscaler has this count.")
    drift: list[str] = Field([], description="What others changed that is not repaired, and why not.")
    drifted_at: str | None = Field(None, description="When drift was last found, even if it was repaired.")


class RolloutStatus(BaseModel):
    revision: str = Field(description="The revision being rolled out.")
    phase: Phase = Field(description="Where the rollout stands.")
    step: int = Field(description="Counts every canary step and bake, through all waves, from 1.")
    weight: int = Field(description="The percentage of traffic that this step aims for.")
    wave: list[str] = Field(description="The regions of the present wave.")
    done: list[str] = Field(description="The regions of earlier waves.")
    message: str = Field(description="What it is doing or waiting for.")


class CommandStatus(BaseModel):
    id: str = Field(description="The last `rollout.command` seen.")
    accepted: bool = Field(description="Whether it ran.")
    message: str = Field(description="What it did, or why it did not run.")


class PlacementStatus(BaseModel):
    region: str = Field(description="Every region that has a cluster is listed, the best first.")
    chosen: bool = Field(description="Whether the endpoint is to run there.")
    instance_types: list[str] = Field(description="The types planned.")
    cost_per_hour: float | None = Field(description="Predicted, in USD; null if unknown or rejected.")
    ready_seconds: int | None = Field(description="The predicted time to ready.")
    reason: str | None = Field(description="Why it was rejected, or is to be left.")


class Status(BaseModel):
    state: State = Field(description="The worst of the regions' states.")
    trigger: Trigger = Field(description="Why.")
    message: str = Field(description="The same in words.")
    request_id: str | None = Field(description="The `request_id` of the write that this status describes.")
    revision: str | None = Field(description="The last good revision; before there is one, the one starting.")
    rollout: RolloutStatus | None = Field(description="The present or last rollout.")
    failure: Failure | None = Field(description="`{stage, code, retryable, message}`.")
    command: CommandStatus | None = Field(None, description="The answer to `rollout.command`.")
    placement: list[PlacementStatus] = Field(
        [], description="For a placed endpoint: the candidates when it was placed."
    )
