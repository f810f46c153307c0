"""The only writer to a cluster: makes each endpoint's objects what its assignment says."""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

from inferfleet.adapters.kubernetes.informer import list_ours, selector
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.adapters.log import log_error, logger
from inferfleet.decide.cluster.live import is_ours
from inferfleet.decide.cluster.objects.changes import Apply, changes, starting
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.diagnosis import redacted
from inferfleet.decide.cluster.traffic import traffic_of
from inferfleet.decide.cluster.traffic.paths import custom_path, path_conflict
from inferfleet.flows.cluster.cache_job import ensure_runtime
from inferfleet.flows.cluster.check_jobs import keep_jobs
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.failures import outdated, store_failures
from inferfleet.flows.cluster.router import reconcile_router
from inferfleet.model.failure import Code, Failure, FailureError, failure
from inferfleet.model.kinds import BUDGET, CONFIG_MAP, GANG, JOB, POD, ROUTE, SERVICE, WORKLOADS, Objects, Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.assignment import Work
from inferfleet.model.state.observation import ApplyFailure, Observation
from inferfleet.model.state.router import LISTING
from inferfleet.router.table import ENTRY_LABEL

CONFLICT_ATTEMPTS = 5


@dataclass
class _Writer:
    """Writes one endpoint's objects.

    It creates a missing object without looking for it first, since the API refuses if the name is taken. Only after
    a conflict, or while the endpoint has a failure on record, is each object read.
    """

    context: ClusterContext
    work: Work
    observation: Observation | None
    ours: Objects
    ensure_runtime: Callable[[str, str], None]
    routed: Callable[[], Mapping[str, Objects]]
    foreign: list[Ref] = field(default_factory=list)
    created: Objects = field(default_factory=dict)

    def run(self, *, failed_before: bool) -> Failure | None:
        desired = desired_objects(self.work, self.context.settings.installation)
        for attempt in range(CONFLICT_ATTEMPTS):
            try:
                if attempt or failed_before:
                    self._read(list(desired | self.ours) if attempt else [r for r in desired if r not in self.ours])
                return self._write(desired)
            except FailureError as error:
                if not (isinstance(error, ApiError) and error.status == 409):
                    return error.failure
        # Controllers keep updating the objects, so this is left until the survey asks again.
        return None

    def _read(self, refs: list[Ref]) -> None:
        kube, installation = self.context.kube, self.context.settings.installation
        found = {ref: live for ref in refs if (live := kube.get(ref))}
        self.foreign = [
            r for r, live in found.items() if not is_ours(live, installation, self.work.assignment.endpoint)
        ]
        self.ours = {ref: live for ref, live in self.ours.items() if ref not in refs}
        self.ours |= {ref: live for ref, live in found.items() if ref not in self.foreign}
        # An endpoint whose name is taken starts nothing, so what was created before that showed is taken back.
        while self.foreign and self.created:
            ref, live = self.created.popitem()
            kube.delete(ref, {"metadata": {"uid": live["metadata"]["uid"]}})
            self.ours.pop(ref, None)

    def _write(self, desired: Objects) -> Failure | None:
        kube, work, assignment = self.context.kube, self.work, self.work.assignment
        traffic = traffic_of(assignment)
        held_back = traffic.held_back(starting(desired, self.ours), lambda *source: kube.list(*source)[0])
        due = changes(assignment, desired, self.ours, self.observation, self.foreign, held_back, time.time())
        first_path = custom_path(assignment.endpoint, desired) if due.apply and not self.ours else None
        if first_path and (conflict := path_conflict(assignment.endpoint, first_path, self.routed())):
            return conflict
        statuses = {name: self.observation.of(name) for name in work.renderings} if self.observation else {}
        if any(ref.kind in (*WORKLOADS, JOB) for ref in due.apply) or any(s.runtime_missing for s in statuses.values()):
            for rendering in work.renderings.values():
                if rendering.weights:
                    self.ensure_runtime(rendering.weights.runtime, rendering.namespace)
        # If someone else has the endpoint's name, creating its Service shows that before a pod can launch a node.
        # And the Service has to leave a withheld revision out before that has a pod.
        claims = [ref for ref in due.apply if ref.kind is SERVICE and ref.name == assignment.endpoint]
        # The rest is applied after a refusal, so that a bad revision cannot keep the good one from scaling.
        refusals = [
            refusal for ref in dict.fromkeys([*claims, *due.apply]) if (refusal := self._apply(ref, due.apply[ref]))
        ]
        # A budget that an earlier release wrote stays until its successor exists.
        unprotected = any(ref.kind is BUDGET and ref not in self.ours for ref in desired)
        for ref in due.delete:
            if not (ref.kind is BUDGET and unprotected):
                kube.delete(ref, self.ours[ref])
        if due.apply or due.delete:
            logger.info(
                "applied",
                endpoint=assignment.endpoint,
                request_id=work.request_id,
                generation=assignment.generation,
                applied=[str(ref) for ref in due.apply],
                deleted=[str(ref) for ref in due.delete],
            )
        for revision, status in statuses.items():
            for name, uid in status.restart:
                kube.delete(Ref(POD, work.renderings[revision].namespace, name), {"metadata": {"uid": uid}})
        blocked = keep_jobs(self.context, work, self.observation.checks if self.observation else None, self.ours)
        return refusals[-1] if refusals else due.blocked or blocked

    def _apply(self, ref: Ref, apply: Apply) -> Failure | None:
        kube, live = self.context.kube, self.ours.get(ref)
        try:
            if live and apply.managed_fields:
                live = kube.set_managed_fields(ref, live, apply.managed_fields)
            self.ours[ref] = kube.apply(ref, apply.body, live)
        except ApiError as error:
            if error.status == 404 and ref.kind is GANG:
                advice = "install LeaderWorkerSet there, or remove spec.gang"
                return failure(Code.GANG_API_MISSING, f"the cluster has no {GANG.api_version} API; {advice}")
            if error.failure.code is not Code.REJECTED:
                raise
            why = redacted(error.detail, self.work.renderings.values())
            return failure(Code.REJECTED, f"the cluster refuses {ref}: {why}")
        if live is None:
            self.created[ref] = self.ours[ref]
        return None


