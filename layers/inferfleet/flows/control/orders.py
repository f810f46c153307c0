"""Lists, cordons, drains and evacuates clusters."""

import contextlib
from collections.abc import Callable, Collection, Iterator

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.log import log_error
from inferfleet.adapters.store.records import NewerRecordError, unpack
from inferfleet.decide.control.moves import move_of
from inferfleet.decide.control.placement.candidates import summary
from inferfleet.decide.control.plan import plan
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.flows.control.converge import Control
from inferfleet.model.api.moves import Move
from inferfleet.model.base import Json
from inferfleet.model.state import keys
from inferfleet.model.state.base import Stored
from inferfleet.model.state.cluster import CORDONED, DRAINING, EVACUATING, ClusterSummary, InventoryRecord
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.keys import Key
from inferfleet.model.state.reservations import GpuReservations, Reservations

_STATES = {"cordon": CORDONED, "drain": DRAINING, "evacuate": EVACUATING}


def _summaries(control: Control, clusters: list[str]) -> list[ClusterSummary]:
    needed = [keys.ORDERS, *(key for cluster in clusters for key in (keys.inventory(cluster), keys.gpus(cluster)))]
    conditions, _, rows = control.state.surroundings(control.settings, [], needed)
    snapshot = Snapshot(control.settings, control.clock(), Endpoint(name=""), None, conditions, rows=rows)
    return control.decide(lambda loaded: [summary(loaded, cluster) for cluster in clusters], snapshot)


def list_clusters(control: Control) -> Json:
    return {"clusters": [one.model_dump(mode="json") for one in _summaries(control, list(control.settings.clusters))]}


def _with_order(control: Control, cluster: str, order: str) -> Reservations:
    if cluster not in control.settings.clusters:
        raise ValueError(f"there is no cluster {cluster!r}")
    orders = control.state.get(keys.ORDERS) or Reservations()
    holders = {other: held for other, held in orders.holders.items() if other != cluster}
    return orders.but(holders=holders | ({} if order == "uncordon" else {cluster: _STATES[order]}))


def _records(control: Control) -> Iterator[Endpoint]:
    """One that a newer release wrote is left out, and says so in its status."""
    for row in control.state.endpoint_rows().values():
        with contextlib.suppress(NewerRecordError):
            yield unpack(Endpoint, row)


def _moves(control: Control, names: Collection[str], move: Callable[[Snapshot], Move]) -> Json:
    """One endpoint's trouble keeps no other from being evacuated."""
    moves = []
    for name, reading in control.read(names).items():
        try:
            if isinstance(reading, Exception):
                raise reading
            moves.append(move(reading.snapshot))
        except (BotoCoreError, ClientError):
            raise
        except Exception as error:
            log_error("could not plan a move", error, endpoint=name)
            moves.append(Move(endpoint=name, stage="stays", note=f"it could not be planned ({type(error).__name__})"))
    return {"moves": [one.model_dump() for one in sorted(moves, key=lambda one: one.endpoint)]}


def order_cluster(control: Control, cluster: str, order: str) -> Json:
    """The endpoints are decided at once. For any that this does not get to, the next resync does it."""
    control.state.commit({keys.ORDERS: _with_order(control, cluster, order)}, control.clock())
    concerned = (
        record.name
        for record in _records(control)
        if cluster in record.allocations.clusters or record.allocations.evacuated or record.allocations.stuck
    )
    control.converge_all(dict.fromkeys(concerned))
    return _summaries(control, [cluster])[0].model_dump(mode="json")


def plan_order(control: Control, cluster: str, order: str) -> Json:
    """What the order would do to each endpoint in the cluster. Each finds the room that those before it have left."""
    assumed: dict[Key[Stored], Stored | None] = {keys.ORDERS: _with_order(control, cluster, order)}

    def planned(snapshot: Snapshot) -> Move:
        snapshot, effects = control.decide(lambda one: (one, plan(one)), snapshot.with_rows(assumed))
        # The clusters' rows are the same for every endpoint, so they are read once.
        rows = {**snapshot.rows, **effects.writes}.items()
        assumed.update((key, row) for key, row in rows if key.model in (GpuReservations, InventoryRecord, Reservations))
        return move_of(snapshot, effects.record, cluster)

    return _moves(control, [one.name for one in _records(control) if cluster in one.allocations.clusters], planned)


def follow_moves(control: Control, cluster: str, names: Collection[str]) -> Json:
    return _moves(control, names, lambda snapshot: move_of(snapshot, snapshot.record, cluster))
