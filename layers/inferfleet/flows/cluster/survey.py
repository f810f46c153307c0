"""Watches one cluster for as long as something moves in it, and reports what it sees."""

import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from inferfleet.adapters.kubernetes.informer import Informer
from inferfleet.adapters.log import log_error, logger
from inferfleet.adapters.store.lease import LeaseLostError
from inferfleet.decide.cluster.objects.changes import is_ours_to_delete
from inferfleet.decide.cluster.observation.observe import is_moving, observe
from inferfleet.decide.cluster.observation.replicas import needs_upkeep
from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.collectors import Collectors
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.failure import FailureError
from inferfleet.model.resources import INVENTORY, Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import MOST_ORPHANS, Heartbeat, Observation
from inferfleet.model.state.requests import SWEEP

POLL_SECONDS = 0.5
# With nothing moving, the watches bring almost all the news.
IDLE_POLL_SECONDS = 2
# The control plane's answer to a report usually follows within this.
LINGER_SECONDS = 3
HANDOVER_SECONDS = 60
FIRST_RETRY_SECONDS = 2
_PER_ENDPOINT = (Partition.OBSERVATION, Partition.FAULT, Partition.ANALYSIS, Partition.SCALING)


@dataclass
class _Retry:
    generation: int
    at: float
    wait: float = FIRST_RETRY_SECONDS