def _list(context: ClusterContext, works: Mapping[str, Work], observed: Collection[str]) -> dict[str, Objects]:
    """For endpoints that are new, it is enough to see that no workload of an earlier history runs."""
    chosen = selector(context.settings.installation, works)
    if not observed and all(
        len(w.assignment.issued) == 1 and time.time() < w.assignment.start_by for w in works.values()
    ):
        workloads = [source for source in context.sources if source[0] in WORKLOADS]
        if not list_ours(context.kube, workloads, chosen, cached=True)[0]:
            return {}
    return list_ours(context.kube, context.sources, chosen, cached=True)[0]


def _routed(context: ClusterContext) -> dict[str, Objects]:
    """By endpoint: its routes, and its entries in the router's table."""
    ours, found = selector(context.settings.installation), dict[str, Objects]()
    for kind, chosen in ((ROUTE, ours), (CONFIG_MAP, f"{ours},{ENTRY_LABEL}=route")):
        sources = [source for source in context.sources if source[0] is kind]
        for name, objects in list_ours(context.kube, sources, chosen, cached=True)[0].items():
            found[name] = found.get(name, {}) | objects
    return found


def _apply_all(
    context: ClusterContext,
    works: Mapping[str, Work],
    observations: Mapping[str, Observation],
    failed_before: Collection[str],
) -> dict[str, Failure | None]:
    """An endpoint that met an unexpected error has no outcome."""
    try:
        listed = _list(context, works, observations)
    except FailureError as error:
        return dict.fromkeys(works, error.failure)
    outcomes: dict[str, Failure | None] = {}
    ensure_once, routed = cache(partial(ensure_runtime, context)), cache(partial(_routed, context))

    def attempt(name: str) -> None:
        try:
            writer = _Writer(context, works[name], observations.get(name), listed.get(name, {}), ensure_once, routed)
            outcomes[name] = writer.run(failed_before=name in failed_before)
        except Exception as error:
            log_error("could not reconcile", error, endpoint=name)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(attempt, works))
    return outcomes


def reconcile(context: ClusterContext, names: Collection[str]) -> set[str]:
    """Returns the names to try again. A cluster that refuses or is down is reported instead, and the survey retries."""
    rows = context.state.fetch((Partition.ASSIGNMENT, Partition.APPLY_FAILURE, Partition.OBSERVATION), names)
    works, unreadable = rows.read_each(Partition.ASSIGNMENT, Work, None)
    stored = rows.recall(Partition.APPLY_FAILURE, ApplyFailure, None)
    observations = {
        name: one for name, one in rows.recall(Partition.OBSERVATION, Observation, None).items() if name in works
    }
    failures: dict[str, ApplyFailure | None] = {name: outdated(context, error) for name, error in unreadable.items()}
    if works:
        # The router learns where an endpoint has moved to before it loses the endpoint's pods.
        leaving = (name for name, work in works.items() if work.assignment.router and not work.assignment.kept)
        reconcile_router(context, [LISTING + name for name in leaving])
        for name, outcome in _apply_all(context, works, observations, stored).items():
            generation = works[name].assignment.generation
            failures[name] = ApplyFailure(generation=generation, failure=outcome) if outcome else None
        context.wake_survey(works)
    store_failures(context, failures, stored)
    return works.keys() - failures.keys()
