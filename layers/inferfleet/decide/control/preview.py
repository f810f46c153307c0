"""What an item would come to, without anything being changed."""

import json
from dataclasses import replace

from inferfleet.decide.control.assign.work import Renderer
from inferfleet.decide.control.assign.workloads import laid_out
from inferfleet.decide.control.observed import ObservedState
from inferfleet.decide.control.placement.regions import is_short_of_regions
from inferfleet.decide.control.plan import plan
from inferfleet.decide.control.report.phase import cluster_notes
from inferfleet.decide.control.rollout.gate import freeze
from inferfleet.decide.control.rollout.shares import shares
from inferfleet.decide.control.rollout.targets import Target, final_target
from inferfleet.decide.control.rollout.waves import all_waves
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.decide.render.spec_diff import changed_fields
from inferfleet.model.api.preview import Preview, RegionPreview
from inferfleet.model.state.assignment import RevisionAssignment, Work
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import NO_PODS
from inferfleet.model.state.revision import Revision, StoredManifest
from inferfleet.model.state.rollout import ClusterPhase


def preview(snapshot: Snapshot) -> tuple[Preview, dict[str, Work]]:
    """Also each cluster's work as it would end up, for a dry run."""
    before, snapshot = snapshot.record, replace(snapshot, previewing=True)
    effects = plan(snapshot)
    record = effects.record
    if record.accepted.refusal:
        return Preview(endpoint_name=record.name, refusal=record.accepted.refusal.message), {}
    made = {key: row for key, row in effects.writes.items() if isinstance(row, Revision | StoredManifest)}
    renderer, present = Renderer(snapshot.with_rows(made), record), Renderer(snapshot, before)
    works, regions = {}, {}
    for cluster, deployment in record.deployments.items():
        if not deployment.probe:
            target = final_target(record, cluster)
            works[cluster] = _settled_work(renderer, cluster, target)
            now = present.work(cluster, before.deployments[cluster]) if cluster in before.deployments else None
            compared = _compare(cluster, now, works[cluster], target.batch if target else 1)
            regions[_place(record, cluster)] = _with_cost(before, record, deployment.region, compared)
    notes = [*_notes(before, record), *cluster_notes(snapshot, record)]
    if (rollout := record.releases.active) and (frozen := freeze(snapshot, record, rollout)):
        notes.append(frozen.message)
    notes += [f"{one.source} is not pinned yet, so its fetching is left out here" for one in effects.pin_requests]
    fits, placement = not is_short_of_regions(record), record.allocations.reasons
    return Preview(
        endpoint_name=record.name, notes=notes, steps=_steps(record), regions=regions, placement=placement, fits=fits
    ), works


def _place(record: Endpoint, cluster: str) -> str:
    """A region stands for its home cluster, and one that is being left goes by its own id."""
    region = record.deployments[cluster].region
    return region if record.allocations.homes.get(region, cluster) == cluster else f"{cluster} (leaving)"


def _with_cost(before: Endpoint, record: Endpoint, region: str, preview: RegionPreview) -> RegionPreview:
    status, placed = before.report.region_status.get(region), record.allocations.placed
    now = status.cost_per_hour if status else 0.0
    after = 0.0 if not preview.replicas_after else None
    if status and status.gpus and now is not None and preview.gpus_after:
        after = round(now / status.gpus * preview.gpus_after, 4)
    elif placed and (choice := placed.choice(region)) and preview.replicas_after:
        after = choice.cost_per_hour
    return preview.model_copy(update={"cost_now": now, "cost_after": after})


