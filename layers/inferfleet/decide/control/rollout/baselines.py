"""Which revision is stable, in each cluster and for the endpoint."""

from inferfleet.decide.control import discovery
from inferfleet.decide.control.rollout import checks, history
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Found
from inferfleet.model.state.rollout import Baseline, Releases


def _on(revision: str) -> Baseline:
    return Baseline(stable=revision, serving=revision)


def _adopted(snapshot: Snapshot, record: Endpoint, cluster: str) -> list[Found]:
    """A revision that is withheld from traffic has not served, and so proves nothing by running."""
    return [one for one in discovery.to_adopt(snapshot, record, cluster) if not one.assigned.withheld]


def _may_serve(snapshot: Snapshot, record: Endpoint, cluster: str, revision: str) -> bool:
    """The built-in checks only report on a first revision, but the item's own hold it back."""
    intent, assigned = record.accepted.intent, record.deployments[cluster].assignment.revision(revision)
    if not (intent and intent.policy.checks):
        return not (assigned and assigned.withheld)
    return cluster in checks.cleared(snapshot, record, revision) and not checks.has_failed(snapshot, record, revision)


def from_clusters(snapshot: Snapshot, record: Endpoint) -> Releases:
    """What is adopted is stable in its cluster. So is a first revision once it serves; later ones need a rollout."""
    releases, baselines = record.releases, {}
    for cluster in record.allocations.clusters:
        deployment = record.deployments.get(cluster)
        if found := _adopted(snapshot, record, cluster):
            baselines[cluster] = _on(discovery.promoted_of(found).assigned.revision)
        elif cluster in releases.baselines:
            baselines[cluster] = releases.baselines[cluster]
        elif deployment and releases.stable is None and (promoted := deployment.assignment.promoted):
            observed = snapshot.observed(cluster, deployment)
            if observed.current and observed.of(promoted).ready and _may_serve(snapshot, record, cluster, promoted):
                baselines[cluster] = _on(promoted)
    if releases.stable is None and not baselines:
        # The item may have moved to other regions altogether. They start with what served in the old ones.
        adopted = filter(None, (_adopted(snapshot, record, cluster) for cluster in record.deployments))
        served = next((discovery.promoted_of(found).assigned.revision for found in adopted), None)
        if served and record.accepted.revisions[served].renderable:
            baselines = dict.fromkeys(record.allocations.clusters, _on(served))
    releases = with_stable(snapshot, record, releases.but(baselines=baselines))
    rollout = releases.active
    stable = releases.later_stable if releases.later_stable and record.target != releases.stable else releases.stable
    # During a rollback, a new cluster does not start with the revision that is being left.
    start = rollout.revision if rollout and rollout.reverts and rollout.skip_steps else stable
    new = [cluster for cluster in record.allocations.clusters if cluster not in baselines]
    if start and new and start in record.accepted.revisions and record.accepted.revisions[start].renderable:
        baselines = baselines | {id: _inherited(snapshot, record, id) or _on(start) for id in new}
        return releases.but(baselines=baselines)
    return releases


def _inherited(snapshot: Snapshot, record: Endpoint, cluster: str) -> Baseline | None:
    """A region whose wave is over keeps the new revision when it moves to another cluster."""
    earlier = snapshot.record.allocations.homes.get(snapshot.clusters[cluster].region)
    baseline = record.releases.baselines.get(earlier or "")
    if baseline is None or baseline.serving != record.target:
        return None
    known = record.accepted.revisions
    return baseline if known[baseline.stable].renderable and known[baseline.serving].renderable else None


def with_stable(snapshot: Snapshot, record: Endpoint, releases: Releases) -> Releases:
    """The endpoint's stable revision changes once no cluster has it.

    Clusters that were adopted in mid-rollout may have different ones. The item's is then the one still to be proven.
    """
    record, target = record.but(releases=releases), record.target
    clusters = [id for id in record.rolling_clusters if id in releases.baselines]
    lagging = [releases.baselines[id].stable for id in clusters if not record.has(id, target)]
    if clusters and target and not lagging and target not in releases.blocked:
        stable = target
    elif not clusters or any(record.has(id, releases.stable) for id in clusters):
        return releases
    else:
        stable = lagging[0] if lagging else releases.baselines[clusters[0]].stable
    if stable == releases.stable:
        return releases
    if releases.outcome(stable) is None:
        pending = [entry for entry in releases.history if entry.outcome == "started"]
        concluded = releases.but(history=[entry for entry in releases.history if entry not in pending])
        releases = history.begin(snapshot, record.accepted, concluded, stable)
        releases = history.conclude(releases.but(history=releases.history + pending), stable, "completed", "adopted")
    elif releases.outcome(stable) != "completed":
        releases = history.conclude(releases, stable, "completed")
    return releases.but(stable=stable, later_stable=None)


def finished(releases: Releases, clusters: list[str], revision: str, *, final: bool) -> Releases:
    """These clusters now serve the revision. Until that is final, a failure elsewhere still takes them back."""
    changed = {id: _on(revision) if final else releases.baselines[id].but(serving=revision) for id in clusters}
    return releases.but(baselines=releases.baselines | changed)


def back_to_stable(releases: Releases) -> Releases:
    return releases.but(baselines={id: one.but(serving=one.stable) for id, one in releases.baselines.items()})
