"""One revision's pods, reduced to what the analysis needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from inferfleet.model.base import Json
from inferfleet.model.engines import Framework


class Pod(NamedTuple):
    key: str
    """Short, since it is stored for every pod; from the UID, since a name can be used again."""
    name: str
    ready: bool
    ready_since: float
    probe_failing: bool
    """The kubelet says so. When a node is lost the pod turns unready but this stays false."""
    restarts: int


@dataclass(frozen=True)
class Arm:
    framework: Framework
    namespace: str
    port: int
    """The serving port."""
    pods: Sequence[Json]
    """As the Kubernetes API gives them, terminating ones included."""

    @cached_property
    def staying(self) -> list[Pod]:
        """Without the deleted and the evicted, whose troubles are not the revision's."""
        return [_pod(pod) for pod in self.pods if not _leaving(pod)]

    @cached_property
    def ready(self) -> list[Pod]:
        return [pod for pod in self.staying if pod.ready]

    @property
    def endpoint(self) -> str:
        return str(self.pods[0]["metadata"]["labels"]["app.kubernetes.io/instance"])


def _condition(pod: Json, kind: str) -> Json | None:
    conditions = pod.get("status", {}).get("conditions") or []
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def _leaving(pod: Json) -> bool:
    return bool(
        pod["metadata"].get("deletionTimestamp")
        or pod.get("status", {}).get("phase") in ("Failed", "Succeeded")
        or _condition(pod, "DisruptionTarget")
    )


def _pod(pod: Json) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    containers = status.get("containerStatuses") or []
    ready = _condition(pod, "Ready")
    since = ready and ready.get("lastTransitionTime")
    return Pod(
        key=hashlib.blake2s(metadata.get("uid", metadata["name"]).encode(), digest_size=5).hexdigest(),
        name=metadata["name"],
        ready=ready is not None,
        ready_since=datetime.fromisoformat(since).timestamp() if since else 0.0,
        probe_failing=ready is None and any(not container.get("ready") for container in containers),
        restarts=sum(c.get("restartCount", 0) for c in [*containers, *(status.get("initContainerStatuses") or [])]),
    )
