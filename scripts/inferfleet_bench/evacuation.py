"""50 endpoints leave a cluster under load: for its sibling, and then for another region."""

import itertools
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import urllib3

from inferfleet.model.kinds import DEPLOYMENT, POD
from inferfleet_bench import rig
from inferfleet_bench.reaction import apply_all
from inferfleet_sandbox.load import repeating
from inferfleet_sandbox.remote import Remote, until

BLUE, GREEN, EU = "us-east-1", "us-east-1-green", "eu-west-1"
NAMES = [f"model-{number}" for number in range(50)]
PER_SECOND, CALLERS = 40, 4


def _cli(remote: Remote, *arguments: str) -> str:
    command = [str(Path(sys.executable).with_name("inferfleet")), *arguments]
    return subprocess.run(
        command, env=remote.environment(), input="", capture_output=True, text=True, check=True
    ).stdout


@contextmanager
def _load(remote: Remote, cluster: str) -> Iterator[Counter[int]]:
    """Every request goes to the cluster that is being emptied, and none is tried twice."""
    statuses, turns = Counter[int](), itertools.count()

    def call() -> None:
        try:
            statuses[remote.complete(cluster, f"/inference/{NAMES[next(turns) % len(NAMES)]}").status] += 1
        except urllib3.exceptions.HTTPError:
            statuses[0] += 1

    with repeating([call] * CALLERS, CALLERS / PER_SECOND):
        yield statuses


def _each(action: Callable[[str], object]) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, NAMES))


def _ready(remote: Remote, cluster: str, prefix: str) -> int:
    deployments = remote.clusters[cluster].list(DEPLOYMENT)
    return sum(
        one["status"].get("readyReplicas", 0) for one in deployments if one["metadata"]["name"].startswith(prefix)
    )


def _floor(remote: Remote) -> float:
    """A script with the clusters' credentials starts as many pods, waits for them, and takes them away again."""
    kube = rig.admin_kube(remote, EU)
    objects = {name: rig.direct_objects(remote, rig.item(f"direct-{name}", [EU]), EU) for name in NAMES}

    def remove(name: str) -> None:
        for ref in objects[name]:
            remote.clusters[EU].delete(ref.kind, ref.name)

    def move() -> None:
        _each(lambda name: apply_all(kube, objects[name]))
        until(lambda: _ready(remote, EU, "direct-") == len(NAMES), every=0.3)
        _each(remove)
        until(lambda: len(remote.clusters[EU].list(POD)) == len(NAMES), every=0.3)

    with _load(remote, BLUE):
        return rig.seconds(move)


def _evacuate(remote: Remote, cluster: str, to: str, replicas: int) -> tuple[float, Counter[int]]:
    rig.await_rest(remote)
    with _load(remote, cluster) as statuses:
        took = rig.seconds(lambda: _cli(remote, "cluster", "evacuate", cluster))
        before = statuses.total()
        until(lambda: statuses.total() > before + 2 * len(NAMES))
    assert not remote.clusters[cluster].list(POD)
    assert _ready(remote, to, "model-") == replicas
    return took, statuses


def main() -> None:
    timings = {"sweep_seconds": 60, "inventory_seconds": 300}
    with rig.sandbox([BLUE, GREEN, EU], 320, overrides={"router": True, "timings": timings}) as remote:
        remote.key = _cli(remote, "keys", "create", "load").strip()
        _cli(remote, "cluster", "cordon", GREEN)
        # No checks of the first revisions are left to run beside the measurement.
        _each(lambda name: remote.put(rig.item(name, [BLUE, EU]) | {"rollout": {"builtin_checks": {"skip": ["all"]}}}))
        until(lambda: all(rig.state_of(remote, name) == "HEALTHY" for name in NAMES), every=1)
        _cli(remote, "cluster", "uncordon", GREEN)
        rig.await_rest(remote)
        floor = _floor(remote)
        runs = {
            "To the sibling cluster": _evacuate(remote, BLUE, GREEN, len(NAMES)),
            "To another region": _evacuate(remote, GREEN, EU, 2 * len(NAMES)),
        }
    rows = [
        (case, took, floor, statuses.total(), failed, rig.verdict(failed, at_most=0))
        for case, (took, statuses) in runs.items()
        for failed in [statuses.total() - statuses[200]]
    ]
    rig.print_table("Evacuation", (f"{len(NAMES)} endpoints", "Seconds", "Floor", "Requests", "Failed", "Target"), rows)


if __name__ == "__main__":
    main()
