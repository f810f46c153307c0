"""The item's JSON Schema, for editors. It accepts all that admission does; `validate` refuses more."""

import re
from typing import Any

from inferfleet.model.api.item import KEY, NAME, Item
from inferfleet.model.base import Json

_BLANK: Json = {"enum": [None, "", [], {}]}
_NUMBER = r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"
_TRUTHS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
# pydantic does not translate a bound to JSON Schema if a validator stands between it and its type.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NOTES = ("description", "default")


def _in_any_case(words: Any) -> Json:
    """JSON Schema's patterns take no flags, so each letter is spelled in both cases."""
    spelt = (
        "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else re.escape(c).replace("\\-", "-") for c in word)
        for word in words
    )
    return {"type": "string", "pattern": rf"^\s*({'|'.join(spelt)})\s*$"}


def _either(*choices: Json) -> Json:
    flat = [part for choice in choices for part in (choice["anyOf"] if set(choice) == {"anyOf"} else [choice])]
    return {"anyOf": flat}


def _lenient(strict: Json) -> Json:
    """Widens a schema to what other systems write: numbers as text, text as numbers, any letter case, and nulls."""
    node = {_BOUNDS.get(key, key): value for key, value in strict.items() if key != "title"}
    if "anyOf" in node:
        return node | _either(*map(_lenient, node["anyOf"]))
    if "properties" in node:
        fields = {name: _field(field, name in node.get("required", ())) for name, field in node["properties"].items()}
        return node | {"properties": fields, "additionalProperties": False}
    if isinstance(node.get("additionalProperties"), dict):
        return node | {"additionalProperties": _either(_lenient(node["additionalProperties"]), {"type": "null"})}
    if "items" in node:
        return node | {"items": _lenient(node["items"])}
    if node.get("type") == "string" and ("enum" in node or "const" in node):
        return _either(node, _in_any_case(node.get("enum") or [node["const"]]))
    if node.get("type") == "string":
        return node | {"type": ["string", "number", "boolean"]}
    if node.get("type") in ("integer", "number"):
        return node | {"type": [node["type"], "string"], "pattern": _NUMBER}
    if node.get("type") == "boolean":
        return _either(node, _in_any_case(_TRUTHS), {"enum": [0, 1]})
    return node


def _field(field: Json, required: bool) -> Json:
    notes = {key: field[key] for key in _NOTES if field.get(key) is not None}
    value = _lenient({key: part for key, part in field.items() if key not in _NOTES})
    return notes | (value | {"not": _BLANK} if required else _either(value, _BLANK))


def item_schema() -> Json:
    strict = Item.model_json_schema()
    parts = {name: _lenient(part) for name, part in strict.pop("$defs").items()}
    for part in parts.values():
        part.pop("description", None)
    tolerations = parts["Toleration"]["properties"]
    tolerations["tolerationSeconds"] = tolerations["toleration_seconds"]
    restart = parts["Spec"]["properties"]["restart"]
    restart["anyOf"].append(_lenient({"type": "string"}))
    item = _lenient(strict)
    item["properties"][KEY] |= {"type": "string", "pattern": f"^{NAME}$"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "inferfleet endpoint",
        **item,
        "description": "One model, served in one or more regions. Other attributes belong to other systems.",
        "additionalProperties": True,
        "$defs": parts,
    }
