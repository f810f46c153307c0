"""What a cluster is asked to judge."""

from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.state.analysis import AnalysisRun
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint


def analysis_run(
    snapshot: Snapshot, record: Endpoint, cluster: str, deployment: ClusterDeployment, *, arrived: bool
) -> AnalysisRun | None:
    """A run begins with the revision's first traffic, and a step's hold once the cluster has arrived at the step."""
    rollout, intent, timings = record.releases.active, record.accepted.intent, snapshot.settings.timings
    progress = rollout.clusters.get(cluster) if rollout else None
    if rollout is None or intent is None or progress is None or not progress.runs_revision:
        return None
    canary, earlier = deployment.assignment.revision(rollout.revision), deployment.analysis_run
    earlier = earlier if earlier and earlier.id == rollout.id else None
    if canary is None or canary.aborted or canary.withheld or not canary.replicas or not (earlier or canary.weight):
        return None
    stage, hold = (earlier.stage, earlier.hold_seconds) if earlier else (None, 0.0)
    if progress.in_wave and (step := rollout.step):
        stage = step.number if arrived or stage == step.number else None
        default = timings.bake_seconds if step.bake else timings.hold_seconds
        hold = default if step.hold_seconds is None else step.hold_seconds
    elif stage is None:
        stage, hold = 0, 0
    return AnalysisRun(
        id=rollout.id,
        canary=rollout.revision,
        stable=next((one.revision for one in deployment.assignment.kept if one is not canary and one.weight), None),
        weight=canary.weight,
        stage=stage,
        hold_seconds=hold,
        regions=len(rollout.clusters),
        analysis=intent.policy.analysis,
        checked=earlier.checked
        if earlier
        else snapshot.record.deployments.get(cluster, deployment).check_run is not None,
    )
