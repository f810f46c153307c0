"""Merges and compares Kubernetes objects, in which a list of named things is really a map."""

from collections.abc import Iterator
from typing import Any

from inferfleet.model.base import Json, as_map

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc", "sleep")
# In the map or the list entries under each of these keys, Kubernetes allows only one of these members.
_ONE_OF = {
    "env": ("value", "valueFrom"),
    "volumeMounts": ("subPath", "subPathExpr"),
    **dict.fromkeys((*PROBES, "preStop", "postStart"), HANDLERS),
}
# Under these keys, every member but the name is a kind of source, and only one is allowed.
_SOURCES = ("volumes", "valueFrom")


def by_name(entries: Any) -> dict[str, Json] | None:
    """Returns the entries by name, or None if this is not a list of named things."""
    named = isinstance(entries, list) and all(isinstance(as_map(entry).get("name"), str) for entry in entries)
    return {entry["name"]: entry for entry in entries} if named else None


def _exclusive(key: str, members: Json) -> set[str]:
    rivals = members.keys() - {"name"} if key in _SOURCES else members.keys() & _ONE_OF.get(key, ())
    return {name for name in rivals if members[name] is not None}


def merge(base: Any, patch: Any, key: str = "") -> Any:
    """Maps merge by key and lists of named things by name; null removes; anything else replaces.

    Where members exclude each other, as a variable's `value` and `valueFrom` do, the patch's displaces the base's.
    """
    if isinstance(patch, dict):
        chosen = _exclusive(key, patch)
        displaced = _exclusive(key, as_map(base)) - chosen if chosen else ()
        merged = {name: value for name, value in as_map(base).items() if name not in displaced}
        for name, value in patch.items():
            if value is None:
                merged.pop(name, None)
            else:
                merged[name] = merge(merged.get(name), value, name)
        return merged
    if (changes := by_name(patch)) and (present := by_name(base)) is not None:
        # This walks the lists and not the maps, because a volume that is mounted twice has two entries of one name.
        added = [merge(None, entry) for entry in patch if entry["name"] not in present]
        return [merge(entry, changes.get(entry["name"], {}), key) for entry in base] + added
    return patch


def _parts(value: Any, other: Any) -> Json | None:
    """Returns the parts of a map or a list by their step in a path, or None if the two are compared whole."""
    if isinstance(value, dict) and isinstance(other, dict):
        return {f".{key}": part for key, part in value.items()}
    if by_name(value) is not None and by_name(other) is not None:
        return {f"[{entry.get('mountPath', entry['name'])}]": entry for entry in value}
    if isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        return {f"[{index}]": entry for index, entry in enumerate(value)}
    return None


def differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the path and the new value of each field that differs. A field that is absent counts as None."""
    before, after = _parts(old, new), _parts(new, old)
    if before is not None and after is not None:
        for step in before | after:
            yield from differences(before.get(step), after.get(step), path + step)
    elif old != new:
        yield path.removeprefix("."), new
