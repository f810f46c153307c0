"""Steers rollouts by item writes."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise

from pydantic import ValidationError

from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.client.regional import require_regions
from inferfleet.decide.render.spec_diff import Difference, spec_differences
from inferfleet.model.api.rollout import Command, CommandAction
from inferfleet.model.api.spec import EVERYWHERE
from inferfleet.model.base import Json, problems
from inferfleet.model.state import keys
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.revision import Revision
from inferfleet.model.state.rollout import Entry

ANSWER_SECONDS = 60


def rollout_of(item: Json) -> Json:
    rollout = (item.get("status") or {}).get("rollout")
    if not rollout:
        raise InferfleetError(f"{item['endpoint_name']} has had no rollout")
    return dict(rollout)


def _give(item: Json, order: Json) -> None:
    """A brake has to work on an item whose `rollout` is not even a map."""
    policy = item.get("rollout")
    item["rollout"] = (policy if isinstance(policy, dict) else {}) | {"command": order}


def command(client: Client, name: str, action: CommandAction, region: str | None = None) -> Json:
    """Sends a command to the rollout as it stands now, and returns the answer: `{id, accepted, message}`.

    `region` is for `skip`.
    """
    rollout = rollout_of(client.get(name))
    order = {"id": str(uuid.uuid4()), "action": action, "revision": rollout["revision"]}
    if action == "approve":
        order["step"] = rollout["step"]
    order |= {"region": region.strip().lower()} if region else {}
    try:
        Command.model_validate(order)
    except ValidationError as invalid:
        raise InferfleetError("; ".join(problems(invalid))) from None
    client.edit(name, lambda item: _give(item, order))
    for item in client.watch(name, ANSWER_SECONDS):
        status = (item or {}).get("status") or {}
        if (answer := status.get("command") or {}).get("id") == order["id"]:
            return dict(answer)
        if item is None or not isinstance(item.get("rollout"), dict) or item["rollout"].get("command") != order:
            raise InferfleetError(f"someone else rewrote {name} before the command ran")
    raise AssertionError


def promote_canary(client: Client, name: str) -> Written:
    """Makes the held canary the spec, which keeps its warm pods."""

    def change(spec: Json) -> None:
        if not (canary := spec.pop("canary", None)):
            raise InferfleetError(f"{name} has no canary")
        spec |= {field: canary[field] for field in ("image", "args", "model_source") if canary.get(field)}
        if canary.get("env"):
            spec["env"] = (spec.get("env") or {}) | {k: v for k, v in canary["env"].items() if v is not None}

    return client.edit_spec(name, change)


def restart(client: Client, name: str, regions: Sequence[str] = ()) -> Written:
    """Replaces the pods in these regions, or in all, by a rollout of what they run."""
    present, record = client.get(name).get("region_status") or {}, client.state.endpoint(name)
    accepted, stable = record.accepted, record.releases.stable
    require_regions(name, regions, present)
    if accepted.refusal or accepted.intent is None:
        raise InferfleetError(f"the item of {name} has not been accepted; see `inferfleet status {name}`")
    if stable and accepted.origin(accepted.intent.revision) != accepted.origin(stable):
        asked = (
            f"{name} serves {stable} and its item asks for {accepted.intent.revision}, which a restart would roll out"
        )
        raise InferfleetError(f"{asked}; let that finish, or `inferfleet rollback {name}` first")
    stamps = dict.fromkeys(regions or [EVERYWHERE], datetime.now(UTC).isoformat(timespec="milliseconds"))
    earlier = accepted.revisions[accepted.intent.revision].restart if regions else {}
    return client.edit_spec(name, lambda spec: spec.update(restart=earlier | stamps))


def _record(client: Client, name: str) -> Endpoint:
    record = client.state.endpoint(name)
    if not record.version:
        raise NotFoundError(f"there is no endpoint {name}")
    return record


def history(client: Client, name: str) -> list[Entry]:
    """Oldest first."""
    return _record(client, name).releases.history


def changes_in(client: Client, name: str, entries: Sequence[Entry]) -> dict[str, list[Difference]]:
    """By revision: how it differs from the one before it, where both are still known."""
    rows = client.state.load([keys.revision(name, entry.revision) for entry in entries]).values()
    revisions = {row.id: row for row in rows if isinstance(row, Revision) and row.spec}
    specs = [
        (one.id, (one.spec or {}) | {"namespace": one.namespace} | ({"manifest": one.weights} if one.weights else {}))
        for one in (revisions[entry.revision] for entry in entries if entry.revision in revisions)
    ]
    return {id: spec_differences(before, after) for (_, before), (id, after) in pairwise(specs)}


def rollback(client: Client, name: str, to: str | None = None) -> Written:
    """Writes an earlier revision's fields back into the item; by default those of the last one that was good.

    That one goes out without steps or approvals, by a `rollback` command in the same write. Any other is an ordinary
    rollout.
    """
    record = _record(client, name)
    intent, releases = record.accepted.intent, record.releases
    ahead = intent is not None and (intent.revision != releases.stable or intent.canary is not None)
    to = to or (releases.stable if ahead or record.accepted.refusal else releases.previous_stable)
    if to is None:
        raise InferfleetError(f"{name} has no earlier revision")
    revision = client.state.get(keys.revision(name, to)) if to in record.accepted.revisions else None
    if revision is None or revision.spec is None:
        known = ", ".join(entry.revision for entry in releases.history)
        raise InferfleetError(f"{name} has no revision {to}; its history has {known}")

    def change(item: Json) -> None:
        spec = item["spec"] if isinstance(item.get("spec"), dict) else {}
        item.update(namespace=revision.namespace, spec=revision.written_into(spec))
        if to in (releases.stable, releases.previous_stable):
            _give(item, {"id": str(uuid.uuid4()), "action": "rollback", "revision": releases.stable, "to": to})

    return client.edit(name, change)
