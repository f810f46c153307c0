"""A LeaderWorkerSet's status."""

from inferfleet.model.base import Json
from inferfleet_sandbox.standins.api import now
from inferfleet_sandbox.standins.gang_labels import NAME, REVISION, SIZE, WORKER
from inferfleet_sandbox.standins.gangs import objects
from inferfleet_sandbox.standins.kubelet import conditions_met

CONDITIONS = {
    "Available": ("AllGroupsReady", "All replicas are ready"),
    "Progressing": ("GroupsProgressing", "Replicas are progressing"),
    "UpdateInProgress": ("GroupsUpdating", "Rolling Upgrade is in progress"),
}


def status(gang: Json, groups: list[list[Json]]) -> Json:
    """Each group is its pods, the leader first."""
    revision, wanted = objects.revision(gang), gang["spec"].get("replicas", 1)
    updated = sum(group[0]["metadata"]["labels"][REVISION] == revision for group in groups)
    ready = sum(is_whole(group) and all("Ready" in conditions_met(pod) for pod in group) for group in groups)
    available = ready == updated == len(groups) == wanted
    holds = {"Available": available, "Progressing": not available, "UpdateInProgress": updated < len(groups)}
    before = {condition["type"]: condition for condition in gang.get("status", {}).get("conditions", [])}
    conditions = [_condition(name, holds[name], before.get(name)) for name in holds if holds[name] or name in before]
    counts = {"replicas": len(groups), "readyReplicas": ready, "updatedReplicas": updated}
    # As in Go, a count of zero is left out.
    return {name: count for name, count in counts.items() if count} | {
        "observedGeneration": gang["metadata"]["generation"],
        "hpaPodSelector": f"{NAME}={gang['metadata']['name']},{WORKER}=0",
        "conditions": conditions,
    }


def is_whole(group: list[Json]) -> bool:
    return len(group) == int(group[0]["metadata"]["annotations"][SIZE])


def _condition(name: str, holds: bool, before: Json | None) -> Json:
    if before and before["status"] == str(holds):
        return before
    reason, message = CONDITIONS[name]
    return {"type": name, "status": str(holds), "reason": reason, "message": message, "lastTransitionTime": now()}
