"""An endpoint's last revisions: who asked for each, when, and how it went."""

import json

from inferfleet.decide.control.world import World
from inferfleet.model.api.spec import REPLACE_FIELDS
from inferfleet.model.base import Json
from inferfleet.model.state.endpoint import Endpoint, Entry, Outcome, Revision

KEPT = 20


def begin(endpoint: Endpoint, revision: str, world: World) -> None:
    for entry in endpoint.history:
        if entry.outcome == "started":
            entry.outcome = "superseded"
    entry = Entry(
        revision=revision,
        image=(world.revision(revision).spec or {}).get("image"),
        at=world.timestamp,
        by=endpoint.author,
        request_id=endpoint.request_id,
    )
    endpoint.history = [*(earlier for earlier in endpoint.history if earlier.revision != revision), entry][-KEPT:]


def entry_of(endpoint: Endpoint, revision: str | None) -> Entry | None:
    return next((entry for entry in endpoint.history if entry.revision == revision), None)


def conclude(endpoint: Endpoint, revision: str, outcome: Outcome, message: str = "") -> None:
    if entry := entry_of(endpoint, revision):
        entry.outcome, entry.message = outcome, message


def note_evidence(endpoint: Endpoint, revision: str, regions: list[str], world: World) -> None:
    entry = entry_of(endpoint, revision)
    for region in regions:
        site = endpoint.sites[region]
        observation = world.view(region, site).observation
        verdict = observation.verdict if observation else None
        if entry and verdict and site.analysis_run and verdict.run == site.analysis_run.id and verdict.evidence:
            entry.evidence[region] = entry.evidence.get(region, {}) | verdict.evidence


def with_revision(spec: Json, revision: Revision) -> Json:
    """A written spec that asks for this revision, and keeps its own counts and policies."""
    kept = {field: value for field, value in spec.items() if field not in {*REPLACE_FIELDS, "canary", "user_config"}}
    overrides = {region: dict(one) for region, one in (revision.spec or {}).get("region_overrides", {}).items()}
    for region, one in (spec.get("region_overrides") or {}).items():
        if one and one.get("replicas") is not None:
            overrides.setdefault(region, {})["replicas"] = one["replicas"]
    config = {"user_config": json.loads(revision.config)} if revision.config else {}
    return kept | (revision.spec or {}) | config | ({"region_overrides": overrides} if overrides else {})
