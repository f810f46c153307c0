"""One cluster's part of the state table: it reads its assignments, and writes only under its own id."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from pydantic import BaseModel

from inferfleet.adapters.store.records import NewerRecordError, Records, unpack
from inferfleet.model.base import Json
from inferfleet.model.resources import HEARTBEAT, Partition
from inferfleet.model.state.observation import Heartbeat
from inferfleet.model.state.router import KEY, ApiKey, EndpointListing

M = TypeVar("M", bound=BaseModel)


class ClusterState:
    def __init__(
        self, records: Records, cluster_id: str, fetched: Mapping[tuple[str, str], Json] | None = None
    ) -> None:
        self._records, self._cluster_id, self._fetched = records, cluster_id, fetched

    def fetch(self, kinds: Iterable[Partition], names: Collection[str]) -> "ClusterState":
        """Reads these rows in one round trip to the home region, and gives a state that has only them."""
        rows = self._records.get_many((kind.of(self._cluster_id), name) for kind in kinds for name in names)
        return ClusterState(self._records, self._cluster_id, rows)

    def _rows(self, partition: str, names: Iterable[str] | None) -> Iterable[tuple[str, Json]]:
        if self._fetched is not None:
            return ((name, row) for (of, name), row in self._fetched.items() if of == partition)
        if names is None:
            return self._records.rows(partition)
        return ((name, row) for (_, name), row in self._records.get_many((partition, name) for name in names).items())

    def read(self, kind: Partition, model: type[M], names: Iterable[str] | None) -> dict[str, M]:
        """The records by name, or all of them if `names` is None. Raises NewerRecordError."""
        return {name: unpack(model, row) for name, row in self._rows(kind.of(self._cluster_id), names)}

    def read_each(
        self, kind: Partition, model: type[M], names: Iterable[str] | None
    ) -> tuple[dict[str, M], dict[str, NewerRecordError]]:
        """As `read`, but records that only a newer release can read are returned apart, with the reason."""
        records, refused = {}, {}
        for name, row in self._rows(kind.of(self._cluster_id), names):
            try:
                records[name] = unpack(model, row)
            except NewerRecordError as error:
                refused[name] = error
        return records, refused

    def recall(self, kind: Partition, model: type[M], names: Iterable[str] | None) -> dict[str, M]:
        """Reads what the cluster wrote itself. It can make such a record again, so it skips a newer release's."""
        return self.read_each(kind, model, names)[0]

    def shared(self, names: Iterable[str] | None) -> dict[str, ApiKey | EndpointListing]:
        """The keys and the listings, which all clusters read. One that a newer release wrote is left out."""
        partition, found = Partition.ROUTER.of(), dict[str, ApiKey | EndpointListing]()
        for name, row in self._rows(partition, names):
            with contextlib.suppress(NewerRecordError):
                found[name] = unpack(ApiKey, row) if name.startswith(KEY) else unpack(EndpointListing, row)
        return found

    def write(self, kind: Partition, name: str, record: BaseModel | None, lifetime: float | None = None) -> None:
        if record is None:
            self._records.delete(kind.of(self._cluster_id), name)
        else:
            self._records.put(kind.of(self._cluster_id), name, record, lifetime)

    def heartbeat(self) -> Heartbeat:
        return self.recall(Partition.CLUSTER, Heartbeat, [HEARTBEAT]).get(HEARTBEAT) or Heartbeat()

    def beat(self, heartbeat: Heartbeat) -> None:
        self.write(Partition.CLUSTER, HEARTBEAT, heartbeat)
