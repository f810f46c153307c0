"""What the router's pods say of themselves, and what follows from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from inferfleet.decide.cluster.analysis.counters import Counters, Timed
from inferfleet.model.api.router import Router
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure

# A router pod is one thread, so it is kept at this share of a core.
TARGET_CPU = 0.5


class RevisionCounts(BaseModel):
    """`router/counts.py` says what is counted."""

    succeeded: int = 0
    failed: int = 0
    refused: int = 0
    dropped: int = 0
    in_flight: int = 0
    latency_seconds: float = 0
    latency_count: int = 0
    first_token_seconds: float = 0
    first_token_count: int = 0
    per_token_seconds: float = 0
    per_token_count: int = 0

    @property
    def counters(self) -> Counters:
        return Counters(
            succeeded=self.succeeded,
            failed=(self.failed,),
            in_flight=self.in_flight,
            latency=Timed(self.latency_seconds, self.latency_count),
            first_token=Timed(self.first_token_seconds, self.first_token_count),
            per_token=Timed(self.per_token_seconds, self.per_token_count),
            refused=self.refused,
            unfinished=self.dropped,
        )


class EndpointStatus(BaseModel):
    generation: int = 0
    """That of the route which the pod has."""
    in_flight: int = 0
    queued: int = 0
    """Requests that wait for a place at a pod."""
    held: int = 0
    """Requests that wait for any pod to be ready."""
    wakes: int = 0
    """How often the pod has asked the autoscaler to look."""
    idle_seconds: float | None = None
    """Since its last request; None if this pod has had none."""
    counts: dict[str, RevisionCounts] = {}


class PodStatus(BaseModel):
    uptime_seconds: float = 0
    cpu: float = 0
    """The share of a core over the last half minute."""
    peak_cpu: float = 0
    """Its highest over the last five."""
    siblings: int = 0
    """The other router pods that it hears."""
    broken_watches: list[str] = []
    wake_failure: str | None = None
    endpoints: dict[str, EndpointStatus] = {}

    def of(self, endpoint: str) -> EndpointStatus:
        return self.endpoints.get(endpoint) or _UNKNOWN


_UNKNOWN = EndpointStatus()


@dataclass(frozen=True)
class RouterReport:
    problem: str | None = None
    """Why no request can reach the router."""
    pods: Sequence[Json] = ()
    """The pods that may get requests, as the Kubernetes API gives them."""
    statuses: Mapping[str, PodStatus] = field(default_factory=dict)
    silent: Mapping[str, str] = field(default_factory=dict)
    """By name: why a ready pod could not be asked."""

    @property
    def is_whole(self) -> bool:
        return bool(self.statuses) and not self.silent

    def lag(self, endpoint: str, generation: int) -> Failure | None:
        """Why not every router pod is known to have this generation of the endpoint's route."""
        behind = [name for name, status in self.statuses.items() if status.of(endpoint).generation < generation]
        causes = (
            self.problem,
            *(f"cannot ask router pod {name}: {why}" for name, why in self.silent.items()),
            "not every router pod has the new weights" if behind else None,
        )
        return next((failure(Code.ROUTER_PENDING, cause) for cause in causes if cause), None)

    def replicas(self, settings: Router, present: int) -> int:
        """It grows with the present load, and shrinks only to what the last five minutes' peaks would have needed."""
        needed, at_peak = (
            math.ceil(sum(getattr(status, name) for status in self.statuses.values()) / TARGET_CPU)
            for name in ("cpu", "peak_cpu")
        )
        count = max(needed, min(at_peak, present) if self.is_whole else present)
        return min(max(count, settings.min_replicas), settings.max_replicas)
