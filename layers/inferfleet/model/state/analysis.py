"""What a rollout asks a cluster to judge, and the cluster's answer."""

from typing import Literal

from inferfleet.model.api.analysis import Analysis
from inferfleet.model.state.base import Stored


class AnalysisRun(Stored):
    id: str
    """Evidence adds up for as long as this stays the same."""
    canary: str
    stable: str | None
    """The revision to compare with, or None where only the canary serves."""
    weight: float
    """The percentage of traffic that the canary has now."""
    stage: int | None
    """The step being held, or None while replicas or weight are still on their way to it."""
    hold_seconds: float
    regions: int
    """How many regions share the rollout's error budget."""
    analysis: Analysis
    checked: bool = False
    """The canary's pods have answered checks, and those requests are no part of the run."""


class Verdict(Stored):
    run: str
    outcome: Literal["passing", "failing", "no_data", "idle", "no_metrics"]
    message: str
    held: int | None = None
    """The stage that has been watched for its whole hold. Time without data does not count."""
    evidence: dict[str, float] = {}
