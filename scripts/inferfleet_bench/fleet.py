"""One cluster and one namespace with 10, 100, 500 and 1,000 endpoints: sweeps, drift and the CLI."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from inferfleet.adapters.store.items import typed
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_bench import rig
from inferfleet_bench.commands import time_commands
from inferfleet_bench.reaction import through_the_item
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.remote import NAMESPACE, Remote, until

REGION, SIZES = "us-east-1", (10, 100, 500, 1000)
# So that no scheduled sweep falls into a measurement; the benchmark starts each sweep itself.
HOURLY = {"timings": {"sweep_seconds": 3600, "inventory_seconds": 3600}}


def _count(remote: Remote, region: str) -> int:
    path = f"{kinds.DEPLOYMENT.path(NAMESPACE)}?limit=1"
    page = remote.clusters[region].request("GET", path)
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def _write_all(remote: Remote, items: list[Json]) -> None:
    for start in range(0, len(items), 25):
        requests = [{"PutRequest": {"Item": typed(item)}} for item in items[start : start + 25]]
        remote.aws("dynamodb").batch_write_item(RequestItems={remote.table: requests})


def grow(remote: Remote, size: int, region: str = REGION, **fields: Json) -> float:
    """Seconds until every Deployment exists. Returns once all is healthy and at rest."""
    items: list[Json] = [
        rig.item(f"model-{number}", [region]) | fields for number in range(_count(remote, region), size)
    ]
    started = time.perf_counter()
    _write_all(remote, items)
    until(lambda: _count(remote, region) >= size, 600, every=0.2)
    took = time.perf_counter() - started
    for item in reversed(items):
        until(lambda: rig.state_of(remote, item["endpoint_name"]) == "HEALTHY", 600, every=0.5)  # noqa: B023
    rig.await_rest(remote)
    return took


def timed_sweep(remote: Remote, region: str = REGION) -> float:
    name = Resources(remote.settings).function("survey")
    return rig.seconds(
        lambda: remote.aws("lambda", region).invoke(FunctionName=name, Payload=json.dumps({"sweep": True}))
    )


def _survey_megabytes(remote: Remote) -> int:
    """The highest that any of this sandbox's `survey` processes has used."""
    log = str(Folder(remote.directory).aws / "lambda" / REGION / f"{Resources(remote.settings).function('survey')}.log")
    processes = psutil.process_iter(["open_files"], ad_value=())
    return max(
        rig.peak_megabytes(one.pid) for one in processes if any(file.path == log for file in one.info["open_files"])
    )


def _idle(remote: Remote, size: int) -> list[float]:
    # The first sweep may take the inventory, and the next then writes the endpoints' prices.
    for _ in range(2):
        timed_sweep(remote)
    until(lambda: "cost_per_hour" in (remote.get("model-0") or {})["region_status"][REGION])
    rig.await_rest(remote)
    calls, requests = len(remote.calls.read()), len(remote.audit(REGION))
    took = statistics.median(timed_sweep(remote) for _ in range(5))
    verbs = [one["verb"] for one in remote.audit(REGION)[requests:]]
    writes = [call for call in remote.calls.read()[calls:] if call.writes and not call.partition.startswith("cluster#")]
    return [size, took, len(verbs) // 5, sum(verb != "list" for verb in verbs), len(writes), _survey_megabytes(remote)]


def _one_more(remote: Remote) -> list[float]:
    runs = []
    for run in range(5):
        runs.append(through_the_item(remote, name := f"extra-{run}"))
        remote.put({"endpoint_name": name, "desired_state": "deleted"})
        until(lambda: remote.get(name) is None)
    rig.await_rest(remote)
    return [statistics.median(run[index] for run in runs) for index in (0, 1)]


def _repair(remote: Remote, name: str, *, sweep: bool) -> float:
    admin, started = remote.clusters[REGION], time.perf_counter()
    admin.patch(kinds.SERVICE, name, {"spec": {"selector": {"edited": "yes"}}})
    with ThreadPoolExecutor(1) as pool:
        if sweep:
            pool.submit(timed_sweep, remote)
        path = f"{kinds.SERVICE.path(NAMESPACE)}/{name}"
        until(lambda: "edited" not in admin.request("GET", path)["spec"]["selector"], every=0.02)
        return time.perf_counter() - started


def main() -> None:
    rows, commands = [], {}
    with rig.sandbox([REGION], 1100, overrides=HOURLY) as remote:
        for size in SIZES:
            grow(remote, size)
            rows.append([*_idle(remote, size), *_one_more(remote), _repair(remote, f"model-{size - 1}", sweep=True)])
            rig.await_rest(remote)
            if size in (SIZES[0], SIZES[-1]):
                commands[size] = time_commands(remote)
                rig.await_rest(remote)
        cluster = remote.settings.clusters[REGION].model_copy(update={"keep_watching": True})
        remote.redeploy(remote.settings.model_copy(update={"clusters": {REGION: cluster}}))
        _repair(remote, "model-0", sweep=False)
        watched = statistics.median(_repair(remote, f"model-{number}", sweep=False) for number in range(1, 6))
    head = ("Endpoints", "Idle sweep, s", "Kubernetes calls", "Kubernetes writes", "Per-endpoint DynamoDB writes")
    rig.print_table("Fleet", (*head, "Peak MB", "One more: Deployment, s", "`running`, s", "Sweep to repair, s"), rows)
    _, seconds, calls, *_ = rows[SIZES.index(500)]
    targets = [
        ("Idle sweep of 500, s (GCO 12)", seconds, rig.verdict(seconds, at_most=1.2)),
        ("Its Kubernetes calls (GCO 2,500)", calls, rig.verdict(calls, at_most=25)),
        ("Peak MB with 1,000", rows[-1][5], rig.verdict(rows[-1][5], at_most=512)),
        ("Repair among 1,000 with the watch open, s", watched, rig.verdict(watched, at_most=2)),
    ]
    rig.print_table("Fleet targets", ("What", "Measured", "Target"), targets)
    timed = [(name, *(commands[size][name] for size in commands)) for name in commands[SIZES[0]]]
    rig.print_table("Commands", ("Seconds, median of 3", *(f"{size} endpoints" for size in commands)), timed)


if __name__ == "__main__":
    main()
