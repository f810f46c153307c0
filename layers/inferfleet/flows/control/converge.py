"""Brings one endpoint's record, assignments, execution and status in line with its item."""

import contextlib
import random
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.executions import Executions
from inferfleet.adapters.aws.metrics import publish
from inferfleet.adapters.aws.queues import Queues
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.control_state import ControlState, StaleError
from inferfleet.adapters.store.items import Items, ItemTooLargeError, Row
from inferfleet.decide.control.mirror import ItemPatch, internal_error, reflection
from inferfleet.decide.control.plan import Plan, Signal, StepCall, plan
from inferfleet.decide.control.world import World
from inferfleet.model.api.item import MIRROR
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import Metric
from inferfleet.model.state.endpoint import Endpoint

ATTEMPTS = 12
PASSING = (BotoCoreError, ClientError, StaleError)


@dataclass(frozen=True)
class Control:
    settings: Settings
    items: Items
    state: ControlState
    queues: Queues
    executions: Executions
    start_pin: Callable[[Json], None]
    clock: Callable[[], float] = time.time

    def world(self, endpoint: Endpoint) -> World:
        state, reports = self.state, self.state.reports(endpoint.name, endpoint.sites)
        revisions = partial(state.revision, endpoint.name)
        return World(
            self.settings,
            self.clock(),
            reports,
            revisions,
            state.ledger,
            state.cluster_record,
            partial(state.manifest, endpoint.name),
        )

    def converge(self, name: str, signal: Signal = None) -> Endpoint:
        for attempt in range(ATTEMPTS):
            # The record first: whoever then stores a decision about a newer item makes this one's commit fail.
            before = self.state.endpoint(name)
            row = self.items.get(name)
            world = self.world(before)
            try:
                decided = plan(before, row.item if row else None, signal, world)
                if decided.changed:
                    self.state.commit(decided, world.now)
            except StaleError:
                time.sleep(random.uniform(0, 0.01 * 1.7**attempt))
                continue
            self._tell(before, decided, signal)
            if isinstance(signal, StepCall):
                signal = None
            if row is None or self._reflect(row, decided.endpoint):
                return decided.endpoint
        raise StaleError(f"{name} keeps changing")

    def _own_up(self, name: str, error: Exception) -> None:
        with contextlib.suppress(*PASSING, ItemTooLargeError):
            if (row := self.items.get(name)) and (told := internal_error(row.item, error)):
                self.items.update(row, told.values, guard=MIRROR)

    def converge_all(self, signals: Mapping[str, Signal]) -> dict[str, Exception]:
        """What went wrong, by endpoint. One endpoint's trouble holds up no other."""

        def attempt(name: str) -> Exception | None:
            try:
                self.converge(name, signals[name])
            except Exception as error:
                log_error("could not converge", error, endpoint=name)
                if not isinstance(error, PASSING):
                    self._own_up(name, error)
                return error
            return None

        with ThreadPoolExecutor(8) as pool:
            return {name: error for name, error in zip(signals, pool.map(attempt, signals), strict=True) if error}

    def _tell(self, before: Endpoint, decided: Plan, signal: Signal) -> None:
        """If this is lost, the sweeps enqueue what lags, and the resync starts or wakes the execution."""
        endpoint, rollout = decided.endpoint, decided.endpoint.active_rollout
        self.queues.send([region for region, work in decided.work.items() if work], endpoint.name)
        publish(self.settings.installation, [(Metric.REACTION, seconds) for seconds in decided.reactions])
        logger.info(
            "decided" if decided.changed else "nothing to change",
            endpoint=endpoint.name,
            request_id=endpoint.request_id,
            state=endpoint.status and endpoint.status.state,
            generations={region: work.assignment.generation for region, work in decided.work.items() if work},
        )
        for request in decided.pin_requests:
            self.start_pin({"endpoint": endpoint.name, "request": request.model_dump()})
        running = endpoint.execution if rollout else None
        if isinstance(signal, StepCall) and signal.execution != running:
            self.executions.answer(signal.token, done=True)
        elif before.rollout and before.rollout.token and before.execution != running:
            self.executions.answer(before.rollout.token, done=True)
        if rollout and running and rollout.token is None:
            self.executions.start(running, endpoint.name, rollout.id)
        elif rollout and rollout.token and decided.step_due:
            self.executions.answer(rollout.token, done=False)

    def _reflect(self, row: Row, endpoint: Endpoint) -> bool:
        """False if the item changed meanwhile."""
        try:
            return self._write(row, reflection(row.item, endpoint))
        except ItemTooLargeError:
            return self._write(row, reflection(row.item, endpoint, terse=True))

    def _write(self, row: Row, wanted: ItemPatch | None) -> bool:
        if wanted is None:
            return True
        return self.items.delete(row) if wanted.remove else self.items.update(row, wanted.values, guard=MIRROR)
