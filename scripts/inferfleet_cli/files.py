"""Items from the files that people write."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from inferfleet.adapters.store.items import Row
from inferfleet.client import InferfleetError
from inferfleet.model.api.item import KEY, Item
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import Json, plain_text

SUFFIXES = (".json", ".yaml", ".yml")
LARGEST_FILE, MOST_EXPANSION = 32 << 20, 200
# The depth is DynamoDB's own limit, and the count is more values than its largest item can hold.
DEEPEST, MOST_VALUES = 32, 200_000
# In a pod, True, yes and 0644 mean what they do to kubectl, except where Kubernetes wants text.
_KUBERNETES = re.compile(r"(^|\.)spec\.(pod_patch|template)\.")
_TEXT = re.compile(r"\.(labels|annotations|nodeSelector|matchLabels|volumeAttributes)\.|\.(value|name|key)$|\]$")
# DynamoDB keeps 38 digits, not counting the zeros that only place the decimal point, from 1E-130 to under 1E+126.
_STORABLE_NUMBER = re.compile(r"-?((?=.{1,126}$)[0-9]{1,38}0*|[0-9]{1,18}\.[0-9]{1,20}|0\.0{0,129}[1-9][0-9]{0,19})")
_PASTED_SPACE = "a no-break space, as web pages have, is not a space to YAML; type it again"
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "`": "take out Markdown's ``` lines",
    "*": "it is no alias; put text that starts with * in quotes",
}

Lines = Callable[[], dict[str, int]]


@dataclass(frozen=True)
class Document:
    source: str
    item: Json
    lines: Lines

    def place(self, problem: str) -> str:
        """Returns `file:line` for a `field: cause` problem. A field that was not written gets its parent's line."""
        field, lines = problem.partition(": ")[0], self.lines()
        while field and field not in lines:
            field = re.sub(r"(^|\.|\[)[^.\[]*$", "", field)
        return f"{self.source}:{lines[field]}" if field in lines else self.source


def _number(text: str) -> Decimal | str:
    """Returns a number only if it would be written back the same, so that 1.10 and 0755 stay as typed."""
    faithful = _STORABLE_NUMBER.fullmatch(text) and plain_text(Decimal(text)) == text
    return Decimal(text) if faithful else text


