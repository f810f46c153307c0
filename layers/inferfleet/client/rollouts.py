"""Steers rollouts by item writes."""

import uuid

from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError, NotFoundError
from inferfleet.decide.control.history import with_revision
from inferfleet.model.api.rollout import CommandAction
from inferfleet.model.base import Json
from inferfleet.model.state.endpoint import Endpoint, Entry

ANSWER_SECONDS = 60


def rollout_of(item: Json) -> Json:
    rollout = (item.get("status") or {}).get("rollout")
    if not rollout:
        raise InferfleetError(f"{item['endpoint_name']} has had no rollout")
    return dict(rollout)


def command(client: Client, name: str, action: CommandAction) -> Json:
    """Sends a command to the rollout as it stands now, and returns the answer: `{id, accepted, message}`."""
    rollout = rollout_of(client.get(name))
    order = {"id": str(uuid.uuid4()), "action": action, "revision": rollout["revision"]}
    if action == "approve":
        order["step"] = rollout["step"]
    written = client.edit(name, lambda item: item.update(rollout=(item.get("rollout") or {}) | {"command": order}))
    for item in client.watch(name, ANSWER_SECONDS):
        status = (item or {}).get("status") or {}
        if (answer := status.get("command") or {}).get("id") == order["id"]:
            return dict(answer)
        if item is None or (item.get("rollout") or {}).get("command") != order:
            raise InferfleetError(f"someone else rewrote {name} before the command ran")
        if status.get("request_id") == written.request_id:
            client.edit(name, lambda item: item["rollout"].pop("command", None))
            raise InferfleetError(f"the item is refused, so the command did not run: {status.get('message')}")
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


def _record(client: Client, name: str) -> Endpoint:
    record = client.state.endpoint(name)
    if not record.version:
        raise NotFoundError(f"there is no endpoint {name}")
    return record


def history(client: Client, name: str) -> list[Entry]:
    """Oldest first."""
    return _record(client, name).history


def rollback(client: Client, name: str, to: str | None = None) -> Written:
    """Writes an earlier revision's fields back into the item; by default those of the last one that was good."""
    record = _record(client, name)
    ahead = record.intent is not None and (record.intent.revision != record.good or record.intent.canary is not None)
    to = to or (record.good if ahead or record.refusal else record.previous_good)
    if to is None:
        raise InferfleetError(f"{name} has no earlier revision")
    revision = client.state.revision(name, to) if to in record.revisions else None
    if revision is None or revision.spec is None:
        known = ", ".join(entry.revision for entry in record.history)
        raise InferfleetError(f"{name} has no revision {to}; its history has {known}")

    def change(item: Json) -> None:
        item.update(namespace=revision.namespace, spec=with_revision(item.get("spec") or {}, revision))

    return client.edit(name, change)
