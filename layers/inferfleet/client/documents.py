"""Items as text that reads back the same."""

import base64
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from inferfleet.model.api.item import INTENT, KEY, MIRROR
from inferfleet.model.base import Json, plain_text

_PLACES = {"name": -2, "type": -2, "image": -1, "pod_patch": 1}


def plain(value: Any) -> Any:
    """Converts DynamoDB's decimals, sets and binary values to JSON's numbers, lists and base64 text."""
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(part) for part in (sorted(value, key=str) if isinstance(value, set) else value)]
    if isinstance(value, Decimal):
        return round(value) if float(value).is_integer() else float(value)
    return value if value is None or isinstance(value, str | int | float) else base64.b64encode(bytes(value)).decode()


def as_printed(value: Any) -> str:
    """Returns text by which to compare values, since Python's `==` takes true for 1."""
    return json.dumps(plain(value), sort_keys=True)


def in_order(item: Json) -> Json:
    """DynamoDB keeps no order. This gives the name, what is asked for, the notes, and then the status."""

    def tidy(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: tidy(value[key]) for key in sorted(value, key=lambda key: (_PLACES.get(key, 0), key))}
        return [tidy(part) for part in value] if isinstance(value, list) else value

    names = [KEY, *INTENT, *sorted(item.keys() - set(MIRROR)), *MIRROR]
    return {name: tidy(item[name]) for name in names if name in item}


def to_json(value: Any) -> str:
    text = json.dumps(plain(value), indent=2, ensure_ascii=False)
    # Our reader would take 1e-05 for text, so it is written out. No string can match, as each ends in a quote.
    return re.sub(r"(?m)(?<= )-?[0-9.]+e-[0-9]+(?=,?$)", lambda found: plain_text(Decimal(found[0])), text)


def to_yaml(documents: Iterable[Any]) -> str:
    # This import is late because the functions' layer holds this package but no YAML library.
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def number(dumper: yaml.SafeDumper, value: float) -> yaml.Node:
        text = plain_text(value)
        return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)

    def words(dumper: yaml.SafeDumper, value: str) -> yaml.Node:
        # Unless it is escaped, YAML reads U+0085 as a line break.
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if "\x85" in value else None)

    Dumper.add_representer(float, number)
    Dumper.add_representer(str, words)
    return yaml.dump_all(map(plain, documents), Dumper=Dumper, sort_keys=False, allow_unicode=True)
