"""The client's view of the state table, whose records a newer release may have written."""

from collections.abc import Iterator
from typing import Any, cast

from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.records import NewerRecordError, Records
from inferfleet.client.errors import InferfleetError


class _Reader:
    """Passes every read on to a store, and turns a record that is too new into advice for the user."""

    def __init__(self, store: ControlState | ClusterState) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        def read(*arguments: Any, **options: Any) -> Any:
            try:
                found = getattr(self._store, name)(*arguments, **options)
                # An iterator unpacks its records only as it is consumed.
                found = iter(list(found)) if isinstance(found, Iterator) else found
            except NewerRecordError as error:
                raise InferfleetError(f"the installation is newer, so upgrade the inferfleet CLI: {error}") from None
            return _Reader(found) if isinstance(found, ClusterState) else found

        return read


def state_reader(records: Records) -> ControlState:
    return cast(ControlState, _Reader(ControlState(records)))
