"""One look at a canary: scrape its pods and stable's, read its queries and alarms, and judge."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import zip_longest
from typing import Any, TypeVar

from inferfleet.adapters.aws.signals import Alarms, Prometheus
from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.analysis import Arm, Evidence
from inferfleet.decide.cluster.analysis.counters import Counters, counters_in
from inferfleet.decide.cluster.analysis.evidence import resume
from inferfleet.decide.cluster.analysis.judge import Look, awaiting_traffic, judge
from inferfleet.decide.cluster.analysis.meter import Unread, sample
from inferfleet.decide.cluster.analysis.signals import from_alarm, from_query
from inferfleet.decide.cluster.router.counts import with_router_counts
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.model.api.analysis import Query, alarm_allowed, fill
from inferfleet.model.api.settings import Settings
from inferfleet.model.engines import metrics_port
from inferfleet.model.failure import FailureError
from inferfleet.model.state.analysis import AnalysisRun

PARALLEL_READS = 16
DEADLINE_SECONDS = 10.0
_NO_METRICS = "set rollout.analysis.engine_metrics to false if that is intended"

T = TypeVar("T")


class CanaryAnalyzer:
    def __init__(self, settings: Settings, region: str, scrape: Callable[[str, str, int], str]) -> None:
        """`scrape(namespace, pod, port)` gives the pod's /metrics, or raises FailureError."""
        self._settings = settings
        self._region = region
        self._scrape = scrape
        self._prometheus = Prometheus()
        self._alarms = Alarms(region)

    def analyze(
        self,
        run: AnalysisRun,
        arms: Mapping[str, Arm],
        previous: Evidence | None,
        now: float,
        routers: RouterReport | None = None,
    ) -> Evidence:
        """With `routers`, their counts are judged, and no engine is scraped."""
        before = resume(previous, run, now)
        if before.verdict.outcome == "failing":
            return before
        canary = arms.get(run.canary) or Arm("generic", "", 0, ())
        stable = arms.get(run.stable) if run.stable else None
        look = self._look(before, run, canary, stable, now, scraping=routers is None)
        if routers:
            look = with_router_counts(look, run, routers)
        return judge(before, run, look, self._settings.timings.scrape_seconds)

    def _look(
        self, before: Evidence, run: AnalysisRun, canary: Arm, stable: Arm | None, now: float, *, scraping: bool
    ) -> Look:
        queries, alarms = self._checks(run, canary)
        pool = ThreadPoolExecutor(PARALLEL_READS)
        try:
            answers = [pool.submit(self._query, query) for query in queries]
            states = pool.submit(self._alarm_states, alarms)
            targets = _targets(before, run, canary, stable) if scraping else []
            scrapes = {name: pool.submit(self._counters, arm, name) for arm, name in targets}
            everything: list[Future[Any]] = [*answers, states, *scrapes.values()]
            wait(everything, DEADLINE_SECONDS)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        signals = [from_query(query, _result(answer)) for query, answer in zip(queries, answers, strict=True)]
        found = _result(states)
        signals += [from_alarm(name, found if isinstance(found, Unread) else found.get(name)) for name in alarms]
        return Look(now, canary, stable, {name: _result(scrape) for name, scrape in scrapes.items()}, signals)

    def _checks(self, run: AnalysisRun, canary: Arm) -> tuple[list[Query], list[str]]:
        """This region's queries and alarm names, filled in."""
        analysis = run.analysis
        if not (analysis.prometheus or analysis.alarms) or not canary.pods or awaiting_traffic(run):
            return [], []
        values = {
            "endpoint": canary.endpoint,
            "revision": run.canary,
            "namespace": canary.namespace,
            "region": self._region,
        }
        queries = [
            query.model_copy(update={"query": fill(query.query, values)})
            for query in analysis.prometheus
            if not query.regions or self._region in query.regions
        ]
        return queries, [fill(name, values) for name in analysis.alarms]

    # The allow-lists are checked again below, because they may have shrunk since the item was accepted.
    def _query(self, query: Query) -> list[float] | Unread:
        if not query.allowed(self._settings):
            return Unread("its url is not in allowed_prometheus_urls")
        return self._prometheus.query(query.url, query.query)

    def _alarm_states(self, names: list[str]) -> dict[str, str] | Unread:
        if refused := [name for name in names if not alarm_allowed(name, self._settings)]:
            return Unread(f"{refused[0]} is not under allowed_alarm_prefixes")
        return self._alarms.states(names) if names else {}

    def _counters(self, arm: Arm, pod: str) -> Counters | Unread:
        try:
            text = self._scrape(arm.namespace, pod, metrics_port(arm.framework, arm.port))
        except FailureError as error:
            if isinstance(error, ApiError) and error.status == 404:
                return Unread(f"/metrics answers 404; {_NO_METRICS}", absent=True)
            return Unread(error.failure.message[:300])
        try:
            counters = counters_in(text, arm.framework)
        except ValueError as error:
            return Unread(f"/metrics is malformed: {error}"[:300])
        return counters or Unread(f"/metrics has no known engine's metrics; {_NO_METRICS}", absent=True)


def _targets(before: Evidence, run: AnalysisRun, canary: Arm, stable: Arm | None) -> list[tuple[Arm, str]]:
    """The arms alternate, so that both are read over the same time and a deadline cuts both alike."""
    if not run.analysis.engine_metrics:
        return []
    ours = [(canary, pod.name) for pod in sample(canary, before.canary)]
    theirs = [(stable, pod.name) for pod in sample(stable, before.stable)] if stable else []
    return [target for pair in zip_longest(ours, theirs) for target in pair if target]


def _result(future: Future[T]) -> T | Unread:
    if future.cancelled() or not future.done():
        return Unread(f"no answer within {DEADLINE_SECONDS:g} s")
    return future.result()
