"""What a survey learns beyond our own objects: verdicts, load, mount errors and prices."""

import time
from collections.abc import Callable

from inferfleet.decide.cluster.analysis import Arm, Evidence
from inferfleet.decide.cluster.autoscaler.scaling import scale
from inferfleet.decide.cluster.observation.diagnosis import is_creating, is_ready
from inferfleet.decide.cluster.observation.observe import Collected, Live, is_moving
from inferfleet.flows.cluster.background import Background
from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.inventory import take_stock
from inferfleet.flows.cluster.load_metrics import LoadMetrics
from inferfleet.model import kinds
from inferfleet.model.resources import INVENTORY, Partition
from inferfleet.model.state.analysis import AnalysisRun, Verdict
from inferfleet.model.state.assignment import Autoscale, Work
from inferfleet.model.state.cluster import InventoryRecord, NodeCost
from inferfleet.model.state.observation import Observation, Scaled
from inferfleet.model.state.scaling import Scaler, Scaling

EVENTS_SECONDS = 3


class Collectors:
    def __init__(self, side: ClusterContext, examiner: CanaryAnalyzer, on_result: Callable[[str], None]) -> None:
        self._side, self._examiner, self._timings = side, examiner, side.settings.timings
        self._gauge = LoadMetrics(side.settings, side.kube, side.aws)
        self._trials = Background(side.state, Partition.ANALYSIS, Evidence, on_result)
        self._scalers = Background(side.state, Partition.SCALING, Scaler, on_result)
        self._stock = Background(side.state, Partition.CLUSTER, InventoryRecord, lambda _: on_result(INVENTORY))
        self._all = (self._trials, self._scalers, self._stock)
        self._mounts: dict[str, tuple[float, dict[str, str]]] = {}
        self._nodes: dict[str, NodeCost] | None = None

    @property
    def busy(self) -> bool:
        return any(one.busy for one in self._all)

    def collect(self, name: str) -> None:
        for one in self._all:
            one.collect(name)

    def close(self) -> None:
        for one in self._all:
            one.close()

    def take_stock_if_due(self) -> None:
        stock = self._stocktake()
        self._nodes = stock.nodes if stock else {}
        if stock is None or time.time() - stock.at >= self._timings.inventory_seconds * 0.9:
            self._stock.latest(INVENTORY, stock and stock.at, 0, lambda _: take_stock(self._side))

    def _stocktake(self) -> InventoryRecord | None:
        return self._side.state.read(Partition.CLUSTER, InventoryRecord, [INVENTORY]).get(INVENTORY)

    def of(self, work: Work, live: Live, previous: Observation | None, now: float, *, sweeping: bool) -> Collected:
        if self._nodes is None:
            self._nodes = stock.nodes if (stock := self._stocktake()) else {}
        eager = sweeping or previous is None or is_moving(work, previous, now)
        return Collected(
            mounts=self._mount_errors(live, previous, now),
            verdict=self._verdict(work, work.analysis_run, live, eager) if work.analysis_run else None,
            scaled=self._scaled(work, work.autoscale, live, eager) if work.autoscale else None,
            nodes=self._nodes,
        )

    def _verdict(self, work: Work, run: AnalysisRun, live: Live, eager: bool) -> Verdict | None:
        pods = live.pods_by_revision(serving=True)
        arms = {
            revision: Arm(one.framework, one.namespace, one.port, pods.get(revision, []))
            for revision, one in work.renderings.items()
        }
        evidence = self._trials.latest(
            work.assignment.endpoint,
            run,
            self._timings.scrape_seconds if eager else None,
            lambda before: self._examiner.examine(run, arms, before, time.time()),
        )
        return evidence.verdict if evidence and evidence.verdict.run == run.id else None

    def _scaled(self, work: Work, autoscale: Autoscale, live: Live, eager: bool) -> Scaled | None:
        pods = live.pods_by_revision(serving=True)
        staying = (pod for revision in work.renderings for pod in pods.get(revision, []))
        ready = [pod for pod in staying if is_ready(pod) and "deletionTimestamp" not in pod["metadata"]]

        def step(before: Scaler | None) -> Scaler:
            state = before.state if before and before.epoch == autoscale.epoch else Scaling(count=autoscale.count)
            policy, sweep = autoscale.policy, self._timings.sweep_seconds
            readings = self._gauge.read(work, policy, ready)
            return Scaler(
                epoch=autoscale.epoch, state=scale(policy, state, readings, len(ready), state.count, time.time(), sweep)
            )

        every = 2 * self._timings.scrape_seconds if eager else None
        scaler = self._scalers.latest(work.assignment.endpoint, (autoscale.epoch, autoscale.policy), every, step)
        if scaler is None or scaler.epoch != autoscale.epoch:
            return None
        state = scaler.state
        return Scaled(epoch=scaler.epoch, count=state.count, reason=state.held or state.reason, moving=state.moving)

    def _mount_errors(self, live: Live, previous: Observation | None, now: float) -> dict[str, str]:
        """A pod that waits for a volume says so only in events."""
        namespaces = {pod["metadata"]["namespace"] for pod in live.pods if is_creating(pod)}
        if previous is None or now - previous.changed_at < 1:
            namespaces &= self._mounts.keys()
        for namespace in namespaces:
            if now - self._mounts.get(namespace, (0.0, {}))[0] >= EVENTS_SECONDS:
                events, _ = self._side.kube.list(kinds.EVENT, namespace, fieldSelector="reason=FailedMount")
                events.sort(key=lambda event: event.get("lastTimestamp") or "")
                messages = {event["involvedObject"].get("uid", ""): event.get("message", "") for event in events}
                self._mounts[namespace] = (now, messages)
        return {uid: message for namespace in namespaces for uid, message in self._mounts[namespace][1].items()}
