"""What the clusters' checks of a revision's answers mean for it."""

from collections.abc import Iterator

from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.api.status import CheckStatus
from inferfleet.model.state.checks import CheckProgress
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.rollout import Releases


def progress_of(deployment: ClusterDeployment, observed: ObservedState) -> CheckProgress | None:
    progress, run = observed.observation.checks if observed.observation else None, deployment.check_run
    return progress if progress and run and progress.run == run.id else None


def status_of(deployment: ClusterDeployment, observed: ObservedState) -> CheckStatus | None:
    progress, run = progress_of(deployment, observed), deployment.check_run
    if progress is None or run is None:
        return None
    return CheckStatus(revision=run.candidate, outcome=progress.outcome, message=progress.message)


def _reports(snapshot: Snapshot, record: Endpoint) -> Iterator[tuple[str, ClusterDeployment, CheckStatus]]:
    for cluster, deployment in record.deployments.items():
        if deployment.check_run and (status := status_of(deployment, snapshot.observed(cluster, deployment))):
            yield cluster, deployment, status


def cleared(snapshot: Snapshot, record: Endpoint, revision: str | None) -> set[str]:
    """The clusters whose checks no longer stand in the revision's way. A run that only reports may even be blocked."""
    return {
        cluster
        for cluster, deployment, status in _reports(snapshot, record)
        if status.revision == revision
        and status.outcome not in ("running", "failed")
        and (status.outcome != "blocked" or (deployment.check_run and deployment.check_run.only_reports))
    }


def has_failed(snapshot: Snapshot, record: Endpoint, revision: str) -> bool:
    return any((one.revision, one.outcome) == (revision, "failed") for _, _, one in _reports(snapshot, record))


def noted(snapshot: Snapshot, record: Endpoint) -> Releases:
    """With the results in the history. A first revision needs no further run once one cluster has reported."""
    releases = record.releases
    for _, deployment, status in _reports(snapshot, record):
        if status.outcome != "running":
            history = [
                entry.but(checks=entry.checks | {deployment.region: status})
                if entry.revision == status.revision
                else entry
                for entry in releases.history
            ]
            releases = releases.but(history=history)
    if releases.unchecked and (cleared(snapshot, record, releases.unchecked) or releases.rollout):
        return releases.but(unchecked=None)
    return releases
