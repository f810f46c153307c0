"""Why pods are not ready, in the words of whoever knows. Those words are given a type here and nowhere else."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from inferfleet.decide.cluster.live import condition, containers_of, has_condition, is_terminating, timestamp
from inferfleet.decide.render.pod_policy import values_at
from inferfleet.model.base import Json, as_map
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.names import WEIGHTS_CONTAINER
from inferfleet.model.state.assignment import Rendering

CRASHES = (Code.CRASH_LOOP, Code.OUT_OF_MEMORY, Code.OUT_OF_DISK)
_WAITING = {
    "ErrImagePull": Code.IMAGE_PULL,
    "ImagePullBackOff": Code.IMAGE_PULL,
    "ErrImageNeverPull": Code.IMAGE_PULL,
    "InvalidImageName": Code.IMAGE_PULL,
    "CreateContainerConfigError": Code.MISSING_REFERENCE,
    "CreateContainerError": Code.POD_REJECTED,
}
# When pods differ, the first of these explains the most.
_TELLING = [
    *(Code.OUT_OF_MEMORY, Code.CRASH_LOOP, Code.IMAGE_PULL, Code.MISSING_REFERENCE, Code.POD_REJECTED),
    *(Code.MOUNT_FAILED, Code.QUOTA_EXCEEDED, Code.UNSCHEDULABLE, Code.NOT_READY),
]
# The scheduler's reasons for ruling a node out that no pod's leaving would change.
_OF_THE_NODE = re.compile(r"node affinity|node selector|NodeAffinity|taint|were unschedulable")
# The kubelet's reasons for an eviction that concern the disk.
_OF_THE_DISK = re.compile(r"ephemeral.(local )?storage|EmptyDir|DiskPressure|inodes")


class Cause(NamedTuple):
    code: Code
    message: str
    contended: bool = False


def redacted(text: str, renderings: Iterable[Rendering]) -> str:
    return without_env_values(text, (one.template for one in renderings))


def without_env_values(text: str, templates: Iterable[Json]) -> str:
    """The words of a cluster or a model, which may quote the env values of these pod templates."""
    paths = ("spec.containers.*.env.*", "spec.initContainers.*.env.*")
    variables = (as_map(one) for template in templates for path in paths for one in values_at(template, path))
    # The model's source and name are ours, and no secret.
    values = {
        str(one["value"])
        for one in variables
        if "value" in one and not str(one.get("name")).startswith("INFERFLEET_MODEL")
    }
    for value in sorted(values, key=len, reverse=True):
        for spelling in {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}:
            # A value such as 1 or true is only recognisable in quotes.
            text = text.replace(spelling, "***") if len(value) > 5 else text.replace(f'"{spelling}"', '"***"')
    return text


def is_creating(pod: Json) -> bool:
    reasons = (one.get("state", {}).get("waiting", {}).get("reason") for one in containers_of(pod))
    return any(reason in ("ContainerCreating", "PodInitializing") for reason in reasons)


def has_crashed(pod: Json) -> bool:
    """A container that ends while its pod terminates was stopped, and did not crash."""
    exits = (one.get("state", {}).get("terminated", {}).get("exitCode") for one in containers_of(pod))
    return restarts([pod]) > 0 or (not is_terminating(pod) and any(exits))


def report_of(container: Json) -> Json:
    """What the weight runtime last said in this container."""
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}
    try:
        return dict(json.loads(ended.get("message", "")))
    except (ValueError, TypeError):
        return {}


def weights_failure(report: Json) -> Failure | None:
    try:
        return failure(Code(report["failure"]["code"]), str(report["failure"]["message"]))
    except (KeyError, TypeError, ValueError):
        return None


def weight_reports(pods: Iterable[Json]) -> list[Json]:
    reports = (report_of(one) for pod in pods for one in containers_of(pod) if one["name"] == WEIGHTS_CONTAINER)
    return [report for report in reports if report]


def weights_origin(pods: list[Json], rendering: Rendering) -> str | None:
    """Names the furthest place that any pod had to get its weights from."""
    reports = {str(report.get("outcome")): report for report in weight_reports(pods)}
    if cause := weights_failure(reports.get("engine", {})):
        return redacted(f"left to the engine: {cause.code}: {cause.message}", [rendering])
    return next((f"verified, from the {origin}" for origin in ("source", "mirror", "cache") if origin in reports), None)


def _container_causes(container: Json) -> Iterator[Cause]:
    state, name = container.get("state", {}), container["name"]
    waiting = state.get("waiting", {})
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if code := _WAITING.get(waiting.get("reason")):
        what = f"cannot pull image {container.get('image')}" if code is Code.IMAGE_PULL else f"cannot start {name}"
        yield Cause(code, f"{what}: {waiting['reason']}: {waiting.get('message', '')}")
    elif name == WEIGHTS_CONTAINER and (cause := weights_failure(report_of(container))):
        yield Cause(cause.code, f"weights: {cause.message}")
    elif ended and ended.get("reason") == "OOMKilled":
        why = f"OOMKilled, exit code {ended['exitCode']}"
        yield Cause(Code.OUT_OF_MEMORY, f"container {name} ran out of memory ({why})")
    elif ended:
        # The termination message is left out, since programs print their configuration.
        yield Cause(Code.CRASH_LOOP, f"container {name} is in a crash loop (exit code {ended['exitCode']})")


def scheduling_cause(text: str) -> Cause:
    """Reads "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) were unschedulable. preemption: ..."."""
    summary = re.split(r" (?:no new claims|preemption:)", text)[0]
    _, listed, reasons = summary.partition(" nodes are available: ")
    hopeless = listed and all(map(_OF_THE_NODE.search, re.split(r", (?=\d+ )", reasons)))
    return Cause(Code.UNSCHEDULABLE, f"unschedulable: {summary}", not (hopeless or "no nodes available" in summary))


def _mount_cause(text: str) -> Cause:
    if re.search(r"Multi-Attach|ReadWriteOncePod|already (in use|used|attached|exclusively)", text):
        return Cause(Code.MOUNT_FAILED, text, contended=True)
    return Cause(Code.MISSING_REFERENCE if "not found" in text else Code.MOUNT_FAILED, text)


def lacks_runtime(unready: list[Json], mounts: Mapping[str, str], rendering: Rendering) -> bool:
    errors = (mounts.get(pod["metadata"]["uid"], "") for pod in unready if is_creating(pod))
    return rendering.weights is not None and any(rendering.weights.runtime in error for error in errors)


def pod_causes(pod: Json, mounts: Mapping[str, str]) -> Iterator[Cause]:
    status = pod.get("status", {})
    scheduled = condition(status, "PodScheduled")
    if scheduled.get("status") == "False":
        yield scheduling_cause(str(scheduled.get("message") or scheduled.get("reason")))
    for container in containers_of(pod):
        # An init container that has done its work is not ready either, on older kubelets.
        done = (
            container in status.get("initContainerStatuses", [])
            and container.get("state", {}).get("terminated", {}).get("exitCode") == 0
        )
        if not (container.get("ready") or done):
            yield from _container_causes(container)
    if is_creating(pod) and (message := mounts.get(pod["metadata"]["uid"])):
        yield _mount_cause(message)
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])]
    if gates and has_condition(pod, "ContainersReady"):
        yield Cause(Code.NOT_READY, f"a pod is up, but its readiness gate is not met: {', '.join(gates)}")


def pod_cause(workloads: list[Json], unready: list[Json], mounts: Mapping[str, str], rendering: Rendering) -> Cause:
    """Why a revision is short of ready pods. `mounts` has the last mount error by pod UID."""
    causes = [cause for pod in unready for cause in pod_causes(pod, mounts)]
    for workload in (one for one in workloads if has_condition(one, "ReplicaFailure")):
        refusal = condition(workload["status"], "ReplicaFailure").get("message", "")
        reason, over_quota = re.sub(r'^pods "[^"]*" is ', "a pod is ", refusal), "exceeded quota" in refusal
        causes.append(Cause(Code.QUOTA_EXCEEDED if over_quota else Code.POD_REJECTED, reason, over_quota))
    causes.append(Cause(Code.NOT_READY, f"a pod does not pass its health check at {rendering.health_path}"))
    cause = min(causes, key=lambda one: (_TELLING.index(one.code) if one.code in _TELLING else -1, not one.contended))
    return cause._replace(message=redacted(cause.message, [rendering]))


def restarts(unready: list[Json]) -> int:
    return max((int(one.get("restartCount", 0)) for pod in unready for one in containers_of(pod)), default=0)


def disk_evictions(pods: Iterable[Json], since: float) -> list[Cause]:
    """An evicted pod stays until it is collected, so those from before `since` explain nothing of the present."""
    found = []
    for status in (pod.get("status", {}) for pod in pods):
        if status.get("reason") == "Evicted" and _OF_THE_DISK.search(said := status.get("message", "")):
            times = (one.get("lastTransitionTime") for one in status.get("conditions") or [])
            if (at := max(filter(None, times), default=status.get("startTime"))) and timestamp(at) >= since:
                advice = "use nodes with larger disks or a model_claim, or request more ephemeral-storage"
                found.append(Cause(Code.OUT_OF_DISK, f"a pod was evicted for disk: {said.split('. ')[0]}; {advice}"))
    return found
