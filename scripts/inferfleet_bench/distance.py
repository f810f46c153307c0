"""A cluster that is 150 ms from the home region: a write with cold and warm functions, and a large sweep."""

import json
import statistics
from datetime import datetime

from inferfleet.model.kinds import DEPLOYMENT
from inferfleet.model.resources import Resources
from inferfleet_bench import fleet, rig
from inferfleet_bench.reaction import through_the_item
from inferfleet_sandbox.aws.calls import Faults
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.remote import Remote, until

HOME, AWAY, LATENCY, RUNS, ENDPOINTS = "us-east-1", "eu-west-1", 0.15, 7, 1000
CASES = {
    "Warm functions, no distance": Faults(),
    "Warm functions, 150 ms": Faults(latency=LATENCY),
    "Cold functions, no distance": Faults(cold=True),
    "Cold functions, 150 ms": Faults(latency=LATENCY, cold=True),
}


def _writes(remote: Remote) -> None:
    rows, medians = [], []
    for number, (case, faults) in enumerate(CASES.items()):
        remote.calls.set_faults(faults)
        # The first write of each case opens the connections that a warm function keeps.
        times = [through_the_item(remote, f"item-{number}-{run}", [AWAY])[0] for run in range(RUNS + 1)][1:]
        medians.append(statistics.median(times))
        rows.append((case, medians[-1], max(times), rig.verdict(medians[-1], at_most=2)))
    rig.print_table("Distance", ("Seconds from item write to Deployment", f"Median of {RUNS}", "Worst", "Target"), rows)


def _sweep(remote: Remote) -> tuple[float, float]:
    """Seconds from the call until the heartbeat is stored, and until every pod's load has been sampled too."""
    started, whole = datetime.now().astimezone(), fleet.timed_sweep(remote, AWAY)
    log = Folder(remote.directory).aws / "lambda" / AWAY / f"{Resources(remote.settings).function('survey')}.log"
    swept = json.loads(next(line for line in reversed(log.read_text().splitlines()) if '"swept"' in line))
    return (datetime.strptime(swept["timestamp"], "%Y-%m-%d %H:%M:%S,%f%z") - started).total_seconds(), whole


def _sweeps(remote: Remote) -> None:
    fleet.grow(remote, ENDPOINTS, AWAY, spec={"image": rig.IMAGE, "replicas": "auto"})
    # The first sweep may take the inventory, and the next then writes the endpoints' prices.
    for _ in range(3):
        fleet.timed_sweep(remote, AWAY)
    rows = []
    for latency in (0, LATENCY):
        remote.calls.set_faults(Faults(latency=latency))
        rig.await_rest(remote)
        swept, whole = map(statistics.median, zip(*(_sweep(remote) for _ in range(5)), strict=True))
        rows.append((f"{latency * 1000:.0f} ms", swept, whole, rig.verdict(swept, at_most=3)))
    head = (f"{ENDPOINTS:,} autoscaled endpoints, at", "Sweep, s", "With every pod's load sampled, s", "Target")
    rig.print_table("Sweep at a distance", head, rows)


def main() -> None:
    with rig.sandbox([HOME, AWAY], ENDPOINTS + 100, overrides=fleet.HOURLY) as remote:
        _writes(remote)
        remote.calls.set_faults(Faults())
        for number in range(len(CASES)):
            for run in range(RUNS + 1):
                remote.put({"endpoint_name": f"item-{number}-{run}", "desired_state": "deleted"})
        until(lambda: not remote.clusters[AWAY].list(DEPLOYMENT))
        _sweeps(remote)


if __name__ == "__main__":
    main()
