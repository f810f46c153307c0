"""Why pods are not ready, or a route not in force, in the words of whoever knows."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from inferfleet.decide.render.pod_policy import values_at
from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, Failure, failure
from inferfleet.model.kinds import Ref
from inferfleet.model.names import WEIGHTS_CONTAINER
from inferfleet.model.state.assignment import Rendering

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


def redacted(text: str, renderings: Iterable[Rendering]) -> str:
    """The cluster's words without the env values that it may have quoted."""
    paths = ("spec.containers.*.env.*.value", "spec.initContainers.*.env.*.value")
    values = {str(value) for one in renderings for path in paths for value in values_at(one.template, path)}
    for value in sorted(values, key=len, reverse=True):
        for spelling in {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}:
            # A value such as 1 or true is only recognisable in quotes.
            text = text.replace(spelling, "***") if len(value) > 5 else text.replace(f'"{spelling}"', '"***"')
    return text


def condition(owner: Json, kind: str) -> Json:
    return next((found for found in owner.get("conditions") or [] if found.get("type") == kind), {})


def is_ready(pod: Json) -> bool:
    return condition(pod.get("status", {}), "Ready").get("status") == "True"


def containers_of(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def is_creating(pod: Json) -> bool:
    reasons = (one.get("state", {}).get("waiting", {}).get("reason") for one in containers_of(pod))
    return any(reason in ("ContainerCreating", "PodInitializing") for reason in reasons)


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
    """The furthest that any pod had to go."""
    reports = {str(report.get("outcome")): report for report in weight_reports(pods)}
    if cause := weights_failure(reports.get("engine", {})):
        return redacted(f"left to the engine: {cause.code}: {cause.message}", [rendering])
    return next((f"verified, from the {origin}" for origin in ("source", "mirror", "cache") if origin in reports), None)


def _container_causes(container: Json) -> Iterator[tuple[Code, str]]:
    state, name = container.get("state", {}), container["name"]
    waiting = state.get("waiting", {})
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
    if code := _WAITING.get(waiting.get("reason")):
        what = f"cannot pull image {container.get('image')}" if code is Code.IMAGE_PULL else f"cannot start {name}"
        yield code, f"{what}: {waiting['reason']}: {waiting.get('message', '')}"
    elif name == WEIGHTS_CONTAINER and (cause := weights_failure(report_of(container))):
        yield cause.code, f"weights: {cause.message}"
    elif ended and ended.get("reason") == "OOMKilled":
        yield Code.OUT_OF_MEMORY, f"container {name} ran out of memory (OOMKilled, exit code {ended['exitCode']})"
    elif ended:
        # Its last words are left out: programs print their configuration.
        yield Code.CRASH_LOOP, f"container {name} is in a crash loop (exit code {ended['exitCode']})"


def _pod_causes(pod: Json, mounts: Mapping[str, str]) -> Iterator[tuple[Code, str]]:
    status = pod.get("status", {})
    scheduled = condition(status, "PodScheduled")
    if scheduled.get("status") == "False":
        reason = str(scheduled.get("message") or scheduled.get("reason"))
        yield Code.UNSCHEDULABLE, f"unschedulable: {re.split(r' (?:no new claims|preemption:)', reason)[0]}"
    for container in containers_of(pod):
        # An init container that has done its work is not ready either, on older kubelets.
        done = (
            container in status.get("initContainerStatuses", [])
            and container.get("state", {}).get("terminated", {}).get("exitCode") == 0
        )
        if not (container.get("ready") or done):
            yield from _container_causes(container)
    if is_creating(pod) and (message := mounts.get(pod["metadata"]["uid"])):
        yield Code.MISSING_REFERENCE if "not found" in message else Code.MOUNT_FAILED, message
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])]
    if gates and condition(status, "ContainersReady").get("status") == "True":
        yield Code.NOT_READY, f"a pod is up, but its readiness gate is not met: {', '.join(gates)}"


def pod_failure(workloads: list[Json], unready: list[Json], mounts: Mapping[str, str], rendering: Rendering) -> Failure:
    """For a revision that is short of ready pods. `mounts` has the last mount error by pod UID."""
    causes = [cause for pod in unready for cause in _pod_causes(pod, mounts)]
    conditions = (condition(workload.get("status", {}), "ReplicaFailure") for workload in workloads)
    for refused in (found for found in conditions if found.get("status") == "True"):
        reason = re.sub(r'^pods "[^"]*" is ', "a pod is ", refused.get("message", ""))
        causes.append((Code.QUOTA_EXCEEDED if "exceeded quota" in reason else Code.POD_REJECTED, reason))
    causes.append((Code.NOT_READY, f"a pod does not pass its health check at {rendering.health_path}"))
    code, message = min(causes, key=lambda cause: _TELLING.index(cause[0]) if cause[0] in _TELLING else -1)
    return failure(code, redacted(message, [rendering]))


def restarts(unready: list[Json]) -> int:
    return max((int(one.get("restartCount", 0)) for pod in unready for one in containers_of(pod)), default=0)


def route_failure(name: Ref, route: Json | None, gateway: Gateway) -> Failure | None:
    if route is None:
        return failure(Code.ROUTE_PENDING, f"{name} was deleted")
    answers = [
        condition(parent, kind)
        for parent in route.get("status", {}).get("parents", [])
        if parent["parentRef"]["name"] == gateway.name
        and parent["parentRef"].get("namespace", route["metadata"]["namespace"]) == gateway.namespace
        for kind in ("Accepted", "ResolvedRefs")
    ]
    fresh = [answer for answer in answers if answer.get("observedGeneration") == route["metadata"]["generation"]]
    true = {answer["type"] for answer in fresh if answer["status"] == "True"}
    # A gateway may answer once per listener, and one that takes the route is enough.
    for answer in fresh:
        if answer["status"] == "False" and answer["type"] not in true:
            why = f"{answer.get('reason')}: {answer.get('message', '')}"
            return failure(Code.ROUTE_REJECTED, f"gateway {gateway.key} refuses {name}: {why}")
    return None if "Accepted" in true else failure(Code.ROUTE_PENDING, f"gateway {gateway.key} has not accepted {name}")
