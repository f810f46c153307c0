"""The parts of an item that the page may see. Anyone can write an item, so no field is trusted to have its type."""

from decimal import Decimal
from typing import Any

from inferfleet.model.api.item import KEY, Item
from inferfleet.model.base import Json, as_map, plain_text
from inferfleet_cli.dashboard.needs import need_of

# What a row shows beside the status.
LISTED = ("namespace", "labels", "spec")
_COUNTS = ("replicas_ready", "replicas_desired", "cost_per_hour")


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else sorted(value, key=str) if isinstance(value, set) else []


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _texts(value: Any) -> list[str]:
    return [part for part in _list(value) if isinstance(part, str)]


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, Decimal) else None


def _picked(source: Any, texts: tuple[str, ...], numbers: tuple[str, ...] = ()) -> Json:
    fields = as_map(source)
    return {name: _text(fields.get(name)) for name in texts} | {name: _number(fields.get(name)) for name in numbers}


def _cell(region: str, status: Any) -> Json:
    canary = as_map(as_map(status).get("canary"))
    return {
        "region": region,
        **_picked(status, ("state", "code", "error", "cluster", "moving_to", "drifted_at"), _COUNTS),
        "stale": as_map(status).get("stale") is True,
        "checking": _text(as_map(as_map(status).get("checks")).get("outcome")) == "running",
        # A missing count means 0 in a full status, but is unknown in the terse form, which has no `region`.
        "gpus": _number(as_map(status).get("gpus", Decimal(0) if "region" in as_map(status) else None)),
        "canary": _picked(canary, ("revision", "analysis"), ("weight", "replicas_ready")) if canary else None,
        "drifted": bool(as_map(status).get("drift")),
    }


def _regions(item: Json) -> list[tuple[str, Any]]:
    return sorted(as_map(item.get("region_status")).items())


def row(item: Json) -> Json:
    status = as_map(item.get("status"))
    shown = {
        "name": item[KEY],
        "state": _text(status.get("state")) or "PENDING",
        "message": _text(status.get("message")) or "",
        "namespace": _text(item.get("namespace")) or Item.model_fields["namespace"].default,
        "labels": [
            f"{key}={_text(plain_text(value)) or ''}" for key, value in sorted(as_map(item.get("labels")).items())
        ],
        "image": _text(as_map(item.get("spec")).get("image")),
        "regions": [_cell(region, one) for region, one in _regions(item)],
    }
    rollout, code = _picked(status.get("rollout"), ("phase", "message")), as_map(status.get("failure")).get("code")
    need = need_of(shown, rollout, _text(code))
    return shown | {"need": need and need._asdict()}


def _region(region: str, status: Any) -> Json:
    texts = _picked(status, ("revision", "endpoint_url", "scaling", "weights"))
    checks = as_map(as_map(status).get("checks"))
    texts["checks"] = _picked(checks, ("revision", "outcome", "message")) if checks else None
    return (
        _cell(region, status) | texts | {name: _texts(as_map(status).get(name)) for name in ("instance_types", "drift")}
    )


def _placement(choice: Any) -> Json:
    return _picked(choice, ("region", "reason"), ("cost_per_hour", "ready_seconds")) | {
        "chosen": as_map(choice).get("chosen") is True,
        "instance_types": _texts(as_map(choice).get("instance_types")),
    }


def detail(item: Json) -> Json:
    status = as_map(item.get("status"))
    rollout, failure = as_map(status.get("rollout")), as_map(status.get("failure"))
    return {
        **row(item),
        **_picked(item, ("updated_at", "updated_by")),
        **_picked(status, ("message", "revision")),
        "failure": _picked(failure, ("code", "stage")) if failure else None,
        "rollout": _picked(rollout, ("revision", "phase", "message"), ("step", "weight")) if rollout else None,
        "regions": [_region(region, one) for region, one in _regions(item)],
        "placement": [_placement(choice) for choice in _list(status.get("placement"))],
    }
