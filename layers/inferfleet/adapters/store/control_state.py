"""The control plane's side of the state table."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import TypeVar

from botocore.exceptions import ClientError

from inferfleet.adapters.aws.clients import error_code
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.adapters.store.records import NewerRecordError, Records, format_of, key, pack, unpack, unpack_any
from inferfleet.decide.control.observed import ClusterCondition, ClusterReport
from inferfleet.decide.control.snapshot import Rows, StaleError
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.resources import HEARTBEAT, Partition
from inferfleet.model.state import keys
from inferfleet.model.state.base import FORMAT, Stored, Versioned
from inferfleet.model.state.endpoint import RETENTION_SECONDS, Endpoint
from inferfleet.model.state.events import Event, EventBatch
from inferfleet.model.state.keys import Key
from inferfleet.model.state.observation import ApplyFailure, Heartbeat, Observation
from inferfleet.model.state.router import KEY, ApiKey

S = TypeVar("S", bound=Stored)
# One endpoint's rows in the partitions that clusters write, by partition.
ReportRows = Mapping[str, Json]
_REPORTED = (Partition.OBSERVATION, Partition.APPLY_FAILURE)
_RACES = {"ConditionalCheckFailed", "TransactionConflict", "ThrottlingError"}


def reports_in(rows: ReportRows, clusters: Iterable[str]) -> dict[str, ClusterReport]:
    reports = {}
    for cluster in clusters:
        observation, failure = (rows.get(kind.of(cluster)) for kind in _REPORTED)
        try:
            reports[cluster] = ClusterReport(unpack_any(Observation, observation), unpack_any(ApplyFailure, failure))
        except NewerRecordError:
            reports[cluster] = ClusterReport(newer=True)
    return reports


def _condition(settings: Settings, cluster: str, row: Json | None) -> ClusterCondition:
    try:
        older = row is not None and format_of(row) < FORMAT
        return ClusterCondition(settings, cluster, unpack_any(Heartbeat, row), older=older)
    except NewerRecordError:
        return ClusterCondition(settings, cluster, newer=True)


class ControlState:
    def __init__(self, records: Records) -> None:
        self._records = records

    def cluster(self, cluster: str) -> ClusterState:
        return ClusterState(self._records, cluster)

    def get(self, wanted: Key[S]) -> S | None:
        return unpack_any(wanted.model, self._records.get(wanted.partition, wanted.name))

    def load(self, wanted: Collection[Key[Stored]]) -> Rows:
        rows = self._records.get_many({(one.partition, one.name) for one in wanted})
        return {one: unpack_any(one.model, rows.get((one.partition, one.name))) for one in wanted}

    def endpoint(self, name: str) -> Endpoint:
        return self.get(keys.endpoint(name)) or Endpoint(name=name)

    def endpoint_rows(self, names: Iterable[str] | None = None) -> dict[str, Json]:
        """They are left packed, so that one which cannot be read troubles only its own endpoint."""
        partition = Partition.ENDPOINT.of()
        if names is None:
            return dict(self._records.rows(partition, consistent=False))
        return {name: row for (_, name), row in self._records.get_many((partition, name) for name in names).items()}

    def api_keys(self) -> dict[str, ApiKey]:
        rows = takewhile(lambda one: one[0].startswith(KEY), self._records.rows(Partition.ROUTER.of(), start=KEY))
        return {name.removeprefix(KEY): unpack(ApiKey, row) for name, row in rows}

    def surroundings(
        self, settings: Settings, records: Iterable[Endpoint], likely: Collection[Key[Stored]] = ()
    ) -> tuple[dict[str, ClusterCondition], dict[str, ReportRows], Rows]:
        """In one request: every cluster's condition, these endpoints' reports, and rows that they may need."""
        beats = {cluster: (Partition.CLUSTER.of(cluster), HEARTBEAT) for cluster in settings.clusters}
        reported = [(kind.of(id), one.name) for one in records for id in one.deployments for kind in _REPORTED]
        rows = self._records.get_many({*beats.values(), *reported, *((one.partition, one.name) for one in likely)})
        reports: dict[str, dict[str, Json]] = defaultdict(dict)
        for partition, name in rows.keys() & reported:
            reports[name][partition] = rows[partition, name]
        loaded = {}
        for one in likely:
            # A row that cannot be read is left for the decision that really needs it to fail on.
            with contextlib.suppress(NewerRecordError):
                loaded[one] = unpack_any(one.model, rows.get((one.partition, one.name)))
        return {id: _condition(settings, id, rows.get(beat)) for id, beat in beats.items()}, dict(reports), loaded

    def all_report_rows(self, clusters: Iterable[str]) -> dict[str, ReportRows]:
        reports: dict[str, dict[str, Json]] = defaultdict(dict)
        for partition in (kind.of(cluster) for cluster in clusters for kind in _REPORTED):
            for name, row in self._records.rows(partition, consistent=False):
                reports[name][partition] = row
        return dict(reports)

    def last_events(self, endpoint: str, count: int) -> list[tuple[float, Event]]:
        """Newest first."""
        batches = (unpack(EventBatch, row) for row in self._records.last_rows(Partition.EVENT.of(endpoint), count))
        return [(batch.at, event) for batch in batches for event in reversed(batch.events)][:count]

    def event_batches(self, endpoint: str, since: float) -> Iterator[tuple[str, EventBatch]]:
        """Oldest first, each with its id."""
        rows = self._records.rows(Partition.EVENT.of(endpoint), start=f"{int(max(since, 0) * 1000):015}")
        return ((order, unpack(EventBatch, row)) for order, row in rows)

    def commit(self, writes: Rows, now: float) -> None:
        """Makes all the writes or none. Raises `StaleError` if a versioned record has changed since it was read."""
        actions = [self._action(where, record, now) for where, record in writes.items()]
        try:
            if len(actions) == 1 and "Put" in actions[0]:
                self._records.dynamodb.put_item(**actions[0]["Put"])
            else:
                self._records.dynamodb.transact_write_items(TransactItems=actions)
        except ClientError as error:
            reasons = {reason.get("Code") for reason in error.response.get("CancellationReasons", [])}
            if _RACES & {*reasons, error_code(error).removesuffix("Exception")}:
                raise StaleError("the record changed") from error
            raise

    def _action(self, where: Key[Stored], record: Stored | None, now: float) -> Json:
        action: Json = {"TableName": self._records.table}
        if record is None:
            return {"Delete": action | {"Key": key(where.partition, where.name)}}
        # A versioned record expires instead of being deleted, so that its version cannot start again under a reader.
        numbers = {"expires": int(now + RETENTION_SECONDS)} if record.short_lived else {}
        if isinstance(record, Versioned):
            action["ConditionExpression"] = "version = :version" if record.version else "attribute_not_exists(pk)"
            action |= {"ExpressionAttributeValues": {":version": {"N": str(record.version)}}} if record.version else {}
            numbers["version"] = record.version + 1
            record = record.but(version=record.version + 1)
        return {"Put": action | {"Item": pack(where.partition, where.name, record, **numbers)}}
