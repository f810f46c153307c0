"""What an item would come to, without anything being changed."""

import json

from inferfleet.decide.control.goals import final_goal
from inferfleet.decide.control.intake import Raw
from inferfleet.decide.control.placing import is_short_of_regions
from inferfleet.decide.control.plan import plan
from inferfleet.decide.control.shift import shares
from inferfleet.decide.control.sites import complete_slots, work_of
from inferfleet.decide.control.world import ObservedState, World
from inferfleet.decide.render.spec_diff import changed_fields
from inferfleet.model.api.preview import Preview, RegionPreview
from inferfleet.model.state.assignment import RevisionAssignment, Work
from inferfleet.model.state.endpoint import Endpoint


def _settled_work(endpoint: Endpoint, region: str, world: World) -> Work:
    site, goal = endpoint.sites[region], final_goal(endpoint, region)
    site.tight, site.assignment.promoted = 0, goal.stable if goal else None
    site.assignment.revisions = [
        RevisionAssignment(
            revision=revision, replicas=share.replicas, weight=share.weight, served=revision == site.assignment.promoted
        )
        for revision, share in (shares(goal, site) if goal else {}).items()
    ]
    site.assignment.warming = None
    complete_slots(endpoint, region, ObservedState(), world)
    return work_of(endpoint, region, world)


def _compare(now: Work | None, after: Work, batch: int) -> RegionPreview:
    def total(work: Work | None, *, gpus: bool) -> int:
        slots = work.assignment.revisions if work else []
        return sum(slot.replicas * (work.renderings[slot.revision].gpus if gpus and work else 1) for slot in slots)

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
        restarts_pods=restarts,
        pod_fields=fields + (["namespace"] if old and new and old.namespace != new.namespace else []),
        replicas_now=total(now, gpus=False),
        replicas_after=total(after, gpus=False),
        gpus_now=total(now, gpus=True),
        gpus_after=total(after, gpus=True),
        gpus_at_peak=peak,
    )


def preview(before: Endpoint, item: Raw, world: World) -> tuple[Preview, dict[str, Work]]:
    """Also each region's assignment as it would end up, for its cluster to try."""
    world.previewing = True
    endpoint = plan(before, item, None, world).endpoint
    if endpoint.refusal:
        return Preview(endpoint_name=before.name, refusal=endpoint.refusal.message), {}
    notes = [f"revision {endpoint.failed.revision} has failed, and runs only if retried"] if endpoint.failed else []
    notes += [f"{request.source} is not pinned yet, so its fetching is left out here" for request in world.pin_requests]
    works = {region: _settled_work(endpoint, region, world) for region in endpoint.sites}
    batch = max((goal.batch for region in endpoint.sites if (goal := final_goal(endpoint, region))), default=1)
    regions = {
        region: _compare(work_of(before, region, world) if region in before.sites else None, work, batch)
        for region, work in works.items()
    }
    return Preview(
        endpoint_name=before.name,
        notes=notes,
        regions=regions,
        placement=endpoint.placement,
        fits=not is_short_of_regions(endpoint),
    ), works
