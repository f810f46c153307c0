"""Finds what others did to an object, from the API server's record of who set each field.

A field that we still own is as we applied it, whatever defaults, normalisation or admission webhooks made of it;
and what those add belongs to nobody. So only fields that changed hands need to be compared at all.
"""

import copy
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from inferfleet.model.base import Json, is_blank
from inferfleet.model.names import MANAGER
from inferfleet.model.quantities import quantity
from inferfleet.model.state.drift import Alteration

# Tools that write whole objects, such as a restore from backup, come to own the server's defaults too.
_DEFAULTS: dict[str, list[Any]] = {
    "dnsPolicy": ["ClusterFirst"],
    "restartPolicy": ["Always"],
    "schedulerName": ["default-scheduler"],
    "terminationMessagePath": ["/dev/termination-log"],
    "terminationMessagePolicy": ["File"],
    "imagePullPolicy": ["IfNotPresent", "Always"],
    "scheme": ["HTTP"],
    "successThreshold": [1],
    "defaultMode": [0o644],
    "type": ["ClusterIP"],
    "sessionAffinity": ["None"],
    "internalTrafficPolicy": ["Cluster"],
    "ipFamilyPolicy": ["SingleStack"],
}
_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies", "serviceAccount")
_ABSENT = object()


@dataclass(frozen=True)
class Difference:
    field: str
    change: Alteration
    manager: str | None
    steps: tuple[str, ...]
    """The field as managedFields spell it."""
    at: str | None = None


def _is_our_entry(entry: Json) -> bool:
    return entry.get("manager") == MANAGER and entry.get("operation") == "Apply"


def _matches(entry: Any, key: Json) -> bool:
    return all(entry.get(name, "TCP" if name == "protocol" else None) == value for name, value in key.items())


def _child(value: Any, step: str) -> Any:
    if step.startswith("f:") and isinstance(value, dict):
        return value.get(step[2:], _ABSENT)
    if step.startswith("k:") and isinstance(value, list):
        key = json.loads(step[2:])
        return next((entry for entry in value if _matches(entry, key)), _ABSENT)
    return _ABSENT


def value_at(whole: Json, steps: tuple[str, ...]) -> Any:
    value = functools.reduce(_child, steps, whole)
    return None if value is _ABSENT else value


def _name(steps: tuple[str, ...]) -> str:
    def spelled(step: str) -> str:
        return f".{step[2:]}" if step.startswith("f:") else f"[{next(iter(json.loads(step[2:]).values()))}]"

    return "".join(map(spelled, steps)).removeprefix(".")


def _steps_of(wanted: Any, known: set[str]) -> list[str]:
    if isinstance(wanted, dict):
        return [f"f:{name}" for name in wanted]
    names = next((json.loads(step[2:]) for step in known if step.startswith("k:")), None)
    if names is None or not isinstance(wanted, list):
        return []
    keys = ({name: entry.get(name, "TCP" if name == "protocol" else None) for name in names} for entry in wanted)
    return [f"k:{json.dumps(key, separators=(',', ':'), ensure_ascii=False)}" for key in keys]


def _same(wanted: Any, live: Any, steps: tuple[str, ...]) -> bool:
    try:
        return bool(wanted == live) or ("f:resources" in steps and quantity(wanted) == quantity(live))
    except ValueError:
        return False


def _walk(
    wanted: Any, live: Any, ours: Json | None, theirs: dict[str, Json], steps: tuple[str, ...]
) -> Iterator[Difference]:
    known = {step for fields in (ours or {}, *theirs.values()) for step in fields} - {"."}
    if not known or live is _ABSENT:
        if ours is None and live is _ABSENT and wanted:
            yield Difference(_name(steps), "removed", None, steps)
        elif ours is None and live is not _ABSENT and not _same(wanted, live, steps):
            yield Difference(_name(steps), "changed", next(reversed(theirs), None), steps)
        return
    own = _steps_of(wanted, known)
    for step in own:
        below = {manager: fields[step] for manager, fields in theirs.items() if step in fields}
        mine = ours.get(step) if ours else None
        if below or mine != {}:
            yield from _walk(_child(wanted, step), _child(live, step), mine, below, (*steps, step))
    if "f:metadata" in steps:
        return
    for step in sorted(known.difference(own)):
        added = _child(live, step)
        if not (added is _ABSENT or is_blank(added) or step[2:] in _ALLOCATED or added in _DEFAULTS.get(step[2:], ())):
            # An addition that no other manager owns is left from a repair that was cut short.
            manager = next((manager for manager in reversed(theirs) if step in theirs[manager]), None)
            yield Difference(_name((*steps, step)), "added", manager, (*steps, step))


def _merged(first: Json, second: Json) -> Json:
    return first | {step: _merged(first.get(step, {}), below) for step, below in second.items()}


def differences(wanted: Json, live: Json) -> list[Difference]:
    """Labels and annotations that others add do not count as differences."""
    ours: Json = {}
    theirs: dict[str, Json] = {}
    times: dict[str | None, str | None] = {}
    for entry in sorted(live["metadata"].get("managedFields", []), key=lambda entry: entry.get("time", "")):
        if _is_our_entry(entry):
            ours = entry["fieldsV1"]
        elif entry.get("subresource") != "status":
            manager = entry.get("manager", "unknown")
            times[manager] = entry.get("time")
            theirs[manager] = _merged(theirs.pop(manager, {}), entry.get("fieldsV1", {}))
    owned = {name: part for name, part in wanted.items() if name not in ("apiVersion", "kind")}
    owned["metadata"] = {name: wanted["metadata"][name] for name in ("labels", "annotations")}
    return [replace(one, at=times.get(one.manager)) for one in _walk(owned, live, ours, theirs, ())]


def without(wanted: Json, left: list[Difference]) -> Json:
    """An apply that does not mention a field leaves it to whoever set it."""
    wanted = copy.deepcopy(wanted) if left else wanted
    for difference in left:
        parent = wanted
        for step in difference.steps[:-1]:
            parent = _child(parent, step)
        if isinstance(parent, dict):
            parent.pop(difference.steps[-1][2:], None)
    return wanted


def taking_over(live: Json, additions: list[Difference]) -> list[Json]:
    """`managedFields` in which the additions are ours, so that our next apply, which lacks them, removes them.

    That undoes additions and changes in one update; either alone can be invalid, as for a probe of another kind.
    """
    entries: list[Json] = copy.deepcopy(live["metadata"]["managedFields"])
    if not any(map(_is_our_entry, entries)):
        entries.append(entries[0] | {"manager": MANAGER, "operation": "Apply", "fieldsV1": {}, "subresource": ""})
    ours = next(filter(_is_our_entry, entries))
    for addition in additions:
        for entry in entries:
            parent = {} if entry is ours else entry.get("fieldsV1", {})
            for step in addition.steps[:-1]:
                parent = parent.get(step, {})
            if (taken := parent.pop(addition.steps[-1], None)) is not None:
                for step in reversed(addition.steps):
                    taken = {step: taken}
                ours["fieldsV1"] = _merged(ours["fieldsV1"], taken)
    return entries
