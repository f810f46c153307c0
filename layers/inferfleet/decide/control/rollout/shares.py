"""How a target's replicas and traffic are divided between its revisions, and whether a cluster is there yet."""

import math
from typing import NamedTuple

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.targets import Target
from inferfleet.model.state.deployment import ClusterDeployment

EPSILON = 1e-6


class Share(NamedTuple):
    replicas: int = 0
    weight: float = 0


NO_SHARE = Share()


def replicas_for(weight: float, of: int) -> int:
    return math.ceil(of * weight / 100 - EPSILON)


def shares(target: Target, deployment: ClusterDeployment, observed: ObservedState) -> dict[str, Share]:
    """Where each revision ends up."""
    total, weight, assignment, shortage = target.replicas, target.weight, deployment.assignment, deployment.shortage
    if target.canary is None or not total:
        return {target.stable: Share(total, 100)}
    canary = target.canary_replicas or max(replicas_for(weight, total), 1)
    # Where every ready pod gets requests, a weight of 0 needs there to be none.
    if not weight and not assignment.splits_by_weight:
        canary = 0
    # Until its checks have passed it carries nothing, so stable has to grow with the load, and gets the room for that.
    warm = assignment.revision(target.canary)
    if target.unchecked and not target.held and not (warm and warm.weight):
        canary, weight = min(canary, target.batch), 0
    # A canary keeps the pods that it has already loaded.
    if not target.held and warm:
        canary = max(canary, min(warm.replicas, total))
    stable = total if target.held else replicas_for(100 - weight, total)
    # With no spare GPU the two revisions share `total`, and the canary's weight is what its pods can carry.
    if shortage:
        most = total if weight == 100 else max(total - 1, 1)
        canary = min(canary, shortage.fits if target.first_step else total, most)
        stable = min(stable, total - canary)
    if target.canary_replicas or (shortage and target.first_step):
        weight = min(weight, 100 * canary / total)
    if not target.held:
        stable = max(stable, min(replicas_for(100 - weight, total), total - canary))
        # Warm pods beyond the step's need use up the spare replica, so stable cannot grow into it.
        present = assignment.revision(target.stable)
        stable = min(stable, max(total + target.batch - canary, present.replicas if present else 0))
    if target.stranded:
        stable = min(stable, observed.of(target.stable).ready)
    return {target.stable: Share(stable, 100 - weight), target.canary: Share(canary, weight)}


def has_arrived(target: Target, deployment: ClusterDeployment, observed: ObservedState) -> bool:
    """The newest revision has all the ready pods and the weight of its share, and the others no more than theirs."""
    wanted, assigned = shares(target, deployment, observed), deployment.assignment.revision(target.newest)
    if assigned is None or target.newest not in wanted or not observed.in_force:
        return False
    share = wanted[target.newest]
    if target.unchecked and share.replicas:
        return False
    if observed.of(target.newest).ready < share.replicas or assigned.weight < share.weight - EPSILON:
        return False
    # Where stable cannot start, what an earlier rollout left has to go on serving in its place.
    judged = [assigned] if target.stranded else deployment.assignment.revisions
    return all(one.replicas == wanted.get(one.revision, NO_SHARE).replicas for one in judged)
