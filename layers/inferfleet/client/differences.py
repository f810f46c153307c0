"""How an item differs from the stored one, in a form that is fit for a pull request."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from inferfleet.client.documents import plain
from inferfleet.decide.render.spec_diff import Difference, spec_differences
from inferfleet.model.api.item import INTENT, Item, intent_of
from inferfleet.model.base import Json, as_map


def _meant(item: Mapping[str, Any] | None) -> Json:
    """Two ways of writing the same thing come out the same. An item that is not valid is taken as it is."""
    if item is None:
        return {}
    try:
        fields = Item.model_validate(dict(item)).model_dump(mode="json", exclude_defaults=True, include=set(INTENT))
    except ValidationError:
        fields = {"spec": dict.fromkeys(map(str, as_map(item.get("spec"))), "(refused)")}
    as_map(fields.get("rollout")).pop("command", None)
    return dict(plain(fields | {"desired_state": intent_of(item)["desired_state"]}))


def item_differences(stored: Mapping[str, Any] | None, wanted: Mapping[str, Any]) -> list[Difference]:
    """What may hold a secret is only named: variables, the pod patch, and the rollout's checks and queries."""
    parts = []
    for item in map(_meant, (stored, wanted)):
        spec, rollout = item.pop("spec", {}), item.pop("rollout", {})
        private = {name: rollout.pop(name) for name in ("checks", "analysis") if name in rollout}
        canary = spec.pop("canary") if isinstance(spec.get("canary"), dict) else {}
        parts.append(
            [
                ("", item | {"rollout": rollout} if rollout else item),
                ("spec.", spec),
                ("spec.canary.", canary),
                ("rollout.", private),
            ]
        )
    return [
        one.model_copy(
            update={"field": prefix + one.field} | ({"before": None, "after": None} if prefix == "rollout." else {})
        )
        for (prefix, before), (_, after) in zip(*parts, strict=True)
        for one in spec_differences(before, after)
    ]