class _Reader:
    def __init__(self, source: str, room: int) -> None:
        """`room` is how many characters the rest of the file may come to, with its aliases written out."""
        self.source, self.values, self.room = source, 0, room
        self.lines: dict[str, int] = {}

    def refuse(self, node: yaml.Node, why: str) -> InferfleetError:
        return InferfleetError(f"{self.source}:{node.start_mark.line + 1}: {why}")

    def value(self, node: yaml.Node, path: str = "", depth: int = 0) -> Any:
        self.values += 1
        if depth > DEEPEST or self.values > MOST_VALUES:
            raise self.refuse(node, f"an item holds at most {MOST_VALUES} values, {DEEPEST} levels deep")
        self.room -= len(path) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self.room < 0:
            raise self.refuse(node, f"its aliases make it over {MOST_EXPANSION} times as large as it is written")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self.refuse(node, f"{path}: YAML takes what starts with ! for a tag; put the text in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(entry, f"{path}[{index}]", depth + 1) for index, entry in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, path, depth)
        if getattr(node, "style", None) or node.tag.endswith(":str"):
            return node.value
        if node.tag.endswith(":null"):
            return None
        if _KUBERNETES.search(path) and not _TEXT.search(path):
            if re.search(r"[mM]ode$", path) and re.fullmatch(r"0o?[0-7]+", node.value):
                return Decimal(int(node.value, 8))
            if node.tag.endswith(":bool"):
                return node.value.lower() in ("true", "yes", "on")
        return {"true": True, "false": False}.get(node.value, _number(node.value))

    def mapping(self, node: yaml.MappingNode, path: str, depth: int) -> Json:
        merged: Json = {}
        own: Json = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.refuse(key, f"{path}: a key must be text; put {{{{ … }}}} in quotes")
            if key.tag.endswith(":merge"):
                for part in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self.refuse(part, "<< merges only maps")
                    merged = self.value(part, path, depth + 1) | merged
                continue
            # A field indented with no-break spaces would pass for another system's attribute, and be ignored.
            if not key.style and "\xa0" in key.value:
                raise self.refuse(key, _PASTED_SPACE)
            field = f"{path}.{key.value}".removeprefix(".")
            if key.value in own:
                raise self.refuse(key, f"{field} is given twice")
            self.lines[field] = key.start_mark.line + 1
            own[key.value] = self.value(value, field, depth + 1)
        return merged | own


def _from_yaml(source: str, data: bytes) -> Iterator[tuple[Any, Lines]]:
    room = MOST_EXPANSION * max(len(data), 1 << 14)
    for node in yaml.compose_all(data, yaml.SafeLoader):
        for entry in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            reader = _Reader(source, room)
            yield reader.value(entry), reader.lines.copy
            room = reader.room


def _syntax_error(source: str, error: yaml.YAMLError, as_json: ValueError) -> InferfleetError:
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
        return InferfleetError(f"{source}: not text that can be read; save it as UTF-8")
    text = mark.buffer or ""
    if isinstance(as_json, json.JSONDecodeError) and re.match(r'\s*(/[/*]|[\[{][\s{]*["/])', as_json.doc):
        comment = as_json.doc.startswith(("//", "/*"), as_json.pos)
        why = "it has no comments" if comment else as_json.msg
        return InferfleetError(f"{source}:{as_json.lineno}: not valid JSON: {why}")
    # The parser may report a no-break space one line late, so the line before is searched too.
    for number, line in list(enumerate(text.splitlines(), 1))[max(mark.line - 1, 0) : mark.line + 1]:
        if re.search(r"^[ -]*\xa0|:\xa0", line):
            return InferfleetError(f"{source}:{number}: {_PASTED_SPACE}")
    why = _SLIPS.get(text[mark.pointer :][:1], error.problem or "")
    return InferfleetError(f"{source}:{mark.line + 1}: not valid YAML or JSON: {why}")


def _from_json(source: str, data: bytes) -> list[tuple[Any, Lines]]:
    def pairs(found: list[tuple[str, Any]]) -> Json:
        members: Json = {}
        for key, value in found:
            if key in members:
                raise InferfleetError(f"{source}: {key} is given twice")
            members[key] = value
        return members

    @cache
    def as_yaml() -> list[tuple[Any, Lines]]:
        """Only the YAML parser tells lines. It is far slower, so it runs only for an error."""
        with contextlib.suppress(yaml.YAMLError, InferfleetError):
            return list(_from_yaml(source, data.replace(b"\t", b" ")))
        return []

    def lines(index: int) -> dict[str, int]:
        return as_yaml()[index][1]() if as_yaml() else {}

    parsed = json.loads(data, parse_float=_number, parse_int=_number, parse_constant=str, object_pairs_hook=pairs)
    entries = parsed if isinstance(parsed, list) else [parsed]
    return [(entry, partial(lines, index)) for index, entry in enumerate(entries)]


def _untyped(source: str, written: Any) -> Iterator[Json]:
    """Yields a document's items. It also reads the typed JSON that the AWS CLI takes and prints."""
    if not isinstance(written, dict):
        raise InferfleetError(f"{source}: an item must be a map with endpoint_name and spec")
    if KEY not in written and ("Item" in written or isinstance(written.get("Items"), list)):
        for entry in written.get("Items", [written.get("Item")]):
            yield from _untyped(source, entry)
    elif isinstance(written.get(KEY), dict) and "S" in written[KEY]:
        try:
            yield Row(written).item
        except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise InferfleetError(f"{source}: {KEY} is in DynamoDB's typed JSON, but not all the rest is") from error
    else:
        yield written


def _documents(source: str, data: bytes) -> Iterator[Document]:
    if len(data) > LARGEST_FILE:
        raise InferfleetError(f"{source}: a file may be at most {LARGEST_FILE >> 20} MB")
    try:
        try:
            parsed = _from_json(source, data)
        except ValueError as not_json:
            try:
                parsed = list(_from_yaml(source, data))
            except yaml.YAMLError as error:
                raise _syntax_error(source, error, not_json) from error
    except RecursionError as error:
        raise InferfleetError(f"{source}: an item is at most {DEEPEST} levels deep") from error
    for written, lines in parsed:
        if written is not None:
            yield from (Document(source, item, lines) for item in _untyped(source, written))


def _within(folder: Path) -> Iterator[Path]:
    """What cannot be read is an error, since `--prune` would take its endpoints for removed."""
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _within(entry) if entry.is_dir() else [entry] if entry.suffix.lower() in SUFFIXES else []


def _misplaced(item: Json) -> Iterator[str]:
    """On a stored item, as `get` prints it, such an attribute is another system's."""
    if "updated_at" in item or "status" in item:
        return
    for parent, model in (("spec", Spec), ("rollout", RolloutPolicy)):
        fields = (name for name in item if name in model.model_fields and name not in Item.model_fields)
        yield from (f"{name}: belongs under {parent}, and does nothing here" for name in fields)


def read(paths: Iterable[str]) -> list[Document]:
    documents: list[Document] = []
    for name in paths:
        path = Path(name)
        if name == "-":
            documents += _documents("standard input", sys.stdin.buffer.read(LARGEST_FILE + 1))
            continue
        for file in _within(path) if path.is_dir() else [path]:
            with file.open("rb") as stream:
                documents += _documents(str(file), stream.read(LARGEST_FILE + 1))
    if not documents:
        raise InferfleetError(f"there is no item in {', '.join(paths)}")
    return documents


def valid_items(paths: Iterable[str]) -> list[Json]:
    """Returns all the items or raises all their errors, so that nothing is written if any file has one."""
    from inferfleet.decide.render.admission import check

    documents, errors = read(paths), []
    first: dict[str, Document] = {}
    for document in documents:
        errors += [
            f"{document.place(problem)}: {problem}"
            for problem in [*_misplaced(document.item), *check(document.item, None)[1]]
        ]
        name = document.item.get(KEY)
        if isinstance(name, str) and first.setdefault(name, document) is not document:
            errors.append(f"{document.place(KEY)}: {KEY}: {name} is in {first[name].place(KEY)} already")
    if errors:
        raise InferfleetError("\n".join(errors))
    return [document.item for document in documents]
