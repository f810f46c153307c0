"""What the state table knows of an endpoint beyond its status. Nothing here holds an env value."""

import functools
from typing import Literal

from pydantic import BaseModel

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import NotFoundError
from inferfleet.decide.cluster.analysis import Evidence
from inferfleet.decide.cluster.analysis.series import Tally
from inferfleet.decide.control.rollout.steps import upcoming
from inferfleet.decide.control.rollout.waves import all_waves
from inferfleet.decide.render.spec_diff import Difference, spec_differences
from inferfleet.model.api.events import EventType
from inferfleet.model.base import Json
from inferfleet.model.resources import Partition
from inferfleet.model.state import keys
from inferfleet.model.state.analysis import Verdict
from inferfleet.model.state.base import Stored
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.drift import Drift
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.observation import Observation
from inferfleet.model.state.rollout import ClusterPhase, Entry, Rollout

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
    per_token_ms: float | None
    refused_rate: float | None
    dropped_rate: float | None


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
    """The last revision before it that served, which is what it was to replace; else the one just before."""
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
    """Of the present wave. A rollout that has ended has only those that it took."""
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
        rollout, history = record.releases.rollout, record.releases.history
        observed: dict[Key[Stored], ClusterDeployment] = {
            keys.observation(id, name): one for id, one in record.deployments.items()
        }
        return Inspection(
            waves=_waves(record, rollout) if rollout else [],
            steps=_steps(record, rollout) if rollout else [],
            comparisons=self._comparisons(record, rollout) if rollout else [],
            history=[self._entry(name, entry, history[:at]) for at, entry in enumerate(history)][::-1],
            events=self._events(name, record.version),
            drift={
                observed[key].region: one.drift
                for key, one in state.load(observed).items()
                if isinstance(one, Observation)
            },
        )

    def _comparisons(self, record: Endpoint, rollout: Rollout) -> list[Comparison]:
        return [
            _comparison(progress.region, evidence)
            for cluster, progress in rollout.clusters.items()
            if progress.runs_revision
            for evidence in self._client.state.cluster(cluster)
            .read(Partition.ANALYSIS, Evidence, [record.name])
            .values()
            # Until its first look, a cluster still has the evidence of the rollout before.
            if evidence.verdict.run == rollout.id
        ]

    def _entry(self, name: str, entry: Entry, earlier: list[Entry]) -> HistoryEntry:
        if not earlier:
            return HistoryEntry(**entry.model_dump())
        replaced = ([one for one in earlier if one.outcome in ("completed", "rolled_back")] or earlier)[-1].revision
        before, after = self._spec(name, replaced), self._spec(name, entry.revision)
        differences = spec_differences(before, after) if before and after else None
        return HistoryEntry(**entry.model_dump(), compared_with=replaced, differences=differences)

    def _read_spec(self, name: str, revision: str) -> Json | None:
        found = self._client.state.get(keys.revision(name, revision))
        return found.spec | {"namespace": found.namespace} if found and found.spec else None

    def _read_events(self, name: str, _version: int) -> list[PastEvent]:
        found = self._client.state.last_events(name, self._most_events)
        return [PastEvent(at=at, type=event.type, detail=event.detail) for at, event in found]


def _waves(record: Endpoint, rollout: Rollout) -> list[Wave]:
    named, clusters = record.accepted.intent.policy.waves if record.accepted.intent else [], rollout.clusters.values()
    begun = ([one for one in clusters if one.wave == number] for number in range(1, rollout.waves_begun + 1))
    left = [one.region for one in clusters if one.phase is ClusterPhase.WAITING]
    # The item's waves may have changed since a rollout ended.
    ahead = all_waves(named, left, rollout.waves_begun) if record.releases.active else [left] * bool(left)
    return [
        *(
            Wave(regions=[one.region for one in wave], progress="present" if wave[0].in_wave else "done")
            for wave in begun
            if wave
        ),
        *(Wave(regions=wave, progress="ahead") for wave in ahead),
    ]


def _steps(record: Endpoint, rollout: Rollout) -> list[WaveStep]:
    present, intent = rollout.step, record.accepted.intent
    if present is None or intent is None:
        return []
    steps = [
        WaveStep(
            weight=step.weight,
            approve=step.approval is not None,
            bake=step.bake and not rollout.skip_steps,
            progress="present" if step is present else "done",
        )
        for step in rollout.steps_of_wave
    ]
    if not record.releases.active:
        return steps
    steps += [
        WaveStep(weight=one.weight, approve=one.approve, progress="ahead") for one in upcoming(rollout, intent.policy)
    ]
    return steps if rollout.held or present.bake else [*steps, WaveStep(weight=100, bake=True, progress="ahead")]


def _measures(*tallies: Tally) -> Measures:
    def mean(total: float, count: float) -> float | None:
        return total / count if count else None

    whole = functools.reduce(Tally.plus, tallies, Tally())
    ended = whole.requests + whole.refused + whole.dropped
    return Measures(
        requests=whole.requests,
        error_rate=mean(whole.errors, whole.requests),
        latency_ms=mean(1000 * whole.latency_seconds, whole.latency_requests),
        first_token_ms=mean(1000 * whole.first_token_seconds, whole.first_token_requests),
        per_token_ms=mean(1000 * whole.token_seconds, whole.tokens),
        refused_rate=mean(whole.refused, ended),
        dropped_rate=mean(whole.dropped, ended),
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
