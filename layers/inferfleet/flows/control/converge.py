"""Brings endpoints' records, assignments, executions and status in line with their items."""

import contextlib
import random
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.executions import Executions
from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.aws.queues import Queues
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.control_state import ControlState, reports_in
from inferfleet.adapters.store.items import Items, ItemTooLargeError, Row
from inferfleet.adapters.store.records import NewerRecordError, unpack_any
from inferfleet.decide.control.plan import Effects, likely_rows, plan
from inferfleet.decide.control.report.item_patch import ItemPatch, failure_patch, item_patch
from inferfleet.decide.control.signals import Signal, StepCall
from inferfleet.decide.control.snapshot import NotLoadedError, Rows, Snapshot, StaleError
from inferfleet.model.api.item import MIRROR
from inferfleet.model.api.settings import Settings
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.resources import Metric
from inferfleet.model.state import keys
from inferfleet.model.state.base import Stored
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.pins import PinCall
from inferfleet.model.state.requests import ROUTER_PREFIX

T = TypeVar("T")
ATTEMPTS = 12
# Endpoints are read this many at a time. With more, the last ones' snapshots would be old before their turn.
BATCH = 24
# These errors are no fault of the endpoint's, and the next attempt may well succeed.
TRANSIENT = (BotoCoreError, ClientError, StaleError)


class Reading(NamedTuple):
    snapshot: Snapshot
    row: Row | None


def decide_with(load: Callable[[list[Key[Stored]]], Rows], decision: Callable[[Snapshot], T], snapshot: Snapshot) -> T:
    """Runs a decision, and runs it again with whatever further rows it asks for."""
    while True:
        try:
            return decision(snapshot)
        except NotLoadedError as needed:
            snapshot = snapshot.with_rows(load(needed.missing))


