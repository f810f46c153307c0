"""The only things that we ever write to an item."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inferfleet.model.api.item import as_note, desired_state
from inferfleet.model.api.status import State, Status, Trigger
from inferfleet.model.base import Json, storable
from inferfleet.model.failure import Failure, clip
from inferfleet.model.state.endpoint import Endpoint

_TERSE_STATUS = {"state", "trigger", "request_id", "revision"}
_TERSE_REGION = {"state", "replicas_ready", "replicas_desired"}


@dataclass(frozen=True)
class ItemPatch:
    values: Json = field(default_factory=dict)
    remove: bool = False


def _if_different(item: Mapping[str, Any], values: Json) -> ItemPatch | None:
    return ItemPatch(values) if any(item.get(name) != storable(value) for name, value in values.items()) else None


def item_patch(item: Mapping[str, Any], endpoint: Endpoint, *, terse: bool = False) -> ItemPatch | None:
    """`terse` is for an item so near DynamoDB's limit that the whole status does not fit."""
    if endpoint.gone:
        return ItemPatch(remove=True) if desired_state(item) == "deleted" else None
    if endpoint.report.status is None:
        return None
    status = endpoint.report.status.model_dump(
        mode="json", exclude_defaults=True, include=_TERSE_STATUS if terse else None
    )
    if terse:
        status["message"] = clip(endpoint.report.status.message, 200)
    regions = {
        region: one.model_dump(mode="json", exclude_defaults=True, include=_TERSE_REGION if terse else None)
        for region, one in endpoint.report.region_status.items()
    }
    values: Json = {"status": status, "region_status": regions}
    serving = endpoint.report.status.state is State.HEALTHY or endpoint.report.status.trigger is Trigger.AUTOSCALING
    if serving and desired_state(item) == "deploying":
        values["desired_state"] = "running"
    return _if_different(item, values)


def failure_patch(item: Mapping[str, Any], cause: Failure) -> ItemPatch | None:
    """For an endpoint about which no decision could be made."""
    status = Status(
        state=State.DEPLOY_FAILED,
        trigger=Trigger.INTERNAL_ERROR,
        message=cause.message,
        request_id=as_note(item.get("request_id")),
        revision=None,
        rollout=None,
        failure=cause,
    )
    return _if_different(item, {"status": status.model_dump(mode="json", exclude_defaults=True)})
