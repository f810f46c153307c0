"""Moves one region a safe step towards its goal: grow, then shift, then drain, then shrink."""

import math
from dataclasses import dataclass

from inferfleet.decide.control.world import ObservedState
from inferfleet.model.failure import NO_ROOM, Code
from inferfleet.model.state.assignment import Assignment, RevisionAssignment
from inferfleet.model.state.endpoint import ClusterDeployment

_EPSILON = 1e-6


@dataclass(frozen=True)
class Target:
    stable: str
    replicas: int
    canary: str | None = None
    weight: float = 0
    held: bool = False
    """The canary's pods come on top of `replicas`."""
    canary_replicas: int | None = None
    first_step: bool = False
    batch: int = 1
    allow_downtime: bool = False


@dataclass(frozen=True)
class Share:
    replicas: int = 0
    weight: float = 0


def replicas_for(weight: float, of: int) -> int:
    return math.ceil(of * weight / 100 - _EPSILON)


def shares(goal: Target, site: ClusterDeployment) -> dict[str, Share]:
    """Where each revision ends up."""
    total, weight = goal.replicas, goal.weight
    if goal.canary is None or not total:
        return {goal.stable: Share(total, 100)}
    canary = goal.canary_replicas or max(replicas_for(weight, total), 1)
    if not weight and not site.assignment.gateway:
        canary = 0
    if not goal.held and (warm := site.assignment.revision(goal.canary)):
        canary = max(canary, min(warm.replicas, total))
    stable = total if goal.held else replicas_for(100 - weight, total)
    if site.tight:
        canary = min(canary, site.tight if goal.first_step else total, total if weight == 100 else max(total - 1, 1))
        stable = min(stable, total - canary)
    weight = min(weight, 100 * canary / total) if goal.canary_replicas or (site.tight and goal.first_step) else weight
    if not goal.held:
        stable = max(stable, min(replicas_for(100 - weight, total), total - canary))
        # Warm pods beyond the step's need use up the spare, so stable cannot grow into it.
        present = site.assignment.revision(goal.stable)
        stable = min(stable, max(total + goal.batch - canary, present.replicas if present else 0))
    return {goal.stable: Share(stable, 100 - weight), goal.canary: Share(canary, weight)}


def has_arrived(goal: Target, site: ClusterDeployment, view: ObservedState) -> bool:
    """The newest revision has all the ready pods and the weight of its share, and others no more than theirs."""
    wanted, newest = shares(goal, site), goal.canary or goal.stable
    slot = site.assignment.revision(newest)
    return (
        slot is not None
        and newest in wanted
        and view.routed
        and view.of(newest).ready >= wanted[newest].replicas
        and slot.weight >= wanted[newest].weight - _EPSILON
        and all(one.replicas == wanted.get(one.revision, Share()).replicas for one in site.assignment.revisions)
    )


def shift(site: ClusterDeployment, goal: Target | None, view: ObservedState) -> None:
    """With no goal, everything is removed."""
    assignment = site.assignment
    if view.current:
        assignment.revisions = [
            slot for slot in assignment.revisions if not slot.removing or view.of(slot.revision).pods
        ]
    if view.observation and view.observation.drained and view.observation.shift == assignment.shift:
        for slot in assignment.revisions:
            slot.draining = False
    if goal is None:
        assignment.revisions = [
            RevisionAssignment(revision=slot.revision, removing=True) for slot in assignment.revisions
        ]
        assignment.promoted, site.tight = None, 0
        return
    _notice_shortage(site, goal, view)
    wanted = shares(goal, site)
    for revision in wanted:
        if present := assignment.revision(revision):
            present.removing = False
        else:
            assignment.revisions.append(RevisionAssignment(revision=revision))
    _move_traffic(site, goal, wanted, view)
    _resize(site, goal, wanted, view)
    for slot in assignment.revisions:
        seen = view.of(slot.revision)
        if view.current:
            slot.lost = seen.replicas - seen.ready if seen.problem and seen.problem.final else 0
        if slot.revision not in wanted and not (slot.replicas or slot.weight):
            # Its target group stays until its last request has ended.
            slot.removing |= (view.current or view.refused) and not seen.pods and not seen.replicas
    if len(assignment.revisions) == 1:
        site.tight = 0


