"""All that a decision about one endpoint can know. A handler reads it beforehand, and nothing in it changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar, cast

from inferfleet.decide.control.observed import ClusterCondition, ClusterReport, ObservedState, observed_state
from inferfleet.decide.control.signals import Signal
from inferfleet.model.api.settings import Settings
from inferfleet.model.failure import Failure
from inferfleet.model.state import keys
from inferfleet.model.state.base import Stored
from inferfleet.model.state.deployment import ClusterDeployment
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.revision import Revision

S = TypeVar("S", bound=Stored)
RawItem = Mapping[str, Any]
Rows = Mapping[Key[Stored], Stored | None]
_UNSEEN = ObservedState()


class NotLoadedError(Exception):
    """The decision needs rows that the snapshot lacks. The handler reads them and decides again from the start.

    Most decisions need no revision, inventory or reservation, so reading those beforehand would be a waste.
    """

    def __init__(self, missing: list[Key[Stored]]) -> None:
        self.missing = missing


class StaleError(Exception):
    """Someone else changed what a decision was based on."""


@dataclass(frozen=True)
class Snapshot:
    settings: Settings
    now: float
    record: Endpoint
    """An endpoint that has no record gets an empty one, of version 0."""
    item: RawItem | None
    clusters: Mapping[str, ClusterCondition]
    reports: Mapping[str, ClusterReport] = field(default_factory=dict)
    rows: Rows = field(default_factory=dict)
    signal: Signal = None
    item_failure: Failure | None = None
    """An earlier attempt crashed, so this one reads only the item's desired state and command."""
    previewing: bool = False
    """Nothing will be stored, so nothing is waited for."""

    @property
    def timestamp(self) -> str:
        return datetime.fromtimestamp(self.now, UTC).isoformat(timespec="milliseconds")

    def with_rows(self, rows: Rows) -> "Snapshot":
        return replace(self, rows={**self.rows, **rows}) if rows else self

    def require(self, wanted: Iterable[Key[Stored]]) -> None:
        if missing := [key for key in wanted if key not in self.rows]:
            raise NotLoadedError(missing)

    def get(self, key: Key[S]) -> S | None:
        self.require([key])
        return cast("S | None", self.rows[key])

    def get_or_empty(self, key: Key[S]) -> S:
        return self.get(key) or key.model()

    def existing(self, key: Key[S]) -> S:
        """A row that the record names. It can only be missing if a later decision has removed it."""
        if (found := self.get(key)) is None:
            raise StaleError(f"{key.partition}/{key.name} is gone")
        return found

    def order(self, cluster: str) -> str | None:
        """What an operator has ordered for the cluster."""
        orders = self.get(keys.ORDERS)
        return orders.holders.get(cluster) if orders else None

    def revision(self, revision: str) -> Revision:
        return self.existing(keys.revision(self.record.name, revision))

    def observed(self, cluster: str, deployment: ClusterDeployment | None) -> ObservedState:
        """What the cluster's report says about this deployment, which may be newer than the stored one."""
        stored = self.record.deployments.get(cluster)
        if deployment is None or cluster not in self.clusters:
            return _UNSEEN
        if stored and stored.assignment is deployment.assignment:
            return self._observed_as_stored[cluster]
        return observed_state(deployment, self.reports.get(cluster), self.clusters[cluster], self.now)

    @cached_property
    def _observed_as_stored(self) -> dict[str, ObservedState]:
        return {
            cluster: observed_state(deployment, self.reports.get(cluster), self.clusters[cluster], self.now)
            for cluster, deployment in self.record.deployments.items()
            if cluster in self.clusters
        }
