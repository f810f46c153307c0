"""One revision's pods, reduced to what the analysis needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferfleet.decide.cluster.live import (
    condition,
    containers_of,
    has_condition,
    has_ended,
    is_ready,
    is_terminating,
    timestamp,
)
from inferfleet.decide.render.pod_policy import values_at
from inferfleet.model.base import Json
from inferfleet.model.engines import Framework, hides_failures


class Pod(NamedTuple):
    key: str
    """A short hash, since it is stored for every pod. It is of the UID, since a name can be used again."""
    name: str
    ready: bool
    ready_since: float
    probe_failing: bool
    """The kubelet reports a failing probe. When a node is lost the pod turns unready but this stays false."""
    restarts: int


@dataclass(frozen=True)
class Arm:
    framework: Framework
    namespace: str
    port: int
    """The serving port."""
    pods: Sequence[Json]
    """The pods as the Kubernetes API gives them, including terminating ones."""

    @cached_property
    def staying(self) -> list[Pod]:
        """Deleted and evicted pods are left out, since the revision is not to blame for them."""
        return [_pod(pod) for pod in self.pods if not _leaving(pod)]

    @cached_property
    def ready(self) -> list[Pod]:
        return [pod for pod in self.staying if pod.ready]

    @property
    def hides_failures(self) -> bool:
        images = (image for pod in self.pods[:1] for image in values_at(pod, "spec.containers.*.image"))
        return any(hides_failures(self.framework, image) for image in images)

    @property
    def endpoint(self) -> str:
        return str(self.pods[0]["metadata"]["labels"]["app.kubernetes.io/instance"])


def _leaving(pod: Json) -> bool:
    return is_terminating(pod) or has_ended(pod) or has_condition(pod, "DisruptionTarget")


def _pod(pod: Json) -> Pod:
    metadata, status = pod["metadata"], pod.get("status", {})
    containers = status.get("containerStatuses") or []
    ready = is_ready(pod)
    since = ready and condition(status, "Ready").get("lastTransitionTime")
    return Pod(
        key=hashlib.blake2s(metadata.get("uid", metadata["name"]).encode(), digest_size=5).hexdigest(),
        name=metadata["name"],
        ready=ready,
        ready_since=timestamp(since) if since else 0.0,
        probe_failing=not ready and any(not container.get("ready") for container in containers),
        restarts=sum(container.get("restartCount", 0) for container in containers_of(pod)),
    )
