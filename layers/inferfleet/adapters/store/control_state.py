"""The control plane's side of the state table."""

from collections.abc import Collection, Iterable, Iterator

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.records import Records, key, pack, unpack, unpack_any
from inferfleet.decide.control.plan import Plan
from inferfleet.decide.control.world import Report
from inferfleet.model.base import Json
from inferfleet.model.resources import HEARTBEAT, INVENTORY, Partition
from inferfleet.model.state.cluster import ClusterRecord, InventoryRecord
from inferfleet.model.state.endpoint import RETENTION_SECONDS, Endpoint, Reservations, Revision, StoredManifest
from inferfleet.model.state.events import Event, EventBatch
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Observation


class StaleError(Exception):
    """Someone else changed what a decision was based on."""


def _if_version(version: int) -> Json:
    if not version:
        return {"ConditionExpression": "attribute_not_exists(pk)"}
    return {"ConditionExpression": "version = :version", "ExpressionAttributeValues": {":version": {"N": str(version)}}}


class ControlState:
    def __init__(self, records: Records) -> None:
        self._records = records

    def cluster(self, region: str) -> ClusterState:
        return ClusterState(self._records, region)

    def endpoint(self, name: str) -> Endpoint:
        return unpack_any(Endpoint, self._records.get(Partition.ENDPOINT.of(), name)) or Endpoint(name=name)

    def endpoint_rows(self) -> dict[str, Json]:
        return dict(self._records.rows(Partition.ENDPOINT.of(), consistent=False))

    def revision(self, endpoint: str, revision: str) -> Revision:
        row = self._records.get(Partition.REVISION.of(endpoint), revision)
        if row is None:
            raise StaleError(f"revision {revision} is gone")
        return unpack(Revision, row)

    def manifest(self, endpoint: str, identity: str) -> str:
        row = self._records.get(Partition.REVISION.of(endpoint), identity)
        if row is None:
            raise StaleError(f"manifest {identity} is gone")
        return unpack(StoredManifest, row).text

    def ledger(self, name: str) -> Reservations:
        return unpack_any(Reservations, self._records.get(Partition.CLAIM.of(), name)) or Reservations()

    def cluster_record(self, region: str) -> ClusterRecord:
        beat, stock = ((Partition.CLUSTER.of(region), name) for name in (HEARTBEAT, INVENTORY))
        rows = self._records.get_many([beat, stock])
        return ClusterRecord(
            heartbeat=unpack_any(Heartbeat, rows.get(beat)), stocktake=unpack_any(InventoryRecord, rows.get(stock))
        )

    def store_ledger(self, name: str, ledger: Reservations, now: float) -> None:
        self._write([self._ledger_write(name, ledger, now)])

    def _ledger_write(self, name: str, ledger: Reservations, now: float) -> Json:
        condition = _if_version(ledger.version)
        ledger.version += 1
        # An empty ledger expires rather than goes, so that its version cannot start again under a reader.
        numbers = {"version": ledger.version, **({} if ledger.holders else {"expires": int(now + RETENTION_SECONDS)})}
        return {
            "Put": {
                "TableName": self._records.table,
                "Item": pack(Partition.CLAIM.of(), name, ledger, **numbers),
                **condition,
            }
        }

    def last_events(self, endpoint: str, count: int) -> list[tuple[float, Event]]:
        """Newest first."""
        batches = (unpack(EventBatch, row) for row in self._records.last_rows(Partition.EVENT.of(endpoint), count))
        return [(batch.at, event) for batch in batches for event in reversed(batch.events)][:count]

    def event_batches(self, endpoint: str, since: float) -> Iterator[tuple[str, EventBatch]]:
        """Oldest first, each with its id."""
        rows = self._records.rows(Partition.EVENT.of(endpoint), start=f"{int(max(since, 0) * 1000):015}")
        return ((order, unpack(EventBatch, row)) for order, row in rows)

    def reports(self, name: str, regions: Iterable[str]) -> dict[str, Report]:
        keys = {region: _report_keys(region, name) for region in regions}
        rows = self._records.get_many(one for three in keys.values() for one in three)
        return {region: report_in(rows, region, name) for region in keys}

    def all_report_rows(self, regions: Collection[str]) -> dict[tuple[str, str], Json]:
        beats = self._records.get_many((Partition.CLUSTER.of(region), HEARTBEAT) for region in regions)
        return beats | {
            (kind.of(region), name): row
            for region in regions
            for kind in (Partition.OBSERVATION, Partition.FAULT)
            for name, row in self._records.rows(kind.of(region), consistent=False)
        }

    def commit(self, plan: Plan, now: float) -> None:
        endpoint, name, table = plan.endpoint, plan.endpoint.name, {"TableName": self._records.table}
        expires = int(now + RETENTION_SECONDS)
        condition = _if_version(endpoint.version)
        endpoint.version += 1
        numbers = {"version": endpoint.version, **({"expires": expires} if endpoint.gone else {})}
        writes = [{"Put": {**table, "Item": pack(Partition.ENDPOINT.of(), name, endpoint, **numbers), **condition}}]
        writes += [self._ledger_write(ledger_name, ledger, now) for ledger_name, ledger in plan.ledgers.items()]
        records = [
            *((Partition.ASSIGNMENT.of(region), name, work) for region, work in plan.work.items()),
            *((Partition.REVISION.of(name), revision_id, one) for revision_id, one in plan.revisions.items()),
        ]
        for partition, sort, record in records:
            if record is None:
                writes.append({"Delete": {**table, "Key": key(partition, sort)}})
            else:
                writes.append({"Put": {**table, "Item": pack(partition, sort, record)}})
        if plan.events:
            batch = EventBatch(endpoint=name, at=now, request_id=endpoint.request_id, events=plan.events)
            order = f"{int(now * 1000):015}-{endpoint.version}"
            writes.append({"Put": {**table, "Item": pack(Partition.EVENT.of(name), order, batch, expires=expires)}})
        self._write(writes)

    def _write(self, writes: list[Json]) -> None:
        try:
            if len(writes) == 1:
                self._records.dynamodb.put_item(**writes[0]["Put"])
            else:
                self._records.dynamodb.transact_write_items(TransactItems=writes)
        except ClientError as error:
            reasons = {reason.get("Code") for reason in error.response.get("CancellationReasons", [])}
            raced = reasons & {"ConditionalCheckFailed", "TransactionConflict", "ThrottlingError"}
            if raced or error_code(error) in ("ConditionalCheckFailedException", "TransactionConflictException"):
                raise StaleError("the record changed") from error
            raise


def _report_keys(region: str, name: str) -> list[tuple[str, str]]:
    return [
        (Partition.OBSERVATION.of(region), name),
        (Partition.FAULT.of(region), name),
        (Partition.CLUSTER.of(region), HEARTBEAT),
    ]


def report_in(rows: dict[tuple[str, str], Json], region: str, name: str) -> Report:
    observation, fault, heartbeat = (rows.get(one) for one in _report_keys(region, name))
    return Report(
        unpack_any(Observation, observation), unpack_any(ApplyFailure, fault), unpack_any(Heartbeat, heartbeat)
    )
