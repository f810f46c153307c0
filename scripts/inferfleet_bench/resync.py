"""The CPU time of a resync that finds nothing to do, through the real DynamoDB client."""

import gc
import json
import time
import tracemalloc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import boto3
from botocore.awsrequest import AWSPreparedRequest, AWSResponse

from inferfleet.adapters.aws.clients import client
from inferfleet.adapters.store.control_state import ControlState
from inferfleet.adapters.store.items import Items
from inferfleet.adapters.store.records import Records
from inferfleet.flows.control.converge import Control
from inferfleet.flows.control.resync import Resync
from inferfleet.model.base import Json
from inferfleet_bench import rig
from inferfleet_bench.resync_fleet import Fleet

PAGE_BYTES, TARGET_SECONDS = 1 << 20, 4
# The target is for 10,000 endpoints in 3 regions. Other fleets are held to it in proportion.
TARGET_DEPLOYMENTS = 30_000


class Tables:
    """Answers reads in place of DynamoDB, in pages of its size. Anything else fails the benchmark."""

    def __init__(self, fleet: Fleet) -> None:
        self._items, self._state = fleet.item_rows(), fleet.state_rows()
        self.calls, self.own_seconds = 0, 0.0

    def answer(self, request: AWSPreparedRequest, event_name: str, **_: Any) -> AWSResponse:
        started, asked = time.thread_time(), json.loads(request.body)
        operation = {"Scan": self._scan, "Query": self._query, "BatchGetItem": self._batch_get}
        body = operation[event_name.rpartition(".")[2]](asked).encode()
        self.calls, self.own_seconds = self.calls + 1, self.own_seconds + time.thread_time() - started
        return AWSResponse(request.url, 200, {}, SimpleNamespace(stream=lambda: [body]))

    def _scan(self, asked: Json) -> str:
        return _page(self._items, asked)

    def _query(self, asked: Json) -> str:
        return _page(list(self._state[asked["ExpressionAttributeValues"][":pk"]["S"]].values()), asked)

    def _batch_get(self, asked: Json) -> str:
        rows = (self._state[key["pk"]["S"]].get(key["sk"]["S"]) for key in asked["RequestItems"]["state"]["Keys"])
        return json.dumps({"Responses": {"state": list(filter(None, rows))}})


def _page(rows: list[Json], asked: Json) -> str:
    at, size, texts = int(asked.get("ExclusiveStartKey", {"at": {"N": 0}})["at"]["N"]), 0, []
    while at < len(rows) and size < PAGE_BYTES:
        texts.append(json.dumps(rows[at]))
        at, size = at + 1, size + len(texts[-1])
    more = f', "LastEvaluatedKey": {{"at": {{"N": "{at}"}}}}' if at < len(rows) else ""
    return f'{{"Items": [{", ".join(texts)}]{more}}}'


def _measure(what: str, fleet: Fleet) -> list[object]:
    tables, unused = Tables(fleet), cast(Any, None)
    dynamodb = client(boto3.Session("bench", "bench"), "dynamodb", fleet.settings.home_region)
    dynamodb.meta.events.register("before-send.dynamodb", tables.answer)
    state = ControlState(Records(dynamodb, "state"))
    resync = Resync(Control(fleet.settings, Items(dynamodb, "items"), state, unused, unused, unused, lambda: fleet.now))
    # The collector would otherwise charge the resync for the benchmark's own copy of the tables.
    gc.collect()
    gc.freeze()

    def run() -> float:
        started, tables.calls, tables.own_seconds = time.process_time(), 0, 0
        census = resync.run()
        if census.failed or len(census.states) != len(fleet.items):
            raise RuntimeError(f"the resync was not quiet: {census.failed[:3]}")
        return time.process_time() - started - tables.own_seconds

    cold, warm = run(), sorted(run() for _ in range(3))[1]
    tracemalloc.start()
    run()
    megabytes = tracemalloc.get_traced_memory()[1] >> 20
    tracemalloc.stop()
    gc.unfreeze()
    deployments = sum(len(item["region_status"]) for item in fleet.items.values())
    verdict = rig.verdict(warm, at_most=round(TARGET_SECONDS * deployments / TARGET_DEPLOYMENTS, 2))
    return [what, len(fleet.items), deployments, tables.calls, warm, cold, megabytes, verdict]


def _series(what: str, regions: int, sizes: list[int], item: Callable[[str, list[str]], Json]) -> list[list[object]]:
    """The fleet at each size, and then the largest with a region dark."""
    names = [f"xx-east-{number + 1}" for number in range(regions)]
    fleet, rows = Fleet(names), []
    for size in sizes:
        for number in range(len(fleet.items), size):
            fleet.add(item(f"model-{number}", names))
        rows.append(_measure(what, fleet))
    fleet.darken(names[0])
    return [*rows, _measure(f"{what}, one dark", fleet)]


def _placed(name: str, _: list[str]) -> Json:
    return {"endpoint_name": name, "placement": {"regions": 2}, "spec": {"image": rig.IMAGE}}


def main() -> None:
    rows = [
        *_series("3 regions", 3, [1000, 3000, 10_000], rig.item),
        *_series("30 regions", 30, [300, 1000], rig.item),
        *(row for size in (1000, 3000) for row in _series("Placed in 2 of 3", 3, [size], _placed)),
    ]
    head = ("Fleet", "Endpoints", "Deployments", "Calls", "CPU s", "CPU s, first run of a process", "Peak MB", "Target")
    rig.print_table("Quiet resync", head, rows)


if __name__ == "__main__":
    main()
