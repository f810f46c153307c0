"""From an item write to a Deployment and to `running`, beside the same objects applied directly."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.model import kinds
from inferfleet.model.kinds import Objects
from inferfleet.model.names import INSTANCE
from inferfleet_bench import rig
from inferfleet_sandbox.control import DEFAULT_REGIONS
from inferfleet_sandbox.remote import NAMESPACE, Remote, until

RUNS = 12


def timed_create(
    remote: Remote, name: str, write: Callable[[], object], done: Callable[[], object], regions: Sequence[str] = ()
) -> tuple[float, float]:
    """Seconds until every region has the Deployment, and until `done`."""
    watches = []
    for region in regions or remote.regions:
        kube, chosen = rig.admin_kube(remote, region), f"{INSTANCE}={name}"
        version = kube.list(kinds.DEPLOYMENT, NAMESPACE, cached=True, labelSelector=chosen)[1]
        watches.append(kube.watch(kinds.DEPLOYMENT, NAMESPACE, chosen, version))
    with ThreadPoolExecutor(1) as pool:
        started = time.perf_counter()
        writing = pool.submit(write)
        for watch in watches:
            with contextlib.closing(watch):
                next(iter(watch.stream(None)))
        created = time.perf_counter() - started
        writing.result()
    until(done, every=0.02)
    return created, time.perf_counter() - started


def through_the_item(remote: Remote, name: str, regions: Sequence[str] = ()) -> tuple[float, float]:
    rig.await_rest(remote)
    written = rig.item(name, regions or remote.regions)
    return timed_create(
        remote, name, lambda: remote.put(written), lambda: rig.state_of(remote, name) == "HEALTHY", regions
    )


def apply_all(kube: Kube, objects: Objects) -> None:
    for ref, wanted in objects.items():
        kube.apply(ref, wanted, None)


def _directly(remote: Remote, name: str) -> tuple[float, float]:
    written = rig.item(name, remote.regions)
    jobs = [
        partial(apply_all, rig.admin_kube(remote, r), rig.direct_objects(remote, written, r)) for r in remote.regions
    ]

    def write() -> None:
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(lambda job: job(), jobs))

    def ready() -> bool:
        lists = (admin.list(kinds.DEPLOYMENT, name) for admin in remote.clusters.values())
        return all(found[0].get("status", {}).get("readyReplicas") for found in lists)

    return timed_create(remote, name, write, ready)


def _deletion(remote: Remote, name: str) -> float:
    started = time.perf_counter()
    remote.put({"endpoint_name": name, "desired_state": "deleted"})
    until(lambda: remote.get(name) is None, every=0.02)
    return time.perf_counter() - started


def main() -> None:
    started = time.perf_counter()
    with rig.sandbox(DEFAULT_REGIONS, overrides={"timings": {"sweep_seconds": 60, "inventory_seconds": 300}}) as remote:
        up = time.perf_counter() - started
        through_the_item(remote, "warm-up")
        ours = [through_the_item(remote, f"item-{run}") for run in range(RUNS)]
        rig.await_rest(remote)
        floor = [_directly(remote, f"direct-{run}") for run in range(RUNS)]
        deletions = [_deletion(remote, f"item-{run}") for run in range(RUNS)]
    rows: list[tuple[object, ...]] = []
    for index, (what, target, gco) in enumerate((("Deployment created", 0.3, 6.9), ("`running`", 2, 22.4))):
        times = [run[index] for run in ours]
        median, lowest = statistics.median(times), statistics.median(run[index] for run in floor)
        rows.append((f"Item write to {what}", median, max(times), lowest, gco, rig.verdict(median, at_most=target)))
    rows.append(("`deleted` to row removed", statistics.median(deletions), max(deletions), "", 31.0, ""))
    rows.append(("Sandbox up (one run)", up, "", "", "", rig.verdict(up, at_most=45)))
    head = ("Seconds, in all three regions", f"Median of {RUNS}", "Worst", "Floor", "GCO, one region", "Target")
    rig.print_table("Reaction", head, rows)


if __name__ == "__main__":
    main()
