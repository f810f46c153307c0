"""Reads objects and pods as the Kubernetes API gives them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from inferfleet.model.base import Json
from inferfleet.model.kinds import Kind, Objects, Ref
from inferfleet.model.names import GENERATION, REVISION, SERVES, owner_labels


def ref_of(kind: Kind, live: Json) -> Ref:
    return Ref(kind, live["metadata"]["namespace"], live["metadata"]["name"])


def labels_of(live: Json) -> dict[str, str]:
    return live["metadata"].get("labels") or {}


def annotations_of(live: Json) -> dict[str, str]:
    return live["metadata"].get("annotations") or {}


def generation_of(live: Json) -> int:
    text = annotations_of(live).get(GENERATION, "")
    return int(text) if text.isdecimal() and len(text) < 16 else 0


def is_ours(live: Json, installation: str, endpoint: str) -> bool:
    return owner_labels(installation, endpoint).items() <= labels_of(live).items()


def was_written_by_us(live: Json) -> bool:
    """Controllers copy our labels onto their own objects, but not our annotation."""
    return GENERATION in annotations_of(live)


def condition(status: Json, kind: str) -> Json:
    return next((found for found in status.get("conditions") or [] if found.get("type") == kind), {})


def has_condition(live: Json, kind: str) -> bool:
    return condition(live.get("status", {}), kind).get("status") == "True"


def timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def is_ready(pod: Json) -> bool:
    """A terminating pod takes no new requests, whatever its probes say."""
    return has_condition(pod, "Ready") and not is_terminating(pod)


def containers_of(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]


@dataclass(frozen=True)
class Live:
    """What a cluster has of one endpoint."""

    objects: Objects
    pods: list[Json]

    def pods_by_revision(self, *, serving: bool = False) -> dict[str, list[Json]]:
        """The pods that hold their resources. With `serving`, gangs' workers are left out."""
        found = defaultdict(list)
        for pod in self.pods:
            labels = labels_of(pod)
            if not has_ended(pod) and (SERVES in labels or not serving):
                found[labels.get(REVISION, "")].append(pod)
        return found
