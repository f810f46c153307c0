"""Requests lost under faults, and how soon a change is in force, with the real router in two regions of a sandbox."""

import os
import statistics
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import urllib3

from inferfleet.client import Client, keys
from inferfleet.decide.cluster.live import is_ready
from inferfleet.model.base import Json
from inferfleet.model.kinds import DEPLOYMENT, POD
from inferfleet_bench import rig
from inferfleet_sandbox import control
from inferfleet_sandbox.load import repeating
from inferfleet_sandbox.remote import Remote, until

US, EU = control.DEFAULT_REGIONS[:2]
CALLERS, REPEATS, START_SECONDS = 8, 5, 2
SLOW = {"SIM_LATENCY_MS": 30, "SIM_TOKEN_MS": 10}
NO_CHECKS = {"builtin_checks": {"skip": ["all"]}, "bake_seconds": 0}


def _write(remote: Remote, item: Json, goal: str) -> Json:
    """Returns the status, once it has that state or phase."""
    remote.put(item := item | {"request_id": uuid.uuid4().hex})

    def there() -> Json | None:
        status: Json = (remote.get(item["endpoint_name"]) or {}).get("status", {})
        current = status.get("request_id") == item["request_id"]
        return status if current and goal in (status["state"], (status["rollout"] or {}).get("phase")) else None

    return until(there, 180, 0.1)


@contextmanager
def _calling(remote: Remote, name: str, rows: list[tuple[object, ...]], title: str) -> Iterator[Callable[[], None]]:
    """Half of the callers ask for streams. It yields a function that waits for 200 more answers."""
    counts: Counter[str] = Counter()

    def call(stream: bool) -> None:
        try:
            answer = remote.complete(US, "", {"model": name, "stream": stream, "max_tokens": 4})
            outcome = "failed" if answer.status != 200 else "broken" if b"stream_broken" in answer.data else "answered"
        except urllib3.exceptions.HTTPError:
            outcome = "failed"
        counts[outcome] += 1

    def more() -> None:
        before = counts.total()
        until(lambda: counts.total() > before + 200, 120)

    with repeating([partial(call, bool(index % 2)) for index in range(CALLERS)], 0.01):
        more()
        yield more
        more()
    rows.append((title, counts.total(), counts["failed"], counts["broken"]))


def _crash(remote: Remote, pod: Json) -> None:
    remote.clusters[US].patch(
        POD, pod["metadata"]["name"], {"metadata": {"annotations": {"sandbox.inferfleet.io/SIM_CRASH": "1"}}}
    )


def _faults(remote: Remote) -> None:
    rows, admin, item = list[tuple[object, ...]](), remote.clusters[US], rig.item("llm", [US, EU], replicas=3, env=SLOW)
    _write(remote, item, "HEALTHY")
    with _calling(remote, "llm", rows, "A canary at 50% fails half of its requests"):
        bad = rig.item("llm", [US, EU], replicas=3, env=SLOW | {"SIM_ERROR_RATE": 0.5})
        _write(remote, bad | {"rollout": NO_CHECKS | {"steps": [{"weight": 50, "hold_seconds": 120}]}}, "rolled_back")
    _write(remote, item, "HEALTHY")
    with _calling(remote, "llm", rows, "The router rolls"):
        namespace = remote.settings.router_namespace
        old = {pod["metadata"]["uid"] for pod in admin.list(POD, namespace=namespace)}
        admin.patch(
            DEPLOYMENT, "router", {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}, namespace
        )
        until(lambda: not old & {pod["metadata"]["uid"] for pod in admin.list(POD, namespace=namespace)}, 120, 0.5)
    first, *others = admin.list(POD, "llm")
    with _calling(remote, "llm", rows, "A pod dies"):
        _crash(remote, first)
    with _calling(remote, "llm", rows, "All of a region's pods die, with the control plane and the API cut off"):
        for region in (US, EU):
            control.fault(remote.directory, region, "down")
        for pod in others:
            _crash(remote, pod)
        until(lambda: remote.complete(US, "/inference/llm").headers.get("x-inferfleet-region") == EU)
    for region in (US, EU):
        control.fault(remote.directory, region, "up")
    remote.put(item | {"desired_state": "deleted"})
    until(lambda: not remote.get("llm"), 120)
    rig.print_table("Faults", ("While", "Requests", "Failed", "Streams under way that ended in an error event"), rows)


