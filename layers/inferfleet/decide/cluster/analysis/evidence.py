"""All that the analysis remembers of a trial between two looks. Its size is bounded, however long the trial."""

from pydantic import BaseModel

from inferfleet.decide.cluster.analysis.clock import Clock
from inferfleet.decide.cluster.analysis.health import Health
from inferfleet.decide.cluster.analysis.meter import Meter
from inferfleet.decide.cluster.analysis.series import Point
from inferfleet.decide.cluster.analysis.statistics import Tests
from inferfleet.decide.cluster.analysis.traffic import Traffic
from inferfleet.model.state.analysis import AnalysisRun, Verdict


class Evidence(BaseModel, frozen=True):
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


def resume(previous: Evidence | None, trial: AnalysisRun, now: float) -> Evidence:
    if previous and previous.verdict.trial == trial.id:
        return previous
    return Evidence(verdict=Verdict(trial=trial.id, outcome="no_data", message="not looked at yet"), started_at=now)
