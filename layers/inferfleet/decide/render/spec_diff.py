"""How two revisions differ, in a form that is fit to show."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from inferfleet.model.base import Json

HIDDEN = "***"
# An argument that holds a value such as 1 or true does not give the variable away.
SHORTEST_SECRET = 6
# A patch can set env values, headers and commands at any depth.
_NAMED_ONLY = ("env", "pod_patch")
_ARGUMENTS = ("command", "args")
_CREDENTIAL = r"((?i:key|token|secret|password))"

Path = tuple[str, ...]


class Difference(BaseModel, frozen=True):
    field: str
    change: Literal["added", "changed", "removed"]
    before: str | None = None
    """None if there was no value, or if it may be secret."""
    after: str | None = None


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    is_variable = len(path) == 2 and path[0] == "env"
    if isinstance(value, dict) and value and not is_variable:
        for key, part in value.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(value, list) and (by_name := _by_name(value)):
        yield from _leaves(by_name, path)
    else:
        yield path, value


def _by_name(parts: list[Any]) -> Json | None:
    named = {str(part["name"]): part for part in parts if isinstance(part, dict) and "name" in part}
    if len(named) != len(parts):
        return None
    return {name: {k: v for k, v in part.items() if k != "name"} for name, part in named.items()}


def _command_line(arguments: list[str], env_values: list[str]) -> str:
    shown, secret = [], False
    for argument in arguments:
        for value in sorted(env_values, key=len, reverse=True):
            argument = argument.replace(value, HIDDEN)
        # A flag such as --api-key takes any number of values.
        secret = secret and not argument.startswith("--")
        inline = re.sub(rf"""{_CREDENTIAL}(=|\s+)("[^"]*"|'[^']*'|\S+)""", rf"\1\2{HIDDEN}", argument)
        shown.append(HIDDEN if secret else shlex.quote(inline))
        secret = secret or bool(re.fullmatch(rf"-[-\w]*{_CREDENTIAL}", argument))
    return " ".join(shown)


def _shown(path: Path, leaves: dict[Path, Any]) -> str | None:
    if path not in leaves or path[0] in _NAMED_ONLY:
        return None
    value = leaves[path]
    if path[0] in _ARGUMENTS:
        env = [text for at, text in leaves.items() if at[0] == "env" and isinstance(text, str)]
        return _command_line(value, [text for text in env if len(text) >= SHORTEST_SECRET])
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def spec_differences(before: Json, after: Json) -> list[Difference]:
    """Variables and the pod patch's fields are only named, and arguments that look like credentials are hidden."""
    old, new = (dict(leaf for key, part in spec.items() for leaf in _leaves(part, (key,))) for spec in (before, after))
    return [
        Difference(
            field=".".join(path),
            change="added" if path not in old else "removed" if path not in new else "changed",
            before=_shown(path, old),
            after=_shown(path, new),
        )
        for path in new | old
        if old.get(path, ...) != new.get(path, ...)
    ]


def changed_fields(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Names only: the values may be env values."""
    if isinstance(old, list) and isinstance(new, list) and all(isinstance(e, dict) and "name" in e for e in old + new):
        old, new = ({f"[{entry['name']}]": entry for entry in side} for side in (old, new))
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = ({f"[{index}]": entry for index, entry in enumerate(side)} for side in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from changed_fields(old.get(key), new.get(key), path + (key if key[:1] == "[" else f".{key}"))
    elif old != new:
        yield path.removeprefix(".")