def _notice_shortage(site: ClusterDeployment, goal: Target, view: ObservedState) -> None:
    if goal.replicas < site.tight_at:
        site.tight = site.tight_at = 0
    if site.tight or not view.current or not (goal.replicas > 1 or goal.allow_downtime):
        return
    growing = goal.canary or goal.stable
    seen = view.of(growing)
    problem = seen.problem
    if not (problem and problem.overdue and problem.failure.code in NO_ROOM):
        return
    # Freeing a replica is no use to a pod that no node would take anyway.
    room_would_help = problem.failure.code is Code.QUOTA_EXCEEDED or any(
        cause in problem.failure.message for cause in ("Insufficient", "topology spread")
    )
    if room_would_help and any(slot.revision != growing and slot.replicas for slot in site.assignment.kept):
        # Where old pods wait for room too, giving up one of those would free nothing.
        others = [view.of(slot.revision) for slot in site.assignment.kept if slot.revision != growing]
        short = any(one.problem and one.problem.failure.code in NO_ROOM for one in others)
        room = min(seen.ready + sum(one.ready for one in others), goal.replicas) if short else 0
        if room != 1 or goal.allow_downtime:
            site.tight, site.tight_at, site.room = seen.ready + 1, room or goal.replicas, room or site.room


def _carrying(site: ClusterDeployment, goal: Target) -> int:
    """How many replicas carry the whole of the traffic."""
    return goal.replicas - 1 if site.tight else goal.replicas


def _ready(slot: RevisionAssignment, view: ObservedState) -> int:
    return min(view.of(slot.revision).ready, slot.replicas)


def _transfer(assignment: Assignment, source: RevisionAssignment, target: RevisionAssignment, weight: float) -> None:
    if weight > _EPSILON:
        source.weight, target.weight = round(source.weight - weight, 9), round(target.weight + weight, 9)
        source.weight = source.weight if source.weight > _EPSILON else 0
        target.weight = target.weight if target.weight < 100 - _EPSILON else 100
        source.draining = assignment.gateway is not None


def _move_traffic(site: ClusterDeployment, goal: Target, wanted: dict[str, Share], view: ObservedState) -> None:
    assignment = site.assignment
    slots = assignment.kept
    stable, promoted = assignment.revision(goal.stable), assignment.revision(assignment.promoted)
    assert stable is not None
    serving = [slot for slot in slots if _ready(slot, view)]
    nothing_serves = (view.current or view.refused) and not serving and goal.canary is None
    nothing_assigned = not any(slot.replicas for slot in slots)
    if not goal.replicas or nothing_serves or nothing_assigned:
        for slot in slots:
            slot.weight, slot.draining = 100 if slot is stable else 0, False
    if promoted and promoted in serving:
        for slot in slots:
            if slot.aborted and slot is not promoted:
                _transfer(assignment, slot, promoted, slot.weight)
    if view.routed:
        healthy = [slot for slot in serving if slot.revision in wanted or slot.weight]
        for slot in slots:
            if healthy and slot not in serving:
                _transfer(assignment, slot, healthy[0], slot.weight)
        for target in serving:
            share, carrying = wanted.get(target.revision, Share()), _carrying(site, goal)
            capacity = 100 * _ready(target, view) / carrying if carrying > 0 else 100
            for source in slots:
                excess = source.weight - wanted.get(source.revision, Share()).weight
                _transfer(assignment, source, target, min(excess, min(share.weight, capacity) - target.weight))
    if stable.weight == 100:
        assignment.promoted, stable.served = stable.revision, True


def _resize(site: ClusterDeployment, goal: Target, wanted: dict[str, Share], view: ObservedState) -> None:
    slots = site.assignment.kept
    spare = wanted[goal.canary].replicas if goal.held and goal.canary in wanted else goal.batch
    budget = goal.replicas + (0 if site.tight else spare)
    for slot in slots:
        want = wanted.get(slot.revision, Share()).replicas
        if not goal.replicas or (slot.revision not in wanted and view.current and not view.of(slot.revision).ready):
            slot.replicas = 0
        elif want < slot.replicas and not slot.draining:
            slot.replicas = min(slot.replicas, max(want, replicas_for(slot.weight, _carrying(site, goal))))
    for slot in sorted(slots, key=lambda slot: slot.revision != goal.stable):
        want = wanted.get(slot.revision, Share()).replicas
        if want > slot.replicas:
            others = sum(max(one.replicas, view.of(one.revision).pods) for one in slots if one is not slot)
            slot.replicas = want if slot.weight == 100 else max(slot.replicas, min(want, budget - others))
