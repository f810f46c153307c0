"""What a survey learns beyond our own objects: checks, verdicts, load, mount errors, draining nodes and prices."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from inferfleet.decide.cluster.analysis import Arm, Evidence
from inferfleet.decide.cluster.autoscaler.floor import floor_of
from inferfleet.decide.cluster.autoscaler.readings import with_routers
from inferfleet.decide.cluster.autoscaler.scaling import scale
from inferfleet.decide.cluster.checks.outcome import JobState
from inferfleet.decide.cluster.checks.progress import present_job
from inferfleet.decide.cluster.live import Live, is_ready, timestamp
from inferfleet.decide.cluster.observation.attention import is_moving
from inferfleet.decide.cluster.observation.diagnosis import is_creating
from inferfleet.decide.cluster.observation.eviction import is_draining
from inferfleet.decide.cluster.observation.observe import Collected
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.decide.cluster.traffic import traffic_of
from inferfleet.decide.cluster.traffic.balancer import awaits_confirmation
from inferfleet.flows.cluster.background import Background
from inferfleet.flows.cluster.canary import CanaryAnalyzer
from inferfleet.flows.cluster.check_jobs import job_state
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.inventory import count_gpus, if_allowed
from inferfleet.flows.cluster.load_balancers import LoadBalancers
from inferfleet.flows.cluster.load_metrics import LoadMetrics
from inferfleet.flows.cluster.router_reports import router_report
from inferfleet.model import kinds
from inferfleet.model.resources import INVENTORY, Partition
from inferfleet.model.state.analysis import AnalysisRun, Verdict
from inferfleet.model.state.assignment import Autoscale, Work
from inferfleet.model.state.cluster import InventoryRecord, NodeCost
from inferfleet.model.state.observation import Observation, Scaled
from inferfleet.model.state.scaling import Scaler, Scaling

# Events and nodes are listed at most this often.
LIST_SECONDS = 3
# A field selector cannot name two reasons, so it leaves out the other common ones.
_WARNINGS = "type=Warning,involvedObject.kind=Pod,reason!=FailedScheduling,reason!=Unhealthy,reason!=BackOff"
# A failed attach explains the failed mounts that follow it, so the later of these wins.
_VOLUME_REASONS = ("FailedMount", "FailedAttachVolume")


class Collectors:
    def __init__(self, context: ClusterContext, analyzer: CanaryAnalyzer, on_result: Callable[[str], None]) -> None:
        self._context, self._analyzer, self._timings = context, analyzer, context.settings.timings
        self._load = LoadMetrics(context.settings, context.kube, context.aws)
        self._balancers = LoadBalancers(context)
        self._analyses = Background(context.state, Partition.ANALYSIS, Evidence, on_result)
        self._scalers = Background(context.state, Partition.SCALING, Scaler, on_result)
        self._inventory = Background(context.state, Partition.CLUSTER, InventoryRecord, lambda _: on_result(INVENTORY))
        self._all = (self._analyses, self._scalers, self._inventory)
        self._mounts: dict[str, tuple[float, dict[str, str]]] = {}
        self._check_jobs: dict[str, tuple[str | None, float, JobState]] = {}
        self._nodes: dict[str, NodeCost] | None = None
        self._draining: set[str] = set()
        self._draining_at = 0.0
        self._looking_at: Collection[str] = ()
        self._routers: RouterReport | None = None

    @property
    def busy(self) -> bool:
        return any(one.busy for one in self._all)

    def collect(self, name: str) -> None:
        for one in self._all:
            one.collect(name)

    def close(self) -> None:
        for one in self._all:
            one.close()

    @contextmanager
    def held(self) -> Iterator[None]:
        """A sweep starts a job for every autoscaled endpoint, and those would take its processor from it."""
        self._scalers.hold(held=True)
        try:
            yield
        finally:
            self._scalers.hold(held=False)

    def recall(self, observations: Mapping[str, Observation]) -> None:
        """Reads ahead what the endpoints that were autoscaled will need."""
        self._scalers.load([name for name, one in observations.items() if one.scaled])

    def begin_look(self, names: Collection[str], works: Mapping[str, Work]) -> None:
        self._looking_at, self._routers = names, None
        present = [(name, works[name]) for name in names if name in works]
        self._analyses.load([name for name, work in present if work.analysis_run])
        self._scalers.load([name for name, work in present if work.autoscale])

    @property
    def routers(self) -> RouterReport:
        """The routers are asked at most once in a look, about all of its endpoints."""
        self._routers = self._routers or router_report(self._context, self._looking_at)
        return self._routers

    def prepare_sweep(self, works: Mapping[str, Work], stored: InventoryRecord | None) -> None:
        if works:
            self._list_draining_nodes()
        self._nodes = stored.nodes if stored else {}
        if stored is None or time.time() - stored.at >= self._timings.inventory_seconds * 0.9:
            self._inventory.latest(INVENTORY, stored and stored.at, 0, lambda _: count_gpus(self._context))

    def _list_draining_nodes(self) -> None:
        nodes = if_allowed(self._context.kube, kinds.NODE, cached=True) or iter(())
        self._draining = {node["metadata"]["name"] for node in nodes if is_draining(node)}
        self._draining_at = time.time()

    def stored_inventory(self) -> InventoryRecord | None:
        return self._context.state.recall(Partition.CLUSTER, InventoryRecord, [INVENTORY]).get(INVENTORY)

    def of(self, work: Work, live: Live, previous: Observation | None, now: float, *, sweeping: bool) -> Collected:
        if self._nodes is None:
            self._nodes = stored.nodes if (stored := self.stored_inventory()) else {}
        if previous and previous.eviction and now - self._draining_at >= LIST_SECONDS:
            self._list_draining_nodes()
        eager = sweeping or previous is None or is_moving(work, previous, now)
        shifting = awaits_confirmation(work.assignment, previous) and traffic_of(work.assignment).has_balancer
        return Collected(
            balancer=self._balancers.forwarding(work) if shifting else None,
            mounts=self._mount_errors(live, previous, now),
            check_job=self._check_job(work, live, previous, now),
            verdict=self._verdict(work, work.analysis_run, live, eager) if work.analysis_run else None,
            scaled=self._scaled(work, work.autoscale, live, eager) if work.autoscale else None,
            nodes=self._nodes,
            draining_nodes=self._draining,
            routers=self._confirmation(work, previous, sweeping=sweeping) if work.assignment.router else None,
        )

    def _confirmation(self, work: Work, previous: Observation | None, *, sweeping: bool) -> RouterReport | None:
        """Once all router pods have had a generation, only a router that is down is news. A new pod starts with all."""
        if not (previous and previous.routed and previous.generation == work.assignment.generation):
            return self.routers
        return RouterReport(self.routers.problem) if sweeping else None

    def _check_job(self, work: Work, live: Live, previous: Observation | None, now: float) -> JobState:
        """The watches leave its pod out, so that is read when the Job changes, and now and then besides."""
        name, progress = work.assignment.endpoint, previous.checks if previous else None
        ref = present_job(work, progress) if progress and not progress.concluded and not progress.retry_at else None
        version, at, state = self._check_jobs.pop(name, (None, 0.0, JobState()))
        if ref is None or (job := live.objects.get(ref)) is None:
            return JobState()
        if version != job["metadata"]["resourceVersion"] or now - at >= LIST_SECONDS:
            age = now - timestamp(job["metadata"]["creationTimestamp"])
            at, state = now, job_state(self._context.kube, ref, with_events=age >= self._timings.grace_seconds)
        self._check_jobs[name] = job["metadata"]["resourceVersion"], at, state
        return state

    def _verdict(self, work: Work, run: AnalysisRun, live: Live, eager: bool) -> Verdict | None:
        pods = live.pods_by_revision(serving=True)
        arms = {
            revision: Arm(one.framework, one.namespace, one.port, pods.get(revision, []))
            for revision, one in work.renderings.items()
        }
        name = work.assignment.endpoint

        def step(before: Evidence | None) -> Evidence:
            routers = router_report(self._context, [name]) if work.assignment.through_router else None
            return self._analyzer.analyze(run, arms, before, time.time(), routers)

        evidence = self._analyses.latest(name, run, self._timings.scrape_seconds if eager else None, step)
        return evidence.verdict if evidence and evidence.verdict.run == run.id else None

    def _scaled(self, work: Work, autoscale: Autoscale, live: Live, eager: bool) -> Scaled | None:
        pods = live.pods_by_revision(serving=True)
        ready = [pod for revision in work.renderings for pod in pods.get(revision, []) if is_ready(pod)]
        name, routers = work.assignment.endpoint, self.routers if work.assignment.through_router else None

        def step(before: Scaler | None) -> Scaler:
            state = before.state if before and before.epoch == autoscale.epoch else Scaling(count=autoscale.count)
            policy, sweep = autoscale.in_force, self._timings.sweep_seconds
            readings, failure = self._load.read(work, policy, ready)
            readings, now = with_routers(readings, routers, name, len(ready)) if routers else readings, time.time()
            floor = floor_of(policy, name, routers, state.count, now, sweep)
            state = scale(policy, state, readings, len(ready), state.count, now, sweep, floor)
            return Scaler(epoch=autoscale.epoch, state=state, failure=failure)

        every = 2 * self._timings.scrape_seconds if eager else None
        # A router pod that has asked for a look has counted that, which makes the question a new one.
        wakes = routers and sum(status.of(name).wakes for status in routers.statuses.values())
        scaler = self._scalers.latest(name, (autoscale.but(count=0), wakes), every, step)
        if scaler is None or scaler.epoch != autoscale.epoch:
            return None
        state, failure = scaler.state, scaler.failure
        return Scaled(
            epoch=scaler.epoch,
            count=state.count,
            reason=state.held or state.reason,
            moving=state.moving,
            failure=failure,
        )

    def _mount_errors(self, live: Live, previous: Observation | None, now: float) -> dict[str, str]:
        """A pod that waits for a volume says so only in events."""
        namespaces = {pod["metadata"]["namespace"] for pod in live.pods if is_creating(pod)}
        if previous is None or now - previous.changed_at < 1:
            namespaces &= self._mounts.keys()
        for namespace in namespaces:
            if now - self._mounts.get(namespace, (0.0, {}))[0] >= LIST_SECONDS:
                warnings = self._context.kube.each(kinds.EVENT, namespace, fieldSelector=_WARNINGS)
                events = [event for event in warnings if event.get("reason") in _VOLUME_REASONS]
                events.sort(key=lambda one: (_VOLUME_REASONS.index(one["reason"]), one.get("lastTimestamp") or ""))
                messages = {event["involvedObject"].get("uid", ""): event.get("message", "") for event in events}
                self._mounts[namespace] = (now, messages)
        return {uid: message for namespace in namespaces for uid, message in self._mounts[namespace][1].items()}
