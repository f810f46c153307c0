"""Moves each part of a pod that the spec has a field for out of the pod and into the spec."""

import math
import re
from typing import Any

from inferfleet.client.importing.result import Imported
from inferfleet.client.importing.template import containers, port_of, rename_volumes
from inferfleet.decide.render.admission import check
from inferfleet.decide.render.arguments import flag_value, launch
from inferfleet.decide.render.nodes import DEVICES
from inferfleet.model.api.item import KEY
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import Json, is_blank
from inferfleet.model.names import SERVICE_PORT, SERVING_PORT
from inferfleet.model.quantities import quantity

_SOURCES = {
    "persistentVolumeClaim": ("claim", "claimName"),
    "configMap": ("config_map", "name"),
    "secret": ("secret", "secretName"),
}
_MOUNT_FIELDS = {"mountPath": "mount_path", "subPath": "sub_path", "readOnly": "read_only"}


def _problems(spec: Json) -> list[str]:
    return check({KEY: "any", "spec": spec}, None)[1]


def _put(spec: Json, **fields: Any) -> bool:
    """Sets the fields if the spec stays valid, and says whether it did. What is left goes into the patch."""
    given = {name: value for name, value in fields.items() if not is_blank(value)}
    if _problems(spec | given):
        return False
    spec |= given
    return True


def _move(spec: Json, field: str, holder: Json, key: str) -> None:
    if key in holder and _put(spec, **{field: holder[key]}):
        del holder[key]


def devices(spec: Json, server: Json) -> None:
    sides = server.get("resources", {})
    amounts = sides.get("requests", {}) | sides.get("limits", {})
    spec["gpu_count"] = 0
    for accelerator, device in DEVICES.items():
        kind = None if accelerator == "nvidia" else accelerator
        if (
            device in amounts
            and not spec["gpu_count"]
            and _put(spec, gpu_count=int(quantity(amounts[device])), accelerator=kind)
        ):
            for side in ("requests", "limits"):
                sides.get(side, {}).pop(device, None)
    if _put(spec, resources={side: sides[side] for side in ("requests", "limits") if sides.get(side)}):
        for side in ("requests", "limits"):
            sides.pop(side, None)
    elif limits := sides.get("limits"):
        # The patch must also remove our default requests, which could be above these limits.
        sides["requests"] = dict.fromkeys(sorted(limits.keys() & {"cpu", "memory"})) | sides.get("requests", {})
    if not sides:
        server.pop("resources", None)


def program(spec: Json, server: Json, endpoint: Imported) -> None:
    """Moves the command line, and keeps the preset from changing what the engine does."""
    _move(spec, "command", server, "command")
    _move(spec, "args", server, "args")
    parsed = Spec.model_validate(spec)
    started, engine = launch(parsed), parsed.engine
    if started.command != parsed.command:
        spec["framework"] = "generic"
        endpoint.notes.append(
            f"framework is generic, since the {parsed.preset} preset would replace the image's entrypoint; canaries "
            "are then judged without the engine's metrics"
        )
    # Every engine but TGI uses one GPU by default, where the preset would spread it over all.
    elif parsed.preset != "tgi" and flag_value(started.args[len(parsed.args) :], engine.parallel_flags):
        spec["args"] = [*parsed.args, engine.parallel_flags[0], "1"]
        endpoint.notes.append(f"{engine.parallel_flags[0]} 1 keeps the engine's default; without it, all GPUs are used")


def ports(spec: Json, pod: Json, targets: list[Any], endpoint: Imported) -> int:
    """Returns the serving port."""
    server, sidecars = pod["containers"][0], containers(pod)[1:]
    numbers = []
    for target in targets:
        if owner := next((one["name"] for one in sidecars if port_of(one, target)), None):
            endpoint.lost.append(f"the Service's port {target} of the container {owner}: traffic goes to the model's")
        elif number := port_of(server, target) or (target if isinstance(target, int) else None):
            numbers.append(number)
        else:
            endpoint.lost.append(f"the Service's port {target}: no container has it")
    declared = server.pop("ports", [])
    parsed = Spec.model_validate(spec)
    told = flag_value([*parsed.command, *parsed.args], parsed.engine.port_flags) or ""
    own = [*numbers, *(one["containerPort"] for one in declared if "protocol" not in one)]
    probed = server.get("readinessProbe", {}).get("httpGet", {}).get("port")
    usual = [parsed.engine.port] if parsed.preset != "generic" and parsed.engine.port in own else []
    candidates = [int(told) if told.isdecimal() else None, *usual, *numbers, probed, *own, parsed.engine.port]
    serving = next(one for one in candidates if isinstance(one, int))
    if serving != parsed.engine.port:
        _put(spec, port=serving)
    undeclared = [
        number for number in dict.fromkeys(numbers) if all(one["containerPort"] != number for one in declared)
    ]
    declared += [{"containerPort": number} for number in undeclared]
    for port in declared:
        number, protocol = port["containerPort"], port.get("protocol", "TCP").lower()
        endpoint.lost += [f"port {number}: {key}" for key in ("hostPort", "hostIP") if port.get(key)]
        if (number, protocol) == (serving, "tcp"):
            continue
        name = port["name"] if re.match(rf"(?!{SERVING_PORT}$)[a-z]", port.get("name", "")) else f"{protocol}-{number}"
        extra = {"name": name, "port": number} | ({} if protocol == "tcp" else {"protocol": protocol})
        if not _put(spec, extra_ports=[*spec.get("extra_ports", []), extra]):
            endpoint.lost.append(f"port {number}: an extra port is TCP or UDP, and not {SERVICE_PORT}")
    return serving


