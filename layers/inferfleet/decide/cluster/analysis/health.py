"""Restarts and lost readiness of canary pods that had been ready."""

from typing import NamedTuple

from inferfleet.decide.cluster.analysis.pods import Arm, Pod
from inferfleet.model.api.analysis import Analysis

RESTART_WINDOW_SECONDS = 3600
PODS_PER_EXTRA_RESTART = 20
# A ready second cancels this much unready time, so flapping adds up and a week of rare blips does not.
FORGIVENESS = 0.1


class Record(NamedTuple):
    restarts: int
    reloading: bool = False
    """The pod has restarted and is not yet ready again. Loading a model may take far longer than a probe may fail."""
    probe_failing: bool = False
    unready_seconds: float = 0.0


class Health(NamedTuple):
    pods: dict[str, Record]
    restarted_at: tuple[float, ...] = ()


class Assessment(NamedTuple):
    health: Health
    failure: str | None
    lapse: str | None
    """A problem that is within the limits so far."""


def check(before: Health, canary: Arm, analysis: Analysis, now: float, elapsed: float) -> Assessment:
    records = {}
    restarted_at = [at for at in before.restarted_at if now - at < RESTART_WINDOW_SECONDS]
    allowed = analysis.max_restarts
    if allowed is None:
        allowed = 1 + len(canary.staying) // PODS_PER_EXTRA_RESTART
    failure = lapse = None
    for pod in canary.staying:
        if (old := before.pods.get(pod.key)) is None:
            if pod.ready:
                records[pod.key] = Record(pod.restarts)
            continue
        record = records[pod.key] = _follow(old, pod, elapsed)
        if pod.restarts > old.restarts:
            restarted_at += [now] * (pod.restarts - old.restarts)
            if len(restarted_at) > allowed:
                failure = (
                    f"canary pod {pod.name} restarted after it had been ready "
                    f"(restarts within an hour: {len(restarted_at)}, allowed: {allowed})"
                )
        if record.reloading:
            lapse = f"canary pod {pod.name} restarted and is not ready again"
        elif record.probe_failing:
            lapse = f"canary pod {pod.name} lost readiness"
            if record.unready_seconds >= analysis.max_unready_seconds:
                failure = f"{lapse} for {record.unready_seconds:.0f} s (allowed: {analysis.max_unready_seconds:g} s)"
    return Assessment(Health(records, tuple(restarted_at)), failure, lapse)


def _follow(old: Record, pod: Pod, elapsed: float) -> Record:
    if pod.ready:
        return Record(pod.restarts, unready_seconds=max(0.0, old.unready_seconds - FORGIVENESS * elapsed))
    if old.reloading or pod.restarts > old.restarts:
        return Record(pod.restarts, reloading=True)
    failing_for = elapsed if old.probe_failing and pod.probe_failing else 0.0
    return Record(pod.restarts, probe_failing=pod.probe_failing, unready_seconds=old.unready_seconds + failing_for)
