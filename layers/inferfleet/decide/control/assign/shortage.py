"""Notices that a rollout's spare replica has no room, so that one old replica is freed for it."""

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.targets import Target
from inferfleet.model.failure import NO_ROOM
from inferfleet.model.state.deployment import ClusterDeployment, RoomLimit, SurgeShortage
from inferfleet.model.state.rollout import Rollout


def with_shortage(
    deployment: ClusterDeployment, target: Target, observed: ObservedState, rollout: Rollout | None
) -> ClusterDeployment:
    if deployment.shortage and target.replicas < deployment.shortage.replicas:
        deployment = deployment.but(shortage=None)
    growing = observed.of(target.newest)
    waits = growing.problem is not None and growing.problem.contended and growing.problem.overdue
    if deployment.shortage or not observed.current or not waits:
        return deployment
    old = [
        observed.of(one.revision)
        for one in deployment.assignment.kept
        if one.replicas and one.revision != target.newest
    ]
    # Where old pods wait for room too, giving up one of those would free nothing.
    crowded = any(one.problem and one.problem.failure.code in NO_ROOM for one in old)
    room = min(growing.ready + sum(one.ready for one in old), target.replicas) if crowded else 0
    broken = all(not one.ready and one.problem and one.problem.final for one in old)
    if not old or ((room or target.replicas) <= 1 and not (target.allow_downtime or broken)):
        return deployment
    return deployment.but(
        shortage=SurgeShortage(fits=growing.ready + 1, replicas=room or target.replicas),
        room=RoomLimit(rollout=rollout.id, replicas=room) if room and rollout else deployment.room,
    )
