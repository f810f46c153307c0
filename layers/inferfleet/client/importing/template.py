"""Normalises a pod template, whether a person or the API server wrote it, and renames its parts as we name ours."""

import re
from collections.abc import Iterator
from typing import Any

from inferfleet.client.importing.result import Imported
from inferfleet.decide.render.nodes import DEVICES
from inferfleet.decide.render.patches import PROBES
from inferfleet.model.base import Json, plain_text
from inferfleet.model.names import SERVER

SHARED_MEMORY = "/dev/shm"
_PROBE_DEFAULTS = {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}
_DEFAULTS = {
    "defaultMode": 0o644,
    "dnsPolicy": "ClusterFirst",
    "initialDelaySeconds": 0,
    "protocol": "TCP",
    "readOnly": False,
    "resources": {},
    "schedulerName": "default-scheduler",
    "scheme": "HTTP",
    "securityContext": {},
    "successThreshold": 1,
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}
# These maps' keys are the user's own, and their values are text whatever they look like.
TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "requests", "limits", "volumeAttributes")
_TEXTS = ("value", "values", "args", "command", "name", "key", "subPath")


def texts(written: Json | None) -> dict[str, str]:
    return {key: plain_text("" if value is None else value) for key, value in (written or {}).items()}


def containers(pod: Json) -> list[Json]:
    return [*pod["containers"], *pod.get("initContainers", [])]


def _bare(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_bare(part, key) for part in value]
    if not isinstance(value, dict):
        return plain_text(value) if key in _TEXTS else value
    if key in TEXT_MAPS:
        return texts(value)
    defaults = _DEFAULTS | ({"apiVersion": "v1"} if key == "fieldRef" else {})
    return {name: _bare(part, name) for name, part in value.items() if part not in (None, [], defaults.get(name))}


def _maps(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _maps(part)


def port_of(container: Json, port: Any) -> int | None:
    """The number of a port that is given by name or number, if the container has it."""
    found = (
        one["containerPort"] for one in container.get("ports", []) if port in (one.get("name"), one["containerPort"])
    )
    return next(found, None)


def _put_server_first(pod: Json, targets: list[Any], endpoint: Imported) -> None:
    def rank(container: Json) -> tuple[bool, bool]:
        amounts = [name for side in ("limits", "requests") for name in container.get("resources", {}).get(side, {})]
        has_devices = any(name.startswith(tuple(DEVICES.values())) for name in amounts)
        return not has_devices, not any(port_of(container, target) for target in targets[:1])

    pod["containers"].sort(key=rank)
    names = {SERVER: f"{SERVER}-sidecar", pod["containers"][0]["name"]: SERVER}
    for container in containers(pod):
        if container["name"] == SERVER != names[SERVER]:
            endpoint.notes.append(
                f"the container {SERVER} becomes {names[SERVER]}: the model's container has that name"
            )
        container["name"] = names.get(container["name"], container["name"])
    for reference in _maps(pod):
        if reference.get("containerName") in names:
            reference["containerName"] = names[reference["containerName"]]


def rename_volumes(pod: Json, names: dict[str, str]) -> None:
    users = [use for one in containers(pod) for key in ("volumeMounts", "volumeDevices") for use in one.get(key, [])]
    for named in (*pod.get("volumes", []), *users):
        named["name"] = names.get(named["name"], named["name"])


def tidied(template: Json, targets: list[Any], endpoint: Imported) -> Json:
    """`targets` are the ports that Services send to, the likeliest to serve first."""
    metadata, pod = _bare(template.get("metadata") or {}), _bare(template["spec"])
    pod.pop("restartPolicy", None)
    if (account := pod.pop("serviceAccount", None)) is not None:
        pod.setdefault("serviceAccountName", account)
    _put_server_first(pod, targets, endpoint)
    for container in containers(pod):
        floating = re.search(r"(:latest|^[^:@]*|/[^:@/]*)$", container["image"])
        if container.get("imagePullPolicy") == ("Always" if floating else "IfNotPresent"):
            del container["imagePullPolicy"]
        if "env" in container:
            last = {one["name"]: one if "valueFrom" in one else {"value": ""} | one for one in container["env"]}
            container["env"] = list(last.values())
    server = pod["containers"][0]
    for probe in PROBES:
        if probe in server:
            server[probe] = _PROBE_DEFAULTS | server[probe]
    # Importing renames the ports, so probes and hooks must refer to them by number.
    for handler in _maps([server.get(key) for key in (*PROBES, "lifecycle")]):
        if isinstance(handler.get("port"), str):
            handler["port"] = port_of(server, handler["port"]) or handler["port"]
    pod["volumes"] = [one if len(one) > 1 else one | {"emptyDir": {}} for one in pod.get("volumes", [])]
    volumes = [volume["name"] for volume in pod.get("volumes", [])]
    ours = {name: f"own-{name}" for name in volumes if re.fullmatch(r"shm|volume-\d+", name)}
    shared = {mount["name"]: "shm" for mount in server.get("volumeMounts", []) if mount["mountPath"] == SHARED_MEMORY}
    rename_volumes(pod, ours | shared)
    metadata.get("annotations", {}).pop("kubectl.kubernetes.io/restartedAt", None)
    return {"metadata": {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}, "spec": pod}
