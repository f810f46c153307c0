"""Reads and writes items, as any other system would."""

import copy
import getpass
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import boto3

from inferfleet.adapters.aws.clients import client
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.items import Items, Row
from inferfleet.adapters.store.records import Records
from inferfleet.client.discovery import find_tables
from inferfleet.client.documents import as_printed
from inferfleet.client.errors import ConcurrentEditError, InferfleetError, NotFoundError
from inferfleet.client.state import state_reader
from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import INTENT, KEY, MIRROR, as_note, desired_state, intent_of
from inferfleet.model.base import Json, as_map, storable

ATTEMPTS = 8
SUMMARY = (KEY, "desired_state", "request_id", *MIRROR)
_STAMPS = ("request_id", "created_at", "created_by", "updated_at", "updated_by")


@dataclass(frozen=True)
class Written:
    endpoint_name: str
    result: Literal["created", "updated", "unchanged"]
    request_id: str
    starts: bool = False
    """The endpoint was stopped or being deleted, and this write starts it."""


class Client:
    def __init__(
        self,
        installation: str | None = None,
        *,
        region: str | None = None,
        table: str | None = None,
        state_table: str | None = None,
        author: str | None = None,
        session: boto3.Session | None = None,
    ) -> None:
        """With neither an installation nor a table, the only installation in the region is used."""
        self.session = session or boto3.Session()
        self._dynamodb = client(self.session, "dynamodb", region)
        self.installation, table, usual_state = find_tables(self.session, self._dynamodb, installation, table)
        self._items = Items(self._dynamodb, table)
        self._state_table, self._author = state_table or usual_state, author or getpass.getuser()

    @property
    def region(self) -> str:
        return str(self._dynamodb.meta.region_name)

    @cached_property
    def state(self) -> ControlState:
        """The state table, which holds the history and the events. Clients only read it."""
        if not self._state_table:
            raise InferfleetError("this needs the state table too; give --installation or --state-table")
        return state_reader(Records(self._dynamodb, self._state_table))

    def find(self, name: str) -> Json | None:
        row = self._items.get(name) if name else None
        return row.item if row else None

    def get(self, name: str) -> Json:
        return self._row(name).item

    def list(self, *more: str) -> list[Json]:
        """Each item's name, desired state and status, and any further attributes that are named."""
        return sorted((row.item for row in self._items.scan((*SUMMARY, *more))), key=lambda item: item[KEY])

    def apply(self, item: Mapping[str, Any]) -> Written:
        """Makes the stored item say this. Other systems' attributes stay; a concurrent edit is an error."""
        wanted: Json = storable({name: value for name, value in item.items() if name not in (*MIRROR, *_STAMPS)})
        if found := check(wanted, None)[1]:
            raise InferfleetError("; ".join(found))
        name, first = wanted[KEY], self._items.get(wanted[KEY])
        request_id = item.get("request_id")
        if first is None:
            stamps = self._stamps(request_id)
            created = {"created_at": stamps["updated_at"], "created_by": item.get("created_by") or self._author}
            if self._items.create({"desired_state": "deploying"} | wanted | created | stamps):
                return Written(name, "created", stamps["request_id"])
            raise ConcurrentEditError(f"someone else created {name} meanwhile; look at it, and apply again")

        def replace(present: Json) -> None:
            if intent_of(present) != intent_of(first.item):
                raise ConcurrentEditError(f"someone else changed {name} meanwhile; look at it, and apply again")
            serving = {"desired_state": "running" if desired_state(present) == "running" else "deploying"}
            # `get` prints sets and bytes as lists and text. Applying that output must not change their types.
            same = {
                key: old for key, old in present.items() if key in wanted and as_printed(old) == as_printed(wanted[key])
            }
            if desired_state(present) == "running" and desired_state(wanted) == "deploying":
                same["desired_state"] = present["desired_state"]
            for attribute in INTENT:
                present.pop(attribute, None)
            present |= serving | wanted | same

        written = self.edit(name, replace, request_id=request_id)
        return Written(name, written.result, written.request_id, starts=would_start(first.item, wanted))

    def edit(self, name: str, change: Callable[[Json], None], *, request_id: object = None) -> Written:
        """Changes the item in place. If someone else writes meanwhile, the change is made again on what they wrote."""
        for _ in range(ATTEMPTS):
            row = self._row(name)
            item = copy.deepcopy(row.item)
            change(item)
            present = row.item.get("request_id")
            if item == row.item and isinstance(present, str) and present and request_id in (None, present):
                return Written(name, "unchanged", present)
            # A repeated id is replaced, because status would echo it for the earlier write already.
            stamps = self._stamps(None if request_id == present else request_id)
            values = {key: value for key, value in item.items() if row.item.get(key, ...) != value}
            if self._items.update(row, values | stamps, remove=row.item.keys() - item.keys()):
                return Written(name, "updated", stamps["request_id"])
        raise ConcurrentEditError(f"{name} keeps being changed by someone else")

    def edit_spec(self, name: str, change: Callable[[Json], None]) -> Written:
        """Refuses a change that brings a new error."""

        def checked(item: Json) -> None:
            if desired_state(item) == "deleted":
                raise InferfleetError(f"{name} is being deleted")
            if not isinstance(item.get("spec"), dict):
                raise InferfleetError(f"{name} has no spec to change; apply a whole item")
            before = check(item, None)[1]
            change(item["spec"])
            if new := [problem for problem in check(item, None)[1] if problem not in before]:
                raise InferfleetError("; ".join(new))

        return self.edit(name, checked)

    def scale(self, name: str, replicas: int) -> Written:
        return self.edit_spec(name, lambda spec: spec.update(replicas=replicas))

    def stop(self, name: str) -> Written:
        return self._set_state(name, "stopped")

    def start(self, name: str) -> Written:
        return self._set_state(name, "deploying")

    def delete(self, name: str, abandon: Sequence[str] = ()) -> Written:
        """`abandon` names regions whose cluster is gone for good; whatever still runs there is left."""

        def change(item: Json) -> None:
            known = as_map(item.get("region_status"))
            if unknown := [region for region in abandon if region not in known]:
                raise InferfleetError(
                    f"{name} is not in {', '.join(unknown)}; it is in {', '.join(known) or 'no region'}"
                )
            item["desired_state"] = "deleted"
            if abandon:
                before = item.get("abandoned_regions")
                item["abandoned_regions"] = sorted(
                    {*map(str, before if isinstance(before, list | set) else ()), *abandon}
                )

        return self.edit(name, change)

    def watch(self, name: str, timeout: float | None = None) -> Iterator[Json | None]:
        """The item now and at each change; None once it is gone. Raises `TimeoutError` at the timeout."""
        start = changed = time.monotonic()
        last: object = ...
        while timeout is None or time.monotonic() - start < timeout:
            if (item := self.find(name)) != last:
                last, changed = item, time.monotonic()
                yield item
            time.sleep(min(0.05 + (time.monotonic() - changed) / 10, 2))
        raise TimeoutError(name)

    def wait(
        self, name: str, timeout: float | None = None, on_change: Callable[[Json], None] | None = None
    ) -> Json | None:
        """The item, once status describes its last write as done or failed; None once it is gone."""
        for item in self.watch(name, timeout):
            if item is None:
                break
            if status := current_status(item):
                if on_change:
                    on_change(item)
                if desired_state(item) != "deleted" and is_over(item, status):
                    return item
        return None

    def _set_state(self, name: str, state: str) -> Written:
        def change(item: Json) -> None:
            present = desired_state(item)
            if present == "deleted":
                raise InferfleetError(f"{name} is being deleted")
            if (present, state) != ("running", "deploying"):
                item["desired_state"] = state

        return self.edit(name, change)

    def _row(self, name: str) -> Row:
        row = self._items.get(name) if name else None
        if row is None:
            raise NotFoundError(f"there is no endpoint {name}")
        return row

    def _stamps(self, request_id: object) -> Json:
        return {
            "request_id": str(request_id or uuid.uuid4()),
            "updated_at": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "updated_by": self._author,
        }


def would_start(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return desired_state(stored) in ("stopped", "deleted") and desired_state(wanted) in ("deploying", "running")


def current_status(item: Json) -> Json:
    """The item's status if it describes the last write, and otherwise an empty map."""
    status = as_map(item.get("status"))
    return status if as_note(status.get("request_id")) == as_note(item.get("request_id")) else {}


def is_over(item: Json, status: Json) -> bool:
    if status.get("state") != "DEPLOY_FAILED":
        return status.get("state") in ("HEALTHY", "STOPPED") or status.get("trigger") == "AUTOSCALING"
    stopping = any(as_map(one).get("state") == "stopping" for one in as_map(item.get("region_status")).values())
    return not stopping and as_map(status.get("rollout")).get("phase") != "rolling_back"