class _Session:
    def __init__(self, side: ClusterContext, examiner: CanaryAnalyzer) -> None:
        self.side, settings = side, side.settings
        self.informer = Informer(side.kube, side.sources, settings.installation)
        self.measures = Collectors(side, examiner, self.informer.nudge)
        self.works: dict[str, Work] = {}
        self.observations: dict[str, Observation] = {}
        self.moving: set[str] = set()
        self.retries: dict[str, _Retry] = {}
        self.swept_at = time.time()

    def sweep(self) -> None:
        """Objects are read before assignments, here and below, so that no object is newer than what it is held to."""
        state, started = self.side.state, time.time()
        self.swept_at = started
        self.informer.load_all()
        self.works = state.read(Partition.ASSIGNMENT, Work, None)
        self.observations = state.read(Partition.OBSERVATION, Observation, None)
        self.measures.take_stock_if_due()
        self.report(self.works.keys() | self.observations.keys(), sweeping=True)
        unassigned = sorted(self.informer.names - self.works.keys())
        orphans = [
            name for name in unassigned if any(map(is_ours_to_delete, self.informer.live(name).objects.values()))
        ]
        gpus = sum(work.assignment.gpus for work in self.works.values() if not work.placed)
        cached = sorted({identity for seen in self.observations.values() for identity in seen.cached})
        state.beat(Heartbeat(at=started, tried_at=started, gpus=gpus, cached=cached, orphans=orphans[:MOST_ORPHANS]))
        logger.info("swept", endpoints=len(self.works), seconds=round(time.time() - started, 3))

    def refresh(self, names: set[str]) -> None:
        if not names:
            return
        self.informer.load(names)
        self.works = {name: work for name, work in self.works.items() if name not in names}
        self.works |= self.side.state.read(Partition.ASSIGNMENT, Work, names)
        self.observations |= self.side.state.read(Partition.OBSERVATION, Observation, names - self.observations.keys())

    def report(self, names: set[str], *, sweeping: bool = False) -> None:
        now, lagging = time.time(), []
        writes: list[tuple[Partition, str, Observation | None]] = []
        for name in names:
            previous, work = self.observations.get(name), self.works.get(name)
            self.moving.discard(name)
            self.measures.collect(name)
            if work is None:
                if self.observations.pop(name, None):
                    writes += [(kind, name, None) for kind in _PER_ENDPOINT]
                continue
            try:
                observation = self._observe(work, previous, now, sweeping)
            except FailureError:
                raise
            except Exception as error:
                log_error("could not observe", error, endpoint=name)
                continue
            if observation is not previous:
                self.observations[name] = observation
                writes.append((Partition.OBSERVATION, name, observation))
                logger.info(
                    "observed",
                    endpoint=name,
                    request_id=work.request_id,
                    generation=observation.generation,
                    applied=observation.applied,
                )
            if is_moving(work, observation, now):
                self.moving.add(name)
            if self._retry_is_due(name, observation, now, sweeping):
                lagging.append(name)
        if writes or lagging:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda write: self.side.state.write(*write), writes))
                # After the writes: `reconcile` repairs on the word of the stored observation.
                list(pool.map(self.side.queue.send, lagging))

    def _observe(self, work: Work, previous: Observation | None, now: float, sweeping: bool) -> Observation:
        live = self.informer.live(work.assignment.endpoint)
        measured = self.measures.of(work, live, previous, now, sweeping=sweeping)
        return observe(work, live, measured, previous, self.side.settings, now)

    def _retry_is_due(self, name: str, observation: Observation, now: float, sweeping: bool) -> bool:
        """Outside a sweep, `reconcile` is probably at work already on a new assignment, though not on drift."""
        upkeep = observation.drift.repair or any(map(needs_upkeep, observation.revisions.values()))
        if (observation.applied and not upkeep) or observation.found:
            self.retries.pop(name, None)
            return False
        retry = self.retries.get(name)
        if retry is None or retry.generation != observation.generation:
            retry = self.retries[name] = _Retry(observation.generation, now)
            sweeping |= observation.applied
        if not sweeping and now - retry.at < retry.wait:
            return False
        retry.at, retry.wait = now, min(retry.wait * 1.5, self.side.settings.timings.sweep_seconds)
        return True

    def run(self, holder: str, mail: set[str], seconds_left: Callable[[], float]) -> set[str]:
        """Returns what the next holder has to take over."""
        lease, sweep_seconds = self.side.lease, self.side.settings.timings.sweep_seconds
        keep_watching = self.side.settings.clusters[self.side.region].keep_watching
        polled_at, active_at, tick = time.time(), 0.0, False
        while seconds_left() > HANDOVER_SECONDS:
            self.measures.collect(INVENTORY)
            mail.discard(INVENTORY)
            if (
                SWEEP in mail
                or time.time() - self.swept_at > 1.2 * sweep_seconds
                or (keep_watching and not self.informer.is_whole)
            ):
                self.sweep()
            elif mail or tick:
                self.refresh(mail | self.informer.unlisted(self.moving))
                self.report(mail | self.moving if tick else mail)
            if self.moving:
                active_at = time.time()
                self.informer.open()
            elif keep_watching:
                self.informer.open()
            elif time.time() - active_at > LINGER_SECONDS and not self.measures.busy:
                if lease.release(holder):
                    return set()
                polled_at = 0
            every = POLL_SECONDS if time.time() - active_at <= LINGER_SECONDS else IDLE_POLL_SECONDS
            mail = self.informer.changed(polled_at + every - time.time())
            if tick := time.time() - polled_at >= every:
                mail |= lease.renew(holder)
                polled_at = time.time()
        lease.release(holder, despite_mail=True)
        return mail | self.moving | {SWEEP}


def survey(side: ClusterContext, examiner: CanaryAnalyzer, *, sweep: bool, seconds_left: Callable[[], float]) -> None:
    holder = uuid.uuid4().hex
    mail = side.lease.acquire(holder)
    if mail is None and sweep and not side.lease.post([SWEEP]):
        mail = side.lease.acquire(holder)
    if mail is None:
        return
    session = _Session(side, examiner)
    try:
        if left := session.run(holder, mail | {SWEEP} if sweep else mail, seconds_left):
            side.wake_survey(left)
    except LeaseLostError:
        logger.warning("another survey took over")
    except FailureError as error:
        log_error("cannot see the cluster", error)
        side.state.beat(side.state.heartbeat().model_copy(update={"tried_at": time.time(), "failure": error.failure}))
        side.lease.release(holder, despite_mail=True)
    except Exception:
        side.lease.release(holder, despite_mail=True)
        raise
    finally:
        session.informer.close()
        session.measures.close()
