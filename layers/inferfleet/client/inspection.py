"""What the state table knows of an endpoint beyond its status. Nothing here holds an env value."""

import functools
from typing import Literal

from pydantic import BaseModel

from inferfleet.adapters.store.control_state import StaleError
from inferfleet.client.endpoints import Client
from inferfleet.client.errors import NotFoundError
from inferfleet.decide.cluster.analysis import Evidence
from inferfleet.decide.cluster.analysis.series import Tally
from inferfleet.decide.control.goals import participants, steps
from inferfleet.decide.control.waves import all_waves
from inferfleet.decide.render.spec_diff import Difference, spec_differences
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.drift import Drift
from inferfleet.model.state.endpoint import Endpoint, Entry, Rollout

Progress = Literal["done", "present", "ahead"]


class Wave(BaseModel, frozen=True):
    regions: list[str]
    progress: Progress
    """The wave in which a rollout failed or was superseded stays `present`."""


class WaveStep(BaseModel, frozen=True):
    weight: float
    approve: bool = False
    bake: bool = False
    progress: Progress


class Measures(BaseModel, frozen=True):
    """Means; None where there was no request to take one of."""

    requests: float
    error_rate: float | None
    latency_ms: float | None
    first_token_ms: float | None


class Sample(BaseModel, frozen=True):
    """The requests since the sample before."""

    at: float
    weight: float
    canary: Measures
    stable: Measures


class Comparison(BaseModel, frozen=True):
    """Canary against stable in one region, over the whole run."""

    region: str
    verdict: Verdict
    canary: Measures
    stable: Measures
    series: list[Sample]


class HistoryEntry(Entry):
    compared_with: str | None = None
    """The last revision before it that completed, which is what it was to replace; else the one just before."""
    differences: list[Difference] | None = None
    """None if there is nothing to compare with, or a spec is not known, as that of an adopted revision."""


class PastEvent(BaseModel, frozen=True):
    at: float
    type: EventType
    detail: Json


class Inspection(BaseModel, frozen=True):
    waves: list[Wave]
    """Of the present or last rollout, as are the steps and the comparisons."""
    steps: list[WaveStep]
    """Of the present wave."""
    comparisons: list[Comparison]
    history: list[HistoryEntry]
    """Newest first, as are the events."""
    events: list[PastEvent]
    drift: dict[str, Drift]
    """By region."""


class Inspector:
    """Keep one to poll with: it reads a revision once, and events only when the endpoint's record has changed."""

    def __init__(self, client: Client, events: int = 50) -> None:
        self._client, self._most_events = client, events
        self._spec = functools.lru_cache(256)(self._read_spec)
        self._events = functools.lru_cache(32)(self._read_events)

    def inspect(self, name: str) -> Inspection:
        state = self._client.state
        record = state.endpoint(name)
        if not record.version:
            raise NotFoundError(f"there is no record of an endpoint {name}")
        rollout, reports = record.rollout, state.reports(name, record.sites)
        return Inspection(
            waves=_waves(record, rollout) if rollout else [],
            steps=_steps(record, rollout) if rollout else [],
            comparisons=self._comparisons(record, rollout) if rollout else [],
            history=[self._entry(name, entry, record.history[:at]) for at, entry in enumerate(record.history)][::-1],
            events=self._events(name, record.version),
            drift={region: one.observation.drift for region, one in reports.items() if one.observation},
        )

    def _comparisons(self, record: Endpoint, rollout: Rollout) -> list[Comparison]:
        found = {
            region: evidence
            for region in dict.fromkeys([*rollout.done, *rollout.wave, *rollout.warm])
            for evidence in self._client.state.cluster(region)
            .read(Partition.ANALYSIS, Evidence, [record.name])
            .values()
        }
        # Until its first look, a region still has the rollout before's evidence.
        return [_comparison(region, one) for region, one in found.items() if one.verdict.run == rollout.id]

    def _entry(self, name: str, entry: Entry, earlier: list[Entry]) -> HistoryEntry:
        shown = HistoryEntry(**entry.model_dump())
        if earlier:
            shown.compared_with = ([one for one in earlier if one.outcome == "completed"] or earlier)[-1].revision
            try:
                before, after = self._spec(name, shown.compared_with), self._spec(name, entry.revision)
            except StaleError:
                return shown
            shown.differences = spec_differences(before, after) if before and after else None
        return shown

    def _read_spec(self, name: str, revision: str) -> Json | None:
        found = self._client.state.revision(name, revision)
        return found.spec and found.spec | {"namespace": found.namespace}

    def _read_events(self, name: str, _version: int) -> list[PastEvent]:
        found = self._client.state.last_events(name, self._most_events)
        return [PastEvent(at=at, type=event.type, detail=event.detail) for at, event in found]


def _waves(record: Endpoint, rollout: Rollout) -> list[Wave]:
    named = record.intent.policy.waves if record.intent else []
    reached = (*rollout.done, *rollout.wave)
    left = [region for region in participants(record, rollout) if region not in reached]
    return [
        *(Wave(regions=wave, progress="done") for wave in all_waves(named, rollout.done, 0)),
        *([Wave(regions=rollout.wave, progress="present")] if rollout.wave else []),
        *(Wave(regions=wave, progress="ahead") for wave in all_waves(named, left, rollout.waves_begun)),
    ]


def _steps(record: Endpoint, rollout: Rollout) -> list[WaveStep]:
    if not rollout.wave or record.intent is None:
        return []
    planned = [(step.weight, step.approve, False) for step in steps(record, rollout)]
    planned += [] if rollout.held else [(100, False, not rollout.direct)]
    stage = min(rollout.stage, len(planned) - 1)
    return [
        WaveStep(
            weight=weight,
            approve=approve,
            bake=bake,
            progress="done" if index < stage else "present" if index == stage else "ahead",
        )
        for index, (weight, approve, bake) in enumerate(planned)
    ]


def _measures(*tallies: Tally) -> Measures:
    def mean(total: float, count: float) -> float | None:
        return total / count if count else None

    whole = functools.reduce(Tally.plus, tallies, Tally())
    return Measures(
        requests=whole.requests,
        error_rate=mean(whole.errors, whole.requests),
        latency_ms=mean(1000 * whole.latency_seconds, whole.latency_requests),
        first_token_ms=mean(1000 * whole.first_token_seconds, whole.first_token_requests),
    )


def _comparison(region: str, evidence: Evidence) -> Comparison:
    points = evidence.series
    return Comparison(
        region=region,
        verdict=evidence.verdict,
        canary=_measures(*(point.canary for point in points)),
        stable=_measures(*(point.stable for point in points)),
        series=[
            Sample(at=point.at, weight=point.weight, canary=_measures(point.canary), stable=_measures(point.stable))
            for point in points
        ],
    )
