"""One cluster's side of the state table: it reads its assignments, and writes only under its own region."""

from collections.abc import Iterable
from typing import TypeVar

from pydantic import BaseModel

from inferfleet.adapters.store.records import Records, unpack, unpack_any
from inferfleet.model.resources import HEARTBEAT, Partition
from inferfleet.model.state.observation import Heartbeat

M = TypeVar("M", bound=BaseModel)


class ClusterState:
    def __init__(self, records: Records, region: str) -> None:
        self._records, self._region = records, region

    def read(self, kind: Partition, model: type[M], names: Iterable[str] | None) -> dict[str, M]:
        """By endpoint name; with no names, all of them."""
        partition = kind.of(self._region)
        if names is None:
            return {name: unpack(model, row) for name, row in self._records.rows(partition)}
        rows = self._records.get_many((partition, name) for name in names)
        return {name: unpack(model, row) for (_, name), row in rows.items()}

    def write(self, kind: Partition, name: str, record: BaseModel | None, lifetime: float | None = None) -> None:
        if record is None:
            self._records.delete(kind.of(self._region), name)
        else:
            self._records.put(kind.of(self._region), name, record, lifetime)

    def heartbeat(self) -> Heartbeat:
        return unpack_any(Heartbeat, self._records.get(Partition.CLUSTER.of(self._region), HEARTBEAT)) or Heartbeat()

    def beat(self, heartbeat: Heartbeat) -> None:
        self.write(Partition.CLUSTER, HEARTBEAT, heartbeat)
