"""The parts of an item that the page may see. Anyone can write an item, so no field is trusted to have its type."""

from decimal import Decimal
from typing import Any

from inferfleet.model.api.item import KEY
from inferfleet.model.base import Json, as_map
from inferfleet.model.failure import clip

LONGEST_ROW_MESSAGE = 300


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
        **_picked(status, ("state",), ("replicas_ready", "replicas_desired", "cost_per_hour")),
        # A missing count means 0 in a full status, but is unknown in the terse form, which has no `region`.
        "gpus": _number(as_map(status).get("gpus", Decimal(0) if "region" in as_map(status) else None)),
        "canary": _picked(canary, ("revision", "analysis"), ("weight", "replicas_ready")) if canary else None,
        "drifted": bool(as_map(status).get("drift")),
    }


def _regions(item: Json) -> list[tuple[str, Any]]:
    return sorted(as_map(item.get("region_status")).items())


def row(item: Json) -> Json:
    status = as_map(item.get("status"))
    return {
        "name": item[KEY],
        "state": _text(status.get("state")) or "PENDING",
        "message": clip(_text(status.get("message")) or "", LONGEST_ROW_MESSAGE),
        "regions": [_cell(region, one) for region, one in _regions(item)],
    }


def _region(region: str, status: Any) -> Json:
    texts = _picked(status, ("revision", "error", "endpoint_url", "scaling", "weights"))
    checks = as_map(as_map(status).get("checks"))
    texts["checks"] = _picked(checks, ("revision", "outcome", "message")) if checks else None
    return (
        _cell(region, status) | texts | {name: _texts(as_map(status).get(name)) for name in ("instance_types", "drift")}
    )


def _placement(choice: Any) -> Json:
    return _picked(choice, ("region", "reason"), ("cost_per_hour",)) | {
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
        "image": _text(as_map(item.get("spec")).get("image")),
        "failure": _picked(failure, ("code", "stage")) if failure else None,
        "rollout": _picked(rollout, ("revision", "phase", "message"), ("step", "weight")) if rollout else None,
        "regions": [_region(region, one) for region, one in _regions(item)],
        "placement": [_placement(choice) for choice in _list(status.get("placement"))],
    }
