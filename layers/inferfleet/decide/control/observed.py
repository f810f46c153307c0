"""What a cluster has reported, and how much of that still holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferfleet.model.api.settings import Settings
from inferfleet.model.failure import Action, Code, Failure, failure
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.observation import (
    MOST_ORPHANS,
    NO_PODS,
    ApplyFailure,
    Heartbeat,
    Observation,
    RevisionStatus,
    was_applied,
)

MISSED_HEARTBEATS = 3


@dataclass(frozen=True)
class ClusterCondition:
    """A cluster as a whole. All the decisions of one batch share this."""

    settings: Settings
    id: str
    heartbeat: Heartbeat | None = None
    older: bool = False
    """Its stack writes an older format than ours, and so cannot read what we write."""
    newer: bool = False
    """Its stack wrote a heartbeat that we cannot read."""

    @cached_property
    def region(self) -> str:
        return self.settings.region_of(self.id)

    @cached_property
    def patience(self) -> float:
        """After this much silence it counts as unreachable."""
        return (MISSED_HEARTBEATS + 0.5) * self.settings.timings.sweep_seconds

    @cached_property
    def swept_at(self) -> float:
        return (self.heartbeat.at or 0) if self.heartbeat else 0

    @cached_property
    def orphans(self) -> frozenset[str]:
        return frozenset(self.heartbeat.orphans if self.heartbeat else ())

    @property
    def has_unlisted_orphans(self) -> bool:
        return len(self.orphans) >= MOST_ORPHANS

    def is_silent(self, now: float, since: float = 0) -> bool:
        """`since` stands in for the last heartbeat of a cluster that has sent none."""
        return now - (self.swept_at or since) > self.patience

    @cached_property
    def silence(self) -> Failure:
        cause = self.heartbeat.failure if self.heartbeat else None
        why = cause.message if cause else "its sweeps have stopped"
        code = cause.code if cause else Code.CLUSTER_UNREACHABLE
        which = self.id if self.settings.has_siblings(self.id) else f"in {self.region}"
        return failure(code, f"the cluster {which} is unreachable: {why}")

    def mismatch(self, *, cluster_is_older: bool) -> Failure:
        ours, theirs = self.settings.stack(), self.settings.stack(self.id)
        old, new = (theirs, ours) if cluster_is_older else (ours, theirs)
        return failure(Code.STACK_OUTDATED, f"the stack {old} cannot read the records of {new}; upgrade {old}")


class ClusterReport(NamedTuple):
    """What one cluster has stored about one endpoint."""

    observation: Observation | None = None
    apply_failure: ApplyFailure | None = None
    newer: bool = False
    """It stored something that we cannot read."""


class ObservedState(NamedTuple):
    """The part of a report that holds for a deployment."""

    observation: Observation | None = None
    apply_failure: Failure | None = None
    unreachable: Failure | None = None
    """Why the cluster cannot be observed. The observation is then the last one from before."""
    current: bool = False
    """The cluster has this very assignment, and was seen with it."""
    refused: bool = False
    """It was seen with this very assignment, of which it refuses a part."""

    def of(self, revision: str | None) -> RevisionStatus:
        return self.observation.of(revision) if self.observation else NO_PODS

    @property
    def routed(self) -> bool:
        return self.current and self.observation is not None and self.observation.routed

    @property
    def in_force(self) -> bool:
        """It is routed, and any load balancer has been seen to follow."""
        return self.routed and self.observation is not None and self.observation.route_problem is None

    @property
    def ready(self) -> int:
        """The ready replicas of all revisions."""
        return sum(status.ready for status in self.observation.revisions.values()) if self.observation else 0


def observed_state(
    deployment: ClusterDeployment, report: ClusterReport | None, cluster: ClusterCondition, now: float
) -> ObservedState:
    assignment, (observation, stored_failure, newer) = deployment.assignment, report or ClusterReport()
    if observation and not deployment.first_generation <= observation.generation <= assignment.generation:
        observation = None
    unreachable = None
    if newer or cluster.newer:
        unreachable = cluster.mismatch(cluster_is_older=False)
    elif stored_failure and stored_failure.generation is None:
        unreachable = stored_failure.failure
    elif cluster.is_silent(now, deployment.since):
        unreachable = cluster.silence
    current = not unreachable and was_applied(assignment, observation)
    cause = stored_failure.failure if stored_failure and stored_failure.generation == assignment.generation else None
    if cause and cause.code is Code.CHECK_BLOCKED:
        # This is news of the checks, and no failure of the assignment.
        if observation and observation.checks and observation.checks.job_due:
            observation = observation.but(checks=observation.checks.but(outcome="blocked", message=cause.message))
        cause = None
    if cluster.older and not current:
        cause = cluster.mismatch(cluster_is_older=True)
    fresh = not unreachable and observation is not None and observation.generation == assignment.generation
    refused = fresh and cause is not None and cause.action is Action.ROLL_BACK
    # Once an assignment is applied, a failure to apply it is history, unless a repair of drift is what fails.
    outdated = current and observation is not None and not observation.drift.repair
    return ObservedState(observation, None if outdated else cause, unreachable, current, refused)
