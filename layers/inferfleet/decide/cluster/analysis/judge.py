"""One look at a run: from the evidence so far and what was just seen, to the next evidence and its verdict."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from inferfleet.decide.cluster.analysis import health, meter, report, series, signals, statistics, traffic
from inferfleet.decide.cluster.analysis.clock import Sight, tick
from inferfleet.decide.cluster.analysis.counters import Counters
from inferfleet.decide.cluster.analysis.evidence import Evidence
from inferfleet.decide.cluster.analysis.meter import Reading, Unread
from inferfleet.decide.cluster.analysis.pods import Arm
from inferfleet.decide.cluster.analysis.signals import Signal
from inferfleet.model.state.analysis import AnalysisRun, Verdict

# These times are counted in scrapes, so that one setting shortens them all.
LONGEST_UNCOVERED_GAP = 3
LEAST_PATIENCE = 12
# A pod that became ready this shortly before the run was started for it, so all of its requests belong to it.
NEW_POD = 6


class Look(NamedTuple):
    at: float
    canary: Arm
    stable: Arm | None
    scrapes: Mapping[str, Counters | Unread]
    """These are by pod name, for the pods that `meter.sample` chose."""
    signals: "Sequence[Signal]" = ()
    routers: tuple[Arm, Arm | None] | None = None
    """The router's pods, once for each arm, if their counts were scraped in place of the engines'."""

    @property
    def metered(self) -> tuple[Arm, Arm | None]:
        return self.routers or (self.canary, self.stable)


class Judgement(NamedTuple):
    outcome: Literal["passing", "failing", "no_data", "idle", "no_metrics"]
    message: str
    sight: Sight = "blind"


def judge(before: Evidence, run: AnalysisRun, look: Look, scrape_seconds: float) -> Evidence:
    analysis, now = run.analysis, look.at
    elapsed = 0.0 if before.looked_at is None else max(now - before.looked_at, 0.0)
    canary, stable = _read(before, run, look, scrape_seconds)
    assessment = health.check(before.health, look.canary, analysis, now, elapsed)
    tests = statistics.weigh(before.tests, canary.interval, stable.interval, analysis)
    limits = statistics.thresholds(analysis, run.regions)
    flow = traffic.follow(before.traffic, run, canary, stable, now)
    breaches = signals.breaches(before.breaches, look.signals, now)
    patience = max(run.hold_seconds, LEAST_PATIENCE * scrape_seconds)

    if test := statistics.convicting(tests, limits):
        judgement = Judgement("failing", report.conviction(test, tests, analysis, limits[test]))
    elif failure := assessment.failure or signals.confirmed(breaches, look.signals, now):
        judgement = Judgement("failing", failure)
    elif awaiting_traffic(run):
        judgement = Judgement("idle", "the canary is not being sent traffic yet")
    elif missing := assessment.lapse or _missing(run, look, canary, stable) or _unserved(run, flow, now, patience):
        judgement = Judgement("no_data", missing)
    elif not canary.meter.has_metrics or look.metered[0].hides_failures:
        judgement = _without_metrics(run, look)
    elif before.looked_at is None:
        judgement = Judgement("passing", "no regression found so far", "undecided")
    elif flow.idle(now, patience) or (run.weight <= 0 and not canary.interval.requests):
        why = "the endpoint is idle" if run.weight > 0 else "the canary's weight is 0"
        judgement = Judgement("idle", f"{why}, so the canary is judged by its health alone", "good")
    else:
        compared = stable.meter.has_metrics and look.stable and look.stable.ready
        basis = "against stable" if compared else "by absolute limits; there are no stable metrics to compare with"
        judgement = Judgement("passing", f"no regression found {basis}", "undecided" if flow.owed else "good")

    # Counters tell what happened in a gap between looks; queries, alarms and probes do not.
    covered = canary.unbroken and not look.signals
    seconds = elapsed if covered else min(elapsed, LONGEST_UNCOVERED_GAP * scrape_seconds)
    clock = tick(before.clock, run, "blind" if breaches else judgement.sight, seconds)
    verdict = Verdict(
        run=run.id,
        outcome=judgement.outcome,
        message=judgement.message,
        held=None if breaches else clock.held,
        evidence=report.figures(tests, limits, look.signals) | {"watched_seconds": round(clock.watched, 1)},
    )
    return Evidence(
        verdict=verdict,
        started_at=before.started_at,
        looked_at=now,
        canary=canary.meter,
        stable=stable.meter,
        health=assessment.health,
        tests=tests,
        traffic=flow,
        breaches=breaches,
        clock=clock,
        series=series.extend(before.series, now, run.weight, canary.interval, stable.interval),
    )


def awaiting_traffic(run: AnalysisRun) -> bool:
    """Whether the canary has no weight yet. A pause for lack of data would then keep the data from ever coming."""
    return run.stage is None and run.weight <= 0


def _read(before: Evidence, run: AnalysisRun, look: Look, scrape_seconds: float) -> tuple[Reading, Reading]:
    canary, stable = Reading(meter.Meter({})), Reading(meter.Meter({}))
    if not run.analysis.engine_metrics:
        return canary, stable
    warmup, (ours, theirs) = run.analysis.warmup_requests, look.metered
    started = before.started_at - (0 if run.checked else NEW_POD * scrape_seconds)
    canary = meter.read(before.canary, ours, look.scrapes, started, warmup)
    if theirs:
        new_since = math.inf if before.looked_at is None else before.looked_at
        stable = meter.read(before.stable, theirs, look.scrapes, new_since, warmup)
    if before.looked_at is None:
        # Stable has no interval until the second look, so a new pod's first requests are kept back until then.
        new = {pod.key for pod in ours.ready if pod.ready_since >= started}
        marks = {key: mark for key, mark in canary.meter.marks.items() if key not in new}
        canary = Reading(canary.meter._replace(marks=marks), unreadable=canary.unreadable)
    elif canary.unreadable and not canary.coverage and before.stable.marks:
        # The canary's next interval will span the outage. Stable's must too, or a fault of both would be the canary's.
        stable = Reading(before.stable, unreadable=stable.unreadable)
    return canary, stable


def _missing(run: AnalysisRun, look: Look, canary: Reading, stable: Reading) -> str | None:
    if not look.canary.ready:
        return "no canary pod is ready"
    if not look.metered[0].ready:
        return "no router pod is ready"
    if canary.unreadable:
        return f"cannot read the metrics of canary {canary.unreadable}"
    if stable.unreadable and canary.meter.has_metrics and run.weight < 100:
        return f"cannot read the metrics of stable {stable.unreadable}"
    return next((f"{signal.name} {signal.missing}" for signal in look.signals if signal.missing), None)


def _unserved(run: AnalysisRun, flow: traffic.Traffic, now: float, patience: float) -> str | None:
    if flow.starved:
        return (
            f"stable finished {flow.passed_over:.0f} requests and the canary none, at a weight of {run.weight:g}%: "
            "traffic does not reach it, it refuses every request with a 4xx, or a few conversations are all on stable"
        )
    if flow.stuck(now, patience):
        return f"the canary has requests in flight and has finished none for {patience:g} s"
    return None


def _without_metrics(run: AnalysisRun, look: Look) -> Judgement:
    why = "the engine has no metrics that inferfleet knows" if run.analysis.engine_metrics else "engine_metrics is off"
    why = "the engine counts a request as a success before it has run" if look.metered[0].hides_failures else why
    if look.signals:
        return Judgement("passing", f"the queries and alarms are within bounds; {why}", "good")
    return Judgement("no_metrics", f"{why}, so the canary is judged by its health alone", "good")
