"""All that the analysis remembers of a run between two looks. Its size is bounded, however long the run."""

from inferfleet.decide.cluster.analysis.clock import Clock
from inferfleet.decide.cluster.analysis.health import Health
from inferfleet.decide.cluster.analysis.meter import Meter
from inferfleet.decide.cluster.analysis.series import Point
from inferfleet.decide.cluster.analysis.statistics import Tests
from inferfleet.decide.cluster.analysis.traffic import Traffic
from inferfleet.model.state.analysis import AnalysisRun, Verdict
from inferfleet.model.state.base import Stored


class Evidence(Stored):
    verdict: Verdict
    started_at: float
    looked_at: float | None = None
    canary: Meter = Meter({})
    stable: Meter = Meter({})
    health: Health = Health({})
    tests: Tests = Tests()
    traffic: Traffic = Traffic()
    breaches: dict[str, float] = {}
    clock: Clock = Clock()
    series: tuple[Point, ...] = ()


def resume(previous: Evidence | None, run: AnalysisRun, now: float) -> Evidence:
    if previous and previous.verdict.run == run.id:
        return previous
    return Evidence(verdict=Verdict(run=run.id, outcome="no_data", message="not looked at yet"), started_at=now)