def _until_all(holds: Callable[[], bool], started: float) -> float:
    """The seconds to the first of twelve requests in a row for which it holds. They go to both router pods in turn."""
    since, streak = time.perf_counter(), 0
    while streak < 12:
        streak, since = (streak + 1, since) if holds() else (0, time.perf_counter())
    return since - started


def _weight(remote: Remote) -> Iterator[float]:
    def held(weight: int) -> Json:
        canary = {"image": "vllm/vllm-openai:v0.26.1", "weight": weight, "replicas": 1}
        return rig.item("split", [US], canary=canary) | {"rollout": NO_CHECKS}

    _write(remote, rig.item("split", [US]), "HEALTHY")
    _write(remote, held(1), "holding")
    for _ in range(REPEATS):
        started = time.perf_counter()
        remote.put(held(100))
        yield _until_all(lambda: remote.complete(US, "/inference/split").headers["x-sim-image"] != rig.IMAGE, started)
        _write(remote, held(1), "holding")
        until(lambda: (remote.get("split") or {})["region_status"][US]["canary"]["weight"] == 1)


def _revocation(remote: Remote, client: Client) -> Iterator[float]:
    for _ in range(REPEATS):
        headers = {"Authorization": f"Bearer {keys.create(client, 'passing').key}"}
        until(lambda: remote.complete(US, "/inference/split", headers=headers).status == 200)  # noqa: B023
        with ThreadPoolExecutor(1) as pool:
            started, revoking = time.perf_counter(), pool.submit(keys.revoke, client, "passing")
            yield _until_all(lambda: remote.complete(US, "/inference/split", headers=headers).status == 401, started)  # noqa: B023
            revoking.result()


def _waking(remote: Remote) -> Iterator[float]:
    """What a held request waits, beyond the time from the pod's creation until it is ready."""
    scaling = {"min_replicas": 0, "look_back_seconds": 0, "downscale_delay_seconds": 0}
    admin = remote.clusters[US]
    _write(remote, rig.item("sleepy", [US], autoscaling=scaling, env={"SIM_STARTUP_SECONDS": START_SECONDS}), "HEALTHY")
    for _ in range(REPEATS):
        until(lambda: not admin.list(POD, "sleepy"), 120, 0.5)
        with ThreadPoolExecutor(1) as pool:
            started, asking = time.perf_counter(), pool.submit(remote.complete, US, "/inference/sleepy")
            until(lambda: admin.list(POD, "sleepy"), every=0.02)
            created = time.perf_counter()
            until(lambda: any(map(is_ready, admin.list(POD, "sleepy"))), every=0.02)
            own_start = time.perf_counter() - created
            if asking.result().status != 200:
                raise RuntimeError("the held request failed")
        yield time.perf_counter() - started - own_start


def main() -> None:
    with rig.sandbox([US, EU], 16, overrides={"router": True}) as remote:
        environment = remote.environment()
        os.environ.clear()
        os.environ.update(environment)
        remote.key = keys.create(client := Client(), "benchmark").key
        _faults(remote)
        timed = {
            "An item's write, until every router pod has the new weight": list(_weight(remote)),
            "`keys.revoke` is called, until every router pod refuses the key": list(_revocation(remote, client)),
            "Waking, beyond the pod's own start": list(_waking(remote)),
        }
    rows = [
        (name, statistics.median(found), max(found), rig.verdict(max(found), at_most=1))
        for name, found in timed.items()
    ]
    rig.print_table("In force", ("Seconds", f"Median of {REPEATS}", "Worst", "Target"), rows)


if __name__ == "__main__":
    main()
