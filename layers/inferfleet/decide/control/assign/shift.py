"""Moves one cluster a safe step towards its target: grow, then shift, then drain, then shrink."""

from dataclasses import dataclass

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.rollout.shares import EPSILON, NO_SHARE, Share, replicas_for, shares
from inferfleet.decide.control.rollout.targets import Target
from inferfleet.model.state.assignment import RevisionAssignment
from inferfleet.model.state.deployment import ClusterDeployment


@dataclass(slots=True, eq=False)
class Draft:
    """The fields of a `RevisionAssignment` that this module decides, while it works on them."""

    revision: str
    replicas: int = 0
    weight: float = 0
    served: bool = False
    draining: bool = False
    aborted: bool = False
    withheld: bool = False
    removing: bool = False

    @classmethod
    def of(cls, one: RevisionAssignment) -> "Draft":
        return cls(*(getattr(one, name) for name in cls.__slots__))


def shift(
    deployment: ClusterDeployment, target: Target | None, observed: ObservedState, failed: str | None
) -> tuple[list[Draft], str | None]:
    """The revisions, and the promoted one. With no target all are removed. `failed` has just failed its rollout."""
    assignment, observation = deployment.assignment, observed.observation
    drafts = [
        Draft.of(one)
        for one in assignment.revisions
        if not (one.removing and observed.current and not observed.of(one.revision).pods)
    ]
    if target is None:
        return [Draft(draft.revision, removing=True) for draft in drafts], None
    wanted = shares(target, deployment, observed)
    drafts += [Draft(revision) for revision in wanted if all(draft.revision != revision for draft in drafts)]
    drained = observation is not None and observation.drained and observation.shift == assignment.shift
    for draft in drafts:
        draft.draining &= not drained
        draft.aborted = (draft.aborted or draft.revision == failed) and draft.revision not in wanted
        draft.removing &= draft.revision not in wanted
        # A revision that was adopted with traffic keeps it while it is checked again.
        unchecked = draft.revision == target.unchecked and (draft.withheld or not draft.weight)
        draft.withheld = unchecked or (draft.withheld and draft.revision not in wanted)
    step = _Step(deployment, target, observed, wanted, [draft for draft in drafts if not draft.removing])
    promoted = step.move_traffic()
    step.resize()
    for draft in drafts:
        status = observed.of(draft.revision)
        if draft.revision not in wanted and not (draft.replicas or draft.weight):
            # Its Service and target group stay until its last request has ended.
            draft.removing |= (observed.current or observed.refused) and not status.pods and not status.replicas
    return drafts, promoted


@dataclass(frozen=True)
class _Step:
    deployment: ClusterDeployment
    target: Target
    observed: ObservedState
    wanted: dict[str, Share]
    drafts: list[Draft]

    @property
    def carrying(self) -> int:
        """How many replicas carry the whole of the traffic."""
        return self.target.replicas - bool(self.deployment.shortage)

    def _ready(self, draft: Draft) -> int:
        return min(self.observed.of(draft.revision).ready, draft.replicas)

    def _share(self, draft: Draft) -> Share:
        return self.wanted.get(draft.revision, NO_SHARE)

    def _transfer(self, source: Draft, to: Draft, weight: float) -> None:
        if weight > EPSILON:
            source.weight, to.weight = round(source.weight - weight, 9), round(to.weight + weight, 9)
            source.weight = source.weight if source.weight > EPSILON else 0
            to.weight = to.weight if to.weight < 100 - EPSILON else 100
            source.draining = self.deployment.assignment.needs_drains

    def move_traffic(self) -> str | None:
        """Returns the revision that is promoted afterwards."""
        target, observed, drafts = self.target, self.observed, self.drafts
        promoted, stable = self.deployment.assignment.promoted, next(d for d in drafts if d.revision == target.stable)
        serving = [draft for draft in drafts if self._ready(draft) and not draft.withheld]
        nothing_serves = (observed.current or observed.refused) and not serving and target.canary is None
        if not target.replicas or nothing_serves or not any(draft.replicas for draft in drafts):
            for draft in drafts:
                draft.weight, draft.draining = 100 if draft is stable else 0, False
        # A failed canary is cut at once, even if the promoted revision is short of replicas.
        for fallback in (draft for draft in serving if draft.revision == promoted):
            for draft in drafts:
                if draft.aborted and draft is not fallback:
                    self._transfer(draft, fallback, draft.weight)
        # A workload that the cluster refuses never gets routed, and must not keep its traffic for that reason.
        if observed.routed or observed.refused:
            self._relieve_the_unready(serving)
        if observed.routed:
            self._follow_capacity(serving)
        # A revision that had taken over can be asked for as a canary again.
        demoted = promoted == target.canary and stable.weight >= self._share(stable).weight > 0
        if stable.weight == 100 or demoted:
            promoted, stable.served = stable.revision, True
        return promoted

    def _relieve_the_unready(self, serving: list[Draft]) -> None:
        """Traffic leaves a revision that has no ready pod."""
        healthy = [draft for draft in serving if draft.revision in self.wanted or draft.weight]
        # A revision that is being replaced takes the traffic back, if its successor fails before it has gone.
        healthy = healthy or [draft for draft in serving if draft.served and not draft.aborted]
        for draft in self.drafts:
            if healthy and draft not in serving:
                self._transfer(draft, healthy[0], draft.weight)

    def _follow_capacity(self, serving: list[Draft]) -> None:
        """Traffic goes towards each revision's share, as far as its ready pods carry it."""
        for to in (draft for draft in serving if draft.revision != self.target.unchecked):
            capacity = 100 * self._ready(to) / self.carrying if self.carrying > 0 else 100
            for source in self.drafts:
                excess = source.weight - self._share(source).weight
                self._transfer(source, to, min(excess, min(self._share(to).weight, capacity) - to.weight))

    def resize(self) -> None:
        target, observed = self.target, self.observed
        spare = self.wanted[target.canary].replicas if target.held and target.canary in self.wanted else target.batch
        budget = target.replicas + (0 if self.deployment.shortage else spare)
        for draft in self.drafts:
            seen = observed.current or observed.refused
            useless = draft.revision not in self.wanted and seen and not observed.of(draft.revision).ready
            if useless or not target.replicas:
                draft.replicas = 0
            elif self._share(draft).replicas < draft.replicas and not draft.draining:
                needed = max(self._share(draft).replicas, replicas_for(draft.weight, self.carrying))
                draft.replicas = min(draft.replicas, needed)
        # Two unwanted revisions with traffic can fill the budget, and neither shrinks until another pod serves.
        least = int(sum(draft.revision not in self.wanted and draft.weight > 0 for draft in self.drafts) > 1)
        for draft in sorted(self.drafts, key=lambda draft: draft.revision != target.stable):
            if (want := self._share(draft).replicas) > draft.replicas:
                others = sum(max(d.replicas, observed.of(d.revision).pods) for d in self.drafts if d is not draft)
                draft.replicas = want if draft.weight == 100 else max(draft.replicas, least, min(want, budget - others))