def health(spec: Json, server: Json, port: int) -> bool:
    """Returns whether the server's health check is known. The probes stay in the pod, to be copied exactly."""
    probes = [server[name] for name in ("readinessProbe", "livenessProbe", "startupProbe") if name in server]
    if startup := server.get("startupProbe"):
        seconds = startup.get("initialDelaySeconds", 0) + startup["periodSeconds"] * startup["failureThreshold"]
        _put(spec, startup_timeout_seconds=math.ceil(seconds))
    for probe in probes:
        request = probe.get("httpGet", {})
        if request.get("port") == port and request.keys() <= {"port", "path"}:
            fields = {
                "health_check_path": request.get("path", "/"),
                "health_check_period_s": probe["periodSeconds"],
                "health_check_timeout_s": probe["timeoutSeconds"],
            }
            return _put(spec, **{name: one for name, one in fields.items() if one != Spec.model_fields[name].default})
    plain_socket = all(probe.get("tcpSocket", {}).get("port") == port for probe in probes)
    return plain_socket and Spec.model_validate(spec).preset != "generic"


def environment(spec: Json, server: Json) -> None:
    variables, ordered = server.pop("env", []), []
    for variable in variables:
        reference = variable.get("valueFrom", {}).get("secretKeyRef", {})
        value = (
            {"secret": reference["name"], "key": reference["key"]}
            if reference.keys() == {"name", "key"}
            else variable.get("value")
        )
        # `$(NAME)` sees only earlier variables, and only the patch keeps an order.
        if value is None or "$(" in value or not _put(spec, env=spec.get("env", {}) | {variable["name"]: value}):
            ordered.append(variable)
    if ordered:
        server["env"] = ordered
    sources = server.get("envFrom", [])
    whole_secrets = all(one.keys() == {"secretRef"} and one["secretRef"].keys() == {"name"} for one in sources)
    if whole_secrets and _put(spec, env_from_secrets=[one["secretRef"]["name"] for one in sources]):
        server.pop("envFrom", None)


def _as_field(volume: Json, mount: Json) -> Json | None:
    for kind, (field, key) in _SOURCES.items():
        if volume.get(kind, {}).keys() == {key} and mount.keys() <= {"name", *_MOUNT_FIELDS}:
            return {field: volume[kind][key]} | {
                ours: mount[theirs] for theirs, ours in _MOUNT_FIELDS.items() if theirs in mount
            }
    return None


def volumes(spec: Json, pod: Json) -> None:
    server, names = pod["containers"][0], {}
    for volume in list(pod.get("volumes", [])):
        mounts = [mount for mount in server.get("volumeMounts", []) if mount["name"] == volume["name"]]
        entries, before = [_as_field(volume, mount) for mount in mounts], spec.get("volumes", [])
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        if mounts and all(entries) and _put(spec, volumes=before + entries):
            first = next(
                (index for index, one in enumerate(before) if claim and one.get("claim") == claim), len(before)
            )
            names[volume["name"]] = f"volume-{first}"
            pod["volumes"].remove(volume)
            server["volumeMounts"] = [mount for mount in server["volumeMounts"] if mount not in mounts]
    rename_volumes(pod, names)


def surroundings(spec: Json, template: Json) -> None:
    pod = template["spec"]
    _move(spec, "image_pull_policy", pod["containers"][0], "imagePullPolicy")
    _move(spec, "node_selector", pod, "nodeSelector")
    _move(spec, "service_account", pod, "serviceAccountName")
    _move(spec, "graceful_shutdown_timeout_s", pod, "terminationGracePeriodSeconds")
    _move(spec, "pod_annotations", template["metadata"], "annotations")
    _move(spec, "tolerations", pod, "tolerations")
    if _put(spec, image_pull_secrets=[secret["name"] for secret in pod.get("imagePullSecrets", [])]):
        pod.pop("imagePullSecrets", None)
