"""Lists, cordons, drains and evacuates clusters."""

from collections.abc import Collection, Iterator

from inferfleet.adapters.store.records import unpack_any
from inferfleet.decide.control.moves import move_of
from inferfleet.decide.control.placement.candidates import summary
from inferfleet.decide.control.plan import plan
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.flows.control.converge import Control, Reading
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
    orders = control.state.get(keys.ORDERS) or Reservations()
    holders = {other: held for other, held in orders.holders.items() if other != cluster}
    return orders.but(holders=holders | ({} if order == "uncordon" else {cluster: _STATES[order]}))


def _records(control: Control) -> Iterator[Endpoint]:
    return filter(None, (unpack_any(Endpoint, row) for row in control.state.endpoint_rows().values()))


def _snapshots(control: Control, names: Collection[str]) -> Iterator[Snapshot]:
    for reading in control.read(names).values():
        if not isinstance(reading, Reading):
            raise reading
        yield reading.snapshot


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
    moves, names = [], [record.name for record in _records(control) if cluster in record.allocations.clusters]
    for snapshot in _snapshots(control, names):
        snapshot, effects = control.decide(lambda one: (one, plan(one)), snapshot.with_rows(assumed))
        # The clusters' rows are the same for every endpoint, so they are read once.
        shared = {**snapshot.rows, **effects.writes}.items()
        assumed |= {key: row for key, row in shared if key.model in (GpuReservations, InventoryRecord, Reservations)}
        moves.append(move_of(snapshot, effects.record, cluster))
    return {"moves": [move.model_dump() for move in moves]}


def follow_moves(control: Control, cluster: str, names: Collection[str]) -> Json:
    return {"moves": [move_of(one, one.record, cluster).model_dump() for one in _snapshots(control, names)]}
