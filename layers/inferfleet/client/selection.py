"""Chooses endpoints by their labels and namespace."""

import re
from collections.abc import Callable, Collection

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.model.api.item import KEY, Item, desired_state
from inferfleet.model.base import Json, as_map, plain_text

_TERM = re.compile(r"\s*(?P<key>[-./\w]+)\s*(?:(?P<operator>!=|==?)\s*(?P<value>[-.\w]*))?\s*")


def _terms(selector: str) -> list[re.Match[str]]:
    terms = [_TERM.fullmatch(term) for term in selector.split(",")]
    if not all(terms):
        raise InferfleetError(
            f"the selector {selector!r} must be terms such as key=value, key!=value or key, with commas"
        )
    return list(filter(None, terms))


def selects(selector: str) -> Callable[[Json], bool]:
    terms = _terms(selector)

    def holds(term: re.Match[str], labels: Json) -> bool:
        value = labels.get(term["key"])
        same = value is not None and (not term["operator"] or str(plain_text(value)) == term["value"])
        return same != (term["operator"] == "!=")

    return lambda item: all(holds(term, as_map(item.get("labels"))) for term in terms)


def select(client: Client, selector: str | None = None, namespace: str | None = None) -> list[Json]:
    """As `Client.list`, with each item's labels and namespace too."""
    usual, wanted = Item.model_fields["namespace"].default, selects(selector) if selector is not None else bool
    items = filter(wanted, client.list("labels", "namespace"))
    return [item for item in items if namespace in (None, str(item.get("namespace") or usual).strip())]


def surplus(client: Client, selector: str, kept: Collection[str]) -> list[str]:
    """The endpoints that the selector owns, and that are not among `kept`."""
    if all(term["operator"] == "!=" for term in _terms(selector)):
        raise InferfleetError("to prune, the selector must name a label that its endpoints have, such as team=search")
    return [one[KEY] for one in select(client, selector) if one[KEY] not in kept and desired_state(one) != "deleted"]