def _steps(record: Endpoint) -> list[str]:
    rollout, intent = record.releases.active, record.accepted.intent
    if rollout is None or intent is None:
        return []
    policy = intent.policy
    stages = [f"{step.weight:g}%" + " and approval" * step.approve for step in policy.steps] + ["100%"]
    if rollout.held and rollout.canary:
        stages = [f"held at {rollout.canary.weight:g}%"]
    stages = ["100%"] if rollout.skip_steps else ["checks"] * policy.has_checks + stages
    waiting = [rollout.clusters[id].region for id in rollout.clusters_in(ClusterPhase.WAITING)]
    waves = all_waves(policy.waves, waiting, rollout.waves_begun)
    present = [f"{', '.join(rollout.clusters[id].region for id in rollout.wave)}: under way"] if rollout.wave else []
    return present + [f"{', '.join(wave)}: {', '.join(stages)}" for wave in waves]


def _notes(before: Endpoint, record: Endpoint) -> list[str]:
    notes = [f"revision {revision} has failed, and runs only if retried" for revision in record.releases.blocked]
    if before.accepted.desired != "serve" and record.accepted.desired == "serve" and not before.gone:
        notes.append("it is stopped, and this starts it; `desired_state: stopped` would keep it so")
    intent, override = record.accepted.intent, record.override
    if intent and override and override.overrules_item:
        notes.append(f"revision {intent.revision} was rolled back by a command, and runs only if retried")
    rollout = record.releases.active
    if rollout and (outcome := before.releases.outcome(rollout.revision)) in ("failed", "rolled_back"):
        what = "failed and was" if outcome == "failed" else "was"
        notes.append(f"revision {rollout.revision} {what} rolled back before; this rolls it out again")
    return notes


def _settled_work(renderer: Renderer, cluster: str, target: Target | None) -> Work:
    record, revisions = renderer.record, []
    deployment, intent = record.deployments[cluster].but(shortage=None), record.accepted.intent
    for revision, share in shares(target, deployment, ObservedState()).items() if target else ():
        assigned = RevisionAssignment(
            revision=revision,
            replicas=share.replicas,
            weight=share.weight,
            served=target is not None and revision == target.stable,
            mixed=renderer.rendering(revision, cluster).spot is not None,
        )
        revisions.append(laid_out(assigned, NO_PODS, intent.on_demand_base if intent else 1, outgoing=False))
    allocation, router = record.allocations.clusters.get(cluster), deployment.assignment.router
    router = router.but(handover=None) if router and allocation and allocation.routed else None
    assignment = deployment.assignment.but(
        revisions=revisions, promoted=target and target.stable, warming=None, router=router
    )
    return renderer.work(cluster, deployment.but(assignment=assignment, check_run=None))


def _compare(cluster: str, now: Work | None, after: Work, batch: int) -> RegionPreview:
    def total(work: Work | None, *, gpus: bool) -> int:
        assigned = work.assignment.revisions if work else []
        return sum(one.replicas * (work.renderings[one.revision].gpus if gpus and work else 1) for one in assigned)

    old = now.renderings.get(now.assignment.promoted or "") if now else None
    new = after.renderings.get(after.assignment.promoted or "")
    differs = bool(now and old and new and now.assignment.promoted != after.assignment.promoted)
    restarts = differs and bool(total(now, gpus=False) and total(after, gpus=False))
    peak = max(total(now, gpus=True), total(after, gpus=True))
    if restarts and old and new:
        replicas = total(after, gpus=False)
        peak = max(peak, replicas * max(old.gpus, new.gpus) + min(batch, replicas) * min(old.gpus, new.gpus))
    fields = []
    if differs and now and old and new:
        # Labels and mounts that only carry the revision's name are no change.
        renamed = json.dumps(old.template).replace(now.assignment.promoted or "", after.assignment.promoted or "")
        fields = list(changed_fields(json.loads(renamed), new.template))
    return RegionPreview(
        cluster=cluster,
        restarts_pods=restarts,
        pod_fields=fields + (["namespace"] if old and new and old.namespace != new.namespace else []),
        replicas_now=total(now, gpus=False),
        replicas_after=total(after, gpus=False),
        gpus_now=total(now, gpus=True),
        gpus_after=total(after, gpus=True),
        gpus_at_peak=peak,
    )
