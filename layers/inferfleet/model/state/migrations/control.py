"""An endpoint's record, which format 2 divides between the phases, and the GPU reservations, which it sums up."""

import json

from inferfleet.model.base import Json
from inferfleet.model.state.migrations.cluster import assignment
from inferfleet.model.state.reservations import GpuReservations, Holding


def _only(old: Json, *names: str) -> Json:
    return {name: old[name] for name in names}


def gpu_reservations(old: Json) -> Json:
    holdings = map(Holding.model_validate_json, old["holders"].values())
    return GpuReservations(version=old["version"]).adjusted(holdings, [], since=0).model_dump(mode="json")


def endpoint(old: Json) -> Json:
    allocations, gpus = _allocations(old), {name for name in old["claims"] if name.startswith("gpus:")}
    return _only(old, "name", "version") | {
        "accepted": _accepted(old),
        "allocations": allocations,
        "releases": _releases(old, list(allocations["clusters"])),
        "deployments": {region: _deployment(old, region, site) for region, site in old["sites"].items()},
        "report": _only(old, "status", "region_status")
        | {"drift_announced": {r: [s["drift_announced"], s["fight_announced"]] for r, s in old["sites"].items()}},
        "footprint": {
            "rows": sorted({*old["revisions"], *old["manifests"]}),
            "claims": {name: held for name, held in old["claims"].items() if name not in gpus},
            "holdings": {name.removeprefix("gpus:"): json.loads(old["claims"][name]) for name in gpus},
        },
    }


def _accepted(old: Json) -> Json:
    intent, command = old["intent"], None
    # A revision has a spec unless it was adopted, in which case the history has no image for it.
    described = {entry["revision"] for entry in old["history"] if entry["image"]}
    if intent:
        described |= {intent["revision"], intent["canary"] and intent["canary"]["revision"]}
        command = intent["policy"]["command"]
        intent = {name: value for name, value in intent.items() if name != "scale_epoch"}
        intent["policy"] = intent["policy"] | {"command": None}
    return _only(old, "fingerprint", "request_id", "author", "desired", "refusal", "pins", "wanted_pins") | {
        "intent": intent,
        "command": command,
        "pending": "pin" if old["pinning"] else None,
        "tombstone": old["keepsake"],
        "revisions": {
            one: {"config": old["configs"].get(one), "pin": old["pin_of"].get(one), "renderable": one in described}
            for one in old["revisions"]
        },
    }


def _written_replicas(intent: Json, region: str) -> int | None:
    count: int | None = intent["regional_replicas"].get(region, intent["replicas"])
    return count


def _allocations(old: Json) -> Json:
    intent, placed, clusters = old["intent"], old["placed"], {}
    regions = (
        [one["region"] for one in placed["chosen"] + placed["leaving"]] if placed else intent and intent["regions"]
    )
    for region in regions if intent and old["desired"] != "deleted" else ():
        if site := old["sites"].get(region):
            count = (_written_replicas(intent, region) or 0) if site["scaled"] is None else site["scaled"]
            if limits := intent["autoscaling"]:
                count = min(max(count, limits["min_replicas"]), limits["max_replicas"])
            clusters[region] = {
                "region": region,
                "replicas": count if old["desired"] == "serve" else 0,
                "gateway": site["assignment"]["gateway"],
                "scaled": site["scaled"],
                "epoch": intent["scale_epoch"],
            }
    return {"clusters": clusters, "placed": placed, "placed_for": old["placed_for"], "reasons": old["placement"]}


def _deployment(old: Json, region: str, site: Json) -> Json:
    scaled, room = site["scaled"], site["room"] and old["rollout"]
    count = (
        None
        if scaled is None or not old["intent"]
        else {"replicas": scaled, "written": _written_replicas(old["intent"], region)}
    )
    return _only(site, "since", "autoscale", "namespace", "first_generation", "confirmed", "change") | {
        "region": region,
        "assignment": assignment(site["assignment"]) | {"scaled": count},
        "analysis_run": site["trial"],
        # The objects are to carry their revisions' specs, and so are written again once the cluster's stack is new.
        "unsent": True,
        "scaled_to_zero": site["dormant"],
        "shortage": {"fits": site["tight"], "replicas": site["tight_at"]} if site["tight"] else None,
        "room": {"rollout": old["rollout"]["id"], "replicas": site["room"]} if room else None,
    }


def _releases(old: Json, regions: list[str]) -> Json:
    override, sites = old["override"], {region: old["sites"][region] for region in regions}
    # Format 1 called a revision completed even after a command had rolled it back.
    undone = override["item_revision"] if override and override["rollback"] else None
    return _only(old, "override", "commands") | {
        "stable": old["good"],
        "baselines": {
            r: {"stable": s["good"], "serving": s["base"] or s["good"]} for r, s in sites.items() if s["good"]
        },
        "rollout": old["rollout"] and _rollout(old, old["rollout"], sites),
        "blocked": {one["revision"]: one["failure"] for one in (old["failed"], old["failed_canary"]) if one},
        "history": [
            entry | {"outcome": "rolled_back"}
            if (entry["revision"], entry["outcome"]) == (undone, "completed")
            else entry
            for entry in old["history"]
        ],
        "answer": old["command"],
    }


def _rollout(old: Json, rollout: Json, sites: Json) -> Json:
    steps, begun = _steps(old, rollout), rollout["waves_begun"]
    clusters: Json = {}
    waiting = [region for region, site in sites.items() if site["good"] not in (None, rollout["revision"])]
    for region in dict.fromkeys([*rollout["done"], *rollout["wave"], *waiting]):
        progress: Json = {"region": region, "warm": region in rollout["warm"]}
        alone = region in rollout["unopposed"] and not rollout["held"]
        if region in rollout["wave"]:
            progress |= {"phase": "baking" if alone or steps[-1]["bake"] else "canary", "wave": begun}
        elif region in rollout["done"]:
            progress |= {"phase": "done", "wave": min(len(clusters) + 1, begun - bool(rollout["wave"]))}
        clusters[region] = progress | {"no_baseline": alone}
    running = "paused" if rollout["paused"] else "running"
    return _only(rollout, "id", "revision", "held", "attempt", "token") | {
        "state": running if rollout["outcome"] == "started" else rollout["outcome"],
        "clusters": clusters,
        "steps": steps,
        "canary": rollout["inherited"],
        "skip_steps": rollout["direct"],
    }


def _steps(old: Json, rollout: Json) -> list[Json]:
    """Format 1 kept only an index into the item's steps, so those of the present wave are taken from the item."""
    if not rollout["step"]:
        return []
    policy = old["intent"]["policy"] if old["intent"] else {"steps": [], "bake_seconds": None}
    skipped = rollout["direct"] or set(rollout["wave"]) <= set(rollout["unopposed"])
    planned = [] if skipped and not rollout["held"] else policy["steps"]
    steps = [
        _only(step, "weight", "hold_seconds") | {"bake": False, "approval": "given" if step["approve"] else None}
        for step in planned[: rollout["stage"] + 1]
    ]
    if rollout["stage"] >= len(planned):
        steps.append({"weight": 100, "hold_seconds": 0 if rollout["direct"] else policy["bake_seconds"], "bake": True})
    elif steps[-1]["approval"] and not rollout["approved"]:
        steps[-1]["approval"] = "required"
    first = rollout["step"] - len(steps) + 1
    return [step | {"number": number, "wave": rollout["waves_begun"]} for number, step in enumerate(steps, first)]
