"""What an endpoint needs a person for, and the command to start with."""

import shlex
from typing import NamedTuple

from inferfleet.model.base import Json
from inferfleet.model.failure import Code

_NO_ROOM = (Code.UNSCHEDULABLE, Code.NO_CAPACITY, Code.QUOTA_EXCEEDED)
_REFUSED = (Code.INVALID_CONFIG, Code.PATH_TAKEN, Code.MODEL_NAME_TAKEN)
_CANNOT_JUDGE = (Code.CHECK_BLOCKED, Code.STACK_OUTDATED)


class Need(NamedTuple):
    kind: str
    why: str
    command: str


def _rollout_need(name: str, rollout: Json, cells: list[Json]) -> Need | None:
    why, dark = rollout["message"] or "", [cell["region"] for cell in cells if cell["stale"]]
    if rollout["phase"] == "awaiting_approval":
        return Need("awaiting_approval", why, f"inferfleet rollout approve {name}")
    if rollout["phase"] != "paused":
        return None
    if dark and len(dark) < len(cells):
        return Need("paused", why, f"inferfleet rollout skip {name} --in {shlex.quote(dark[0])}")
    blind = any(cell["code"] in _CANNOT_JUDGE or (cell["canary"] or {}).get("analysis") == "no_data" for cell in cells)
    return Need("paused", why, "inferfleet doctor" if dark or blind else f"inferfleet rollout resume {name}")


def need_of(row: Json, rollout: Json, code: str | None) -> Need | None:
    """A region that is out of reach is one need of the fleet's, and not one of each endpoint in it."""
    name, seen = shlex.quote(row["name"]), [cell for cell in row["regions"] if not cell["stale"]]
    if row["state"] == "DEPLOY_FAILED" and code in _REFUSED:
        return Need("refused", row["message"], f"inferfleet get {name}")
    for cell in seen:
        why = f"{cell['region']}: {cell['error'] or row['message']}"
        if cell["code"] in _NO_ROOM:
            return Need("no_room", why, "inferfleet cluster list")
        if cell["state"] == "error":
            return Need("failing", why, f"inferfleet logs {name} --in {shlex.quote(cell['region'])}")
    if code in _NO_ROOM:
        return Need("no_room", row["message"], "inferfleet cluster list")
    if row["state"] == "DEPLOY_FAILED":
        return Need("failed", row["message"], f"inferfleet history {name}")
    if need := _rollout_need(name, rollout, row["regions"]):
        return need
    if row["state"] == "UNHEALTHY" and len(seen) == len(row["regions"]):
        return Need("failing", row["message"], f"inferfleet status {name}")
    drifted = [cell["region"] for cell in seen if cell["drifted"]]
    return Need("drift", f"not repaired in {', '.join(drifted)}", "inferfleet drift check") if drifted else None
