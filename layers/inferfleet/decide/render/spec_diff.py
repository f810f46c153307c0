"""How two revisions differ, in a form that is fit to show."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel

from inferfleet.decide.render.patches import by_name, differences
from inferfleet.model.base import Json

HIDDEN = "***"
# Shorter env values, such as 1 or true, are not hidden in arguments, where they give nothing away.
SHORTEST_SECRET = 6
# These fields' values are never shown. A patch can set env values, headers and commands at any depth.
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
    elif (named := by_name(value)) and len(named) == len(value):
        for name, entry in named.items():
            yield from _leaves({key: part for key, part in entry.items() if key != "name"}, (*path, name))
    else:
        yield path, value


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
    if path[0] in _ARGUMENTS and isinstance(value, list):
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


def changed_fields(old: Any, new: Any) -> list[str]:
    """Returns only the paths that differ, because the values may be env values."""
    return [path for path, _ in differences(old, new)]