@dataclass(frozen=True)
class Control:
    settings: Settings
    items: Items
    state: ControlState
    queues: Queues
    executions: Executions
    start_pin: Callable[[PinCall], None]
    clock: Callable[[], float] = time.time

    def read(self, names: Collection[str]) -> dict[str, Reading | NewerRecordError]:
        # The records come first: whoever then stores a decision about a newer item makes this one's commit fail.
        packed, rows = self.state.endpoint_rows(names), self.items.get_many(names)
        records: dict[str, Endpoint] = {}
        readings: dict[str, Reading | NewerRecordError] = {}
        for name in names:
            try:
                records[name] = unpack_any(Endpoint, packed.get(name)) or Endpoint(name=name)
            except NewerRecordError as error:
                readings[name] = error
        items = {name: row.item for name, row in rows.items()}
        likely = {name: likely_rows(self.settings, record, items.get(name)) for name, record in records.items()}
        clusters, reports, loaded = self.state.surroundings(
            self.settings, records.values(), set().union(*likely.values())
        )
        for name, record in records.items():
            own = {key: loaded[key] for key in likely[name] if key in loaded}
            reported = reports_in(reports.get(name, {}), record.deployments)
            snapshot = Snapshot(self.settings, self.clock(), record, items.get(name), clusters, reported, own)
            readings[name] = Reading(snapshot, rows.get(name))
        return readings

    def read_one(self, name: str) -> Reading:
        if isinstance(reading := self.read([name])[name], NewerRecordError):
            raise reading
        return reading

    def decide(self, decision: Callable[[Snapshot], T], snapshot: Snapshot) -> T:
        return decide_with(self.state.load, decision, snapshot)

    def converge(
        self,
        name: str,
        signal: Signal = None,
        reading: Reading | None = None,
        outbox: list[tuple[str, str]] | None = None,
    ) -> Endpoint:
        """With an `outbox`, the messages to the clusters are left in it for the caller to send."""
        send = self.queues.send if outbox is None else outbox.extend
        for attempt in range(ATTEMPTS):
            (snapshot, row), reading = reading or self.read_one(name), None
            snapshot = replace(snapshot, signal=signal, now=self.clock())
            try:
                effects = self._plan(snapshot)
                if effects.writes:
                    self.state.commit(effects.writes, snapshot.now)
            except StaleError:
                time.sleep(random.uniform(0, 0.01 * 1.7**attempt))
                continue
            listing = keys.listing(name)
            told = self.settings.clusters if listing in effects.writes else ()
            send([*((id, name) for id in effects.work), *((id, ROUTER_PREFIX + listing.name) for id in told)])
            self._notify(snapshot, effects)
            # The execution has had its answer, and must not take a second step if this goes round again.
            signal = None if isinstance(signal, StepCall) else signal
            if (row is None or self._patch(row, effects.record)) and not effects.unfinished:
                return effects.record
        raise StaleError(f"{name} keeps changing")

    def converge_all(self, signals: Mapping[str, Signal]) -> dict[str, Exception]:
        """Returns what went wrong, by endpoint. One endpoint's trouble holds up no other."""

        def attempt(name: str) -> Exception | None:
            try:
                if isinstance(reading := readings[name], Exception):
                    raise reading
                # A batch's messages go in few calls at its end. A lone endpoint's go at once, before its status.
                self.converge(name, signals[name], reading, outbox if len(readings) > 1 else None)
            except Exception as error:
                log_error("could not converge", error, endpoint=name)
                if not isinstance(error, TRANSIENT):
                    self._report_internal_error(name, error)
                return error
            return None

        errors: dict[str, Exception | None] = {}
        with ThreadPoolExecutor(8) as pool:
            for readings in self._batches(list(signals)):
                outbox: list[tuple[str, str]] = []
                errors |= zip(readings, pool.map(attempt, readings), strict=True)
                self.queues.send(outbox)
        return {name: error for name, error in errors.items() if error}

    def _batches(self, names: list[str]) -> Iterator[Mapping[str, Reading | Exception]]:
        for start in range(0, len(names), BATCH):
            try:
                yield self.read(names[start : start + BATCH])
            except TRANSIENT as error:
                yield dict.fromkeys(names[start : start + BATCH], error)

    def _plan(self, snapshot: Snapshot) -> Effects:
        try:
            return self.decide(plan, snapshot)
        except (*TRANSIENT, NewerRecordError):
            raise
        except Exception as error:
            # A fault of ours that the item sets off must not keep its stop or its abort from being obeyed.
            log_error("could not decide; trying again without the item's spec", error, endpoint=snapshot.record.name)
            return self.decide(plan, replace(snapshot, item_failure=self._failure_of(error)))

    def _failure_of(self, error: Exception) -> Failure:
        if isinstance(error, NewerRecordError):
            return failure(Code.STACK_OUTDATED, f"{error}; upgrade the stack {self.settings.stack()}. Nothing changed")
        what = type(error).__name__
        return failure(Code.INTERNAL_ERROR, f"inferfleet could not handle this item ({what}); nothing changed")

    def _report_internal_error(self, name: str, error: Exception) -> None:
        with contextlib.suppress(*TRANSIENT, ItemTooLargeError):
            if (row := self.items.get(name)) and (patch := failure_patch(row.item, self._failure_of(error))):
                self.items.update(row, patch.values, guard=MIRROR)

    def _notify(self, snapshot: Snapshot, effects: Effects) -> None:
        """If any of this is lost, the sweeps enqueue what lags, and the resync starts or wakes the execution."""
        before, record, signal = snapshot.record, effects.record, snapshot.signal
        if reactions := [(Metric.REACTION, seconds) for seconds in _reactions(snapshot, record)]:
            publish(self.settings.installation, reactions)
        logger.info(
            "decided" if effects.writes else "nothing to change",
            endpoint=record.name,
            request_id=record.accepted.request_id,
            state=record.report.status and record.report.status.state,
            generations={cluster: work.assignment.generation for cluster, work in effects.work.items()},
        )
        for request in effects.pin_requests:
            self.start_pin(PinCall(endpoint=record.name, request=request))
        was, rollout, execution = before.releases.active, record.releases.active, record.execution
        if isinstance(signal, StepCall) and signal.execution != execution:
            self.executions.answer(signal.token, done=True)
        if was and was.token and before.execution != execution:
            self.executions.answer(was.token, done=True)
        if rollout and execution and rollout.token is None:
            self.executions.start(execution, record.name, rollout.id)
        elif rollout and rollout.token and effects.step_due:
            self.executions.answer(rollout.token, done=False)

    def _patch(self, row: Row, record: Endpoint) -> bool:
        """False if the item changed meanwhile."""
        try:
            return self._write(row, item_patch(row.item, record))
        except ItemTooLargeError:
            return self._write(row, item_patch(row.item, record, terse=True))

    def _write(self, row: Row, patch: ItemPatch | None) -> bool:
        if patch is None:
            return True
        return self.items.delete(row) if patch.remove else self.items.update(row, patch.values, guard=MIRROR)


def _reactions(snapshot: Snapshot, record: Endpoint) -> Iterator[float]:
    """For each assignment that is newly seen applied, the seconds since it was decided."""
    for cluster, before in snapshot.record.deployments.items():
        if (after := record.deployments.get(cluster)) and after.confirmed != before.confirmed:
            yield max(snapshot.now - after.confirmed / 1000, 0)
