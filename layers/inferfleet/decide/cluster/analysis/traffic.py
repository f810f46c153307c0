"""Whether the canary is being exercised: served, idle, passed over, or stuck."""

import math
from typing import NamedTuple

from inferfleet.decide.cluster.analysis.meter import Reading
from inferfleet.model.state.analysis import AnalysisRun

# The canary is starved once a fair split would have passed it over so many times with less than this chance.
STARVED_BY_CHANCE = 1e-6
# A router takes a moment to apply a weight, in which a busy stable finishes any number of requests.
STARVED_LOOKS = 3


class Traffic(NamedTuple):
    last_request_at: float | None = None
    """When either arm last finished a request."""
    passed_over: float = 0.0
    """Stable's requests since the canary last had one."""
    surprise: float = 0.0
    """Minus the log of the chance that a fair split sends stable so many in a row."""
    looks: int = 0
    waiting_since: float | None = None
    """Since when the canary has had requests in flight and finished none."""

    @property
    def starved(self) -> bool:
        return self.looks >= STARVED_LOOKS and self.surprise > -math.log(STARVED_BY_CHANCE)

    def idle(self, now: float, patience: float) -> bool:
        quiet = self.last_request_at is None or now - self.last_request_at >= patience
        return quiet and self.waiting_since is None

    def stuck(self, now: float, patience: float) -> bool:
        return self.waiting_since is not None and now - self.waiting_since >= patience

    @property
    def owed(self) -> bool:
        """There is traffic, and the canary has yet to finish any of it."""
        return bool(self.passed_over) or self.waiting_since is not None


def follow(before: Traffic, run: AnalysisRun, canary: Reading, stable: Reading, now: float) -> Traffic:
    if canary.interval.requests:
        return Traffic(now)
    last = now if stable.interval.requests else before.last_request_at
    if canary.in_flight:
        return Traffic(last, waiting_since=now if before.waiting_since is None else before.waiting_since)
    if run.stable is None or run.weight <= 0:
        return Traffic(last)
    if run.stage is None or not canary.coverage or not stable.interval.requests:
        return before._replace(last_request_at=last, waiting_since=None)
    # Only some pods of a large arm are scraped, which changes the share that we should see.
    ours, theirs = run.weight * canary.coverage, max(100 - run.weight, 1) * stable.coverage
    surprise = stable.interval.requests * math.log1p(ours / theirs)
    return Traffic(last, before.passed_over + stable.interval.requests, before.surprise + surprise, before.looks + 1)
