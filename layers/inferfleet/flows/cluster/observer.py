"""Compares a cluster with its assignments, stores what changed, and enqueues what lags."""

import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from inferfleet.adapters.kubernetes.informer import Informer
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.records import NewerRecordError
from inferfleet.decide.cluster.live import generation_of
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.attention import can_wait, is_moving, needs_reconcile
from inferfleet.decide.cluster.observation.heartbeat import heartbeat_of
from inferfleet.decide.cluster.observation.observe import observe
from inferfleet.decide.cluster.router.route import path_in_table
from inferfleet.flows.cluster.collectors import Collectors
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.failures import outdated, store_failures
from inferfleet.flows.cluster.router import RouterSweep, sweep_router
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Objects, Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Observation
from inferfleet.model.state.requests import ROUTER_PREFIX

FIRST_RETRY_SECONDS = 2
# Each stored observation wakes the control plane, so the steps of an ordinary start are gathered for this long.
GATHER_SECONDS = 10
_PER_ENDPOINT = (Partition.OBSERVATION, Partition.APPLY_FAILURE, Partition.ANALYSIS, Partition.SCALING)


@dataclass
class _Retry:
    generation: int
    at: float
    wait: float = FIRST_RETRY_SECONDS


class Observer:
    """Objects are always read before assignments, so that no object is newer than what it is compared with."""

    def __init__(
        self, context: ClusterContext, informer: Informer, collectors: Collectors, heartbeat: Heartbeat
    ) -> None:
        self._context, self._informer, self._collectors = context, informer, collectors
        self._router_replicas = heartbeat.router_replicas
        self._works: dict[str, Work] = {}
        self._unreadable: dict[str, NewerRecordError] = {}
        # These are kept only for endpoints that are moving, which are looked at again and again.
        self._desired: dict[str, Objects] = {}
        # These are the generations of each endpoint's objects at the time when its assignment was read.
        self._generations: dict[str, dict[Ref, int]] = {}
        self._stored: dict[str, Observation] = {}
        self._latest: dict[str, Observation] = {}
        self._retries: dict[str, _Retry] = {}
        self.moving: set[str] = set()

    def sweep(self, *, heartbeat_first: bool) -> None:
        """With `heartbeat_first`, a control plane that has lost its state learns the taken paths before it adopts."""
        with self._collectors.held():
            self._sweep(heartbeat_first=heartbeat_first)

    def _recall(self) -> dict[str, Observation]:
        stored = self._context.state.recall(Partition.OBSERVATION, Observation, None)
        self._collectors.recall(stored)
        return stored

    def _sweep(self, *, heartbeat_first: bool) -> None:
        state, started = self._context.state, time.time()
        # The table may be in another region, so what only we write is read while the cluster is listed.
        with ThreadPoolExecutor(3) as pool:
            observations = pool.submit(self._recall)
            failures = pool.submit(state.recall, Partition.APPLY_FAILURE, ApplyFailure, None)
            inventory = pool.submit(self._collectors.stored_inventory)
            self._informer.load_all()
            self._works, self._unreadable = state.read_each(Partition.ASSIGNMENT, Work, None)
        self._desired, self._generations, stored = {}, {}, observations.result()
        self._latest = {name: one for name, one in self._latest.items() if stored.get(name) == self._stored.get(name)}
        self._stored, self._latest = stored, stored | self._latest
        self._collectors.prepare_sweep(self._works, inventory.result())
        names = self._works.keys() | self._latest.keys()
        lagging = self._observe(names, sweeping=True)
        unassigned = self._informer.names - self._works.keys() - self._unreadable.keys()
        heartbeat = heartbeat_of(self._works, self._latest, unassigned, self._informer.live, started)
        router = self._sweep_router(unassigned)
        heartbeat = heartbeat.but(router_replicas=router.replicas, unknown_keys=router.unknown_keys)
        if heartbeat_first:
            state.beat(heartbeat)
        self._publish(names, lagging, everything=True)
        self._report_unreadable(failures.result())
        if not heartbeat_first:
            state.beat(heartbeat)
        if router.lags:
            self._context.queue.send([ROUTER_PREFIX])
        logger.info("swept", endpoints=len(self._works), seconds=round(time.time() - started, 3))

    def _sweep_router(self, unassigned: set[str]) -> RouterSweep:
        """An installation that has never had the router makes no call for it."""
        if not self._context.settings.router.enabled and self._router_replicas is None:
            return RouterSweep(None, [], lags=False)
        names = unassigned | self._works.keys() | self._unreadable.keys()
        in_use = any(path_in_table(self._informer.live(name).objects) for name in names)
        found = sweep_router(self._context, self._collectors.routers, self._router_replicas, in_use=in_use)
        self._router_replicas = found.replicas
        return found

    def look_at(self, names: set[str], reassigned: set[str]) -> None:
        """An assignment is read again if it is among `reassigned`, or if one of our writes to its objects shows."""
        self._informer.load(names)
        generations = {
            name: {ref: generation_of(live) for ref, live in self._informer.live(name).objects.items()}
            for name in names
        }
        stale = {name for name in names if name in reassigned or generations[name] != self._generations.get(name)}
        works, unreadable = self._context.state.read_each(Partition.ASSIGNMENT, Work, stale)
        stored = self._context.state.recall(Partition.OBSERVATION, Observation, stale - self._latest.keys())
        for name in stale:
            for known in (self._works, self._unreadable, self._desired):
                known.pop(name, None)
        self._works |= works
        self._unreadable |= unreadable
        self._generations |= generations
        self._stored |= stored
        self._latest |= stored
        self._publish(names, self._observe(names, sweeping=False))

    def flush(self) -> None:
        self._publish(list(self._latest), [], everything=True)

    def _observe(self, names: Collection[str], *, sweeping: bool) -> list[str]:
        """Returns the endpoints that are due another `reconcile`."""
        now, settings, lagging = time.time(), self._context.settings, []
        self._collectors.begin_look(names, self._works)
        for name in names:
            self.moving.discard(name)
            self._collectors.collect(name)
            if (work := self._works.get(name)) is None:
                if name not in self._unreadable:
                    self._latest.pop(name, None)
                continue
            try:
                desired = self._desired.pop(name, None) or desired_objects(work, settings.installation)
                live, previous = self._informer.live(name), self._latest.get(name)
                collected = self._collectors.of(work, live, previous, now, sweeping=sweeping)
                latest = observe(work, live, collected, previous, settings, now, desired)
            except FailureError:
                raise
            except Exception as error:
                log_error("could not observe", error, endpoint=name)
                continue
            self._latest[name] = latest
            if is_moving(work, latest, now):
                self.moving.add(name)
                self._desired[name] = desired
            if self._retry_is_due(name, previous, latest, now, sweeping):
                lagging.append(name)
        return lagging

    def _retry_is_due(
        self, name: str, previous: Observation | None, observation: Observation, now: float, sweeping: bool
    ) -> bool:
        """Outside a sweep, `reconcile` is probably at work already on a new assignment, though not on drift.

        Only news is sent at once. `reconcile` wakes a survey, so a repair that the cluster refuses would loop.
        """
        if not needs_reconcile(observation):
            self._retries.pop(name, None)
            return False
        retry = self._retries.get(name)
        if retry is None or retry.generation != observation.generation:
            retry = self._retries[name] = _Retry(observation.generation, now)
            sweeping |= observation.applied and not (previous and previous.applied and needs_reconcile(previous))
        if not sweeping and now - retry.at < retry.wait:
            return False
        retry.at, retry.wait = now, min(retry.wait * 1.5, self._context.settings.timings.sweep_seconds)
        return True

    def _publish(self, names: Iterable[str], lagging: list[str], *, everything: bool = False) -> None:
        writes: list[tuple[Partition, str, Observation | None]] = []
        for name in names:
            stored, latest = self._stored.get(name), self._latest.get(name)
            if latest is stored or latest == stored:
                continue
            if latest is None:
                del self._stored[name]
                writes += [(kind, name, None) for kind in _PER_ENDPOINT]
                continue
            gathering = time.time() - (stored or latest).changed_at < GATHER_SECONDS and can_wait(stored, latest)
            if everything or name in lagging or not gathering:
                self._stored[name] = latest
                writes.append((Partition.OBSERVATION, name, latest))
                request_id = self._works[name].request_id if name in self._works else None
                logger.info(
                    "observed",
                    endpoint=name,
                    request_id=request_id,
                    generation=latest.generation,
                    applied=latest.applied,
                )
        if writes or lagging:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda write: self._context.state.write(*write), writes))
            # `reconcile` repairs what the stored observation says, so it is called only after the writes.
            self._context.queue.send(lagging)

    def _report_unreadable(self, stored: Mapping[str, ApplyFailure]) -> None:
        cleared: dict[str, ApplyFailure | None] = {name: None for name, one in stored.items() if one.generation is None}
        failures = {name: outdated(self._context, error) for name, error in self._unreadable.items()}
        store_failures(self._context, cleared | failures, stored)
