"""The item's `rollout`: how a new revision is to arrive."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from inferfleet.model.api.analysis import Analysis
from inferfleet.model.api.checks import BuiltinChecks, Checks
from inferfleet.model.base import AnyCase, Real, Region, SetOrList, Unique, Whole, Word, Written

CommandAction = Literal["approve", "pause", "resume", "promote", "skip", "abort", "retry", "rollback"]
Seconds = Annotated[Real, Field(ge=0, le=30 * 86400)]


class Step(Written):
    weight: Real = Field(gt=0, le=100, description="The new revision's percentage of traffic.")
    hold_seconds: Seconds | None = Field(None, description="How long to judge it. By default the installation's.")
    approve: bool = Field(False, description="After the hold, wait for `approve`. Analysis goes on meanwhile.")


class Command(Written):
    id: Word = Field(max_length=200, description="Any text. A command runs once per id.")
    action: Annotated[CommandAction, AnyCase] = Field(description="What to do.")
    revision: Word = Field(
        max_length=64, description="Must match `status.rollout.revision`; for `rollback`, `status.revision`."
    )
    step: Whole | None = Field(None, description="If given, must match `status.rollout.step`. `approve` needs it.")
    to: Word | None = Field(
        None,
        max_length=64,
        description="For `rollback`: any in the history, or the one before. Only a good one skips the steps.",
    )
    region: Region | None = Field(None, description="For `skip`: the unreachable region to go on without.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.action == "approve" and self.step is None:
            raise ValueError("approve needs the step that it approves")
        if self.to and self.action != "rollback":
            raise ValueError("only rollback takes `to`")
        if (self.action == "skip") != bool(self.region):
            raise ValueError("only skip takes `region`" if self.region else "skip needs the region to go on without")
        return self


class RolloutPolicy(Written):
    waves: list[Annotated[list[Region], SetOrList, Unique]] = Field(
        [],
        max_length=30,
        description="Regions that change together, in order; those left out go last. "
        "By default the first region, then two, then the rest.",
    )
    steps: list[Step] = Field(
        [Step(weight=10), Step(weight=50)],
        max_length=20,
        description="The canary's steps, taken in every wave before it goes to 100%.",
    )
    bake_seconds: Seconds | None = Field(
        None, description="How long a wave serves at 100% before the next starts. By default the installation's."
    )
    surge_wait_seconds: Seconds = Field(
        300, description="How long a new pod may wait for a GPU, port or volume before one old replica is freed for it."
    )
    allow_downtime: bool = Field(False, description="Free an old replica for the new pod even if it is the last.")
    checks: Checks = Field([], description="Your own [checks](checks.md), which a new revision passes before traffic.")
    builtin_checks: BuiltinChecks = Field(BuiltinChecks(), description="How it is compared with the stable revision.")
    analysis: Analysis = Field(Analysis(), description="How the canary is judged.")
    command: Command | None = Field(None, description="An order to the rollout. Taking it away undoes nothing.")

    @property
    def asks_approval(self) -> bool:
        return any(step.approve for step in self.steps)

    @property
    def has_checks(self) -> bool:
        return bool(self.checks) or "all" not in self.builtin_checks.skip

    @field_validator("waves")
    @classmethod
    def _each_region_once(cls, waves: list[list[str]]) -> list[list[str]]:
        regions = [region for wave in waves for region in wave]
        if repeated := sorted({region for region in regions if regions.count(region) > 1}):
            raise ValueError(f"{', '.join(repeated)} is in more than one wave")
        return waves

    @field_validator("steps")
    @classmethod
    def _rising(cls, steps: list[Step]) -> list[Step]:
        if any(later.weight < earlier.weight for earlier, later in pairwise(steps)):
            raise ValueError("weights must not fall")
        return steps
