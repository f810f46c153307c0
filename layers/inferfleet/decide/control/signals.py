"""News that a decision cannot read from the tables, and that a handler therefore hands to it."""

from dataclasses import dataclass

from inferfleet.model.state.pins import Pinned


@dataclass(frozen=True)
class Removed:
    """The stream reported that the item was deleted."""

    target_regions: list[str]


@dataclass(frozen=True)
class StepCall:
    """The rollout's execution asks for a step, and will then wait on the token."""

    execution: str
    token: str


@dataclass(frozen=True)
class ExecutionEnded:
    execution: str
    stopped_by_someone: bool


@dataclass(frozen=True)
class Pruned:
    """An operator wants the objects in these regions removed, if nothing asks for them."""

    regions: list[str]
    rowless: bool
    """The whole endpoint is to go too, if it has a record and no item."""


Signal = Removed | StepCall | ExecutionEnded | Pruned | Pinned | None
