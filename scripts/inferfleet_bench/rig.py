"""What the sandbox benchmarks share."""

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from inferfleet.adapters.aws.eks import Access
from inferfleet.adapters.kubernetes.kube import Kube
from inferfleet.adapters.store.records import key
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.control.observed import ClusterCondition
from inferfleet.decide.control.plan import likely_rows
from inferfleet.decide.control.preview import preview
from inferfleet.decide.control.snapshot import Snapshot
from inferfleet.model.base import Json
from inferfleet.model.kinds import Objects
from inferfleet.model.resources import Partition, Resources
from inferfleet.model.state.endpoint import Endpoint
from inferfleet.model.state.observation import Heartbeat
from inferfleet_sandbox import control
from inferfleet_sandbox.remote import Admin, Remote, until

IMAGE = "vllm/vllm-openai:v0.26.0"


@contextmanager
def sandbox(regions: Sequence[str], gpus: int = 64, **options: Any) -> Iterator[Remote]:
    with tempfile.TemporaryDirectory(prefix="inferfleet-bench-") as folder:
        control.up(Path(folder), regions, gpus, **options)
        try:
            yield Remote(Path(folder))
        finally:
            control.down(Path(folder))


def item(name: str, regions: Sequence[str], **spec: Any) -> Json:
    return {"endpoint_name": name, "target_regions": list(regions), "spec": {"image": IMAGE} | spec}


def state_of(remote: Remote, name: str) -> str | None:
    return (remote.get(name) or {}).get("status", {}).get("state")  # type: ignore[no-any-return]


def await_rest(remote: Remote) -> None:
    """Until no survey holds a watch, so that the next write finds the system as a quiet fleet has it."""

    def held(cluster: str) -> bool:
        table, lease = Resources(remote.settings).state_table, key(Partition.CLUSTER.of(cluster), "lease")
        return "holder" in remote.aws("dynamodb").get_item(TableName=table, Key=lease).get("Item", {})

    until(lambda: not any(map(held, remote.clusters)), 400, every=0.2)


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def peak_megabytes(pid: int) -> int:
    """Linux only."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


class _AsAdmin:
    def __init__(self, admin: Admin) -> None:
        self._access = Access(admin.url, admin.ca_pem, admin.token)

    def access(self) -> Access:
        return self._access

    def forget(self) -> None:
        pass


def admin_kube(remote: Remote, region: str) -> Kube:
    return Kube(_AsAdmin(remote.clusters[region]))


def direct_objects(remote: Remote, written: Json, region: str) -> Objects:
    """The objects that inferfleet would make for an item, marked as another installation's."""
    other = remote.settings.model_copy(update={"installation": "floor"})
    clusters = {id: ClusterCondition(other, id, Heartbeat(at=time.time())) for id in other.clusters}
    record = Endpoint(name=written["endpoint_name"])
    snapshot = Snapshot(
        other, time.time(), record, written, clusters, rows=dict.fromkeys(likely_rows(other, record, written))
    )
    return desired_objects(preview(snapshot)[1][region], other.installation)


def verdict(value: float, *, at_most: float) -> str:
    return f"≤ {at_most:g}: {'met' if value <= at_most else '**missed**'}"


def print_table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print(
            "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
