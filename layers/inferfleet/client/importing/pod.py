"""A pod template as a spec: fields where there are any, and a patch for what rendering those still lacks."""

from collections.abc import Iterator
from typing import Any

from inferfleet.client.errors import InferfleetError
from inferfleet.client.importing import fields
from inferfleet.client.importing.result import STRICTEST, Imported
from inferfleet.client.importing.template import PROBES
from inferfleet.decide.render.pod import render, revision_of
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import Json
from inferfleet.model.image import Image
from inferfleet.model.names import is_reserved

# Maps in which one key excludes another, so ours cannot stay beside the original's.
_WHOLE = (*PROBES, "preStop", "env", "volumes", "volumeMounts")


def _rendered(spec: Json) -> Json:
    settings = Settings.model_validate(STRICTEST)
    return render("any", revision_of("any", "any", Spec.model_validate(spec)), settings, settings.home_region).template


def _by_name(entries: Any) -> dict[str, Json] | None:
    named = isinstance(entries, list) and all(isinstance(one, dict) and "name" in one for one in entries)
    return {one["name"]: one for one in entries} if named and entries else None


def _patch(ours: Any, wanted: Any, whole: bool = False) -> Any:
    """What to merge into `ours` so that it has all of `wanted`; if `whole`, and nothing else."""
    if isinstance(ours, dict) and isinstance(wanted, dict):
        patch: Json = dict.fromkeys(sorted(ours.keys() - wanted.keys())) if whole else {}
        for key, value in wanted.items():
            if key not in ours:
                patch |= {} if value in (None, []) else {key: value}
            elif ours[key] != value and (part := _patch(ours[key], value, whole or key in _WHOLE)) not in ({}, []):
                patch[key] = part
        return patch
    if (present := _by_name(ours)) and _by_name(wanted):
        parts = [(one["name"], _patch(present.get(one["name"]), one, whole)) for one in wanted]
        return [{"name": name} | part for name, part in parts if part]
    return wanted


def _lacking(ours: Any, wanted: Any, path: str) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(wanted, dict):
        for key, value in wanted.items():
            yield from _lacking(ours.get(key), value, f"{path}.{key}")
    elif (present := _by_name(ours)) and _by_name(wanted):
        for one in wanted:
            where = f"{path}[{one.get('mountPath', one['name'])}]"
            gaps = [] if one in ours else list(_lacking(present.get(one["name"]), one, where))
            yield from [where] if gaps and "mountPath" in one else gaps
    elif ours != wanted and wanted != []:
        yield path


def _additions(spec: Json, original: Json, rendered: Json) -> str:
    server, ours = original["containers"][0], rendered["containers"][0]
    added = [name for name in PROBES if name in ours and name not in server]
    if flags := ours.get("args", [])[len(spec.get("args", [])) :]:
        added.append(f"the arguments {' '.join(flags)}")
    theirs = {*spec.get("env", {}), *(one["name"] for one in server.get("env", []))}
    added += [f"{one['name']}={one['value']}" for one in ours.get("env", []) if one["name"] not in theirs]
    given = {*spec.get("resources", {}).get("requests", {}), *spec.get("resources", {}).get("limits", {})}
    requests = ours["resources"].get("requests", {})
    added += [f"a {name} request of {requests[name]}" for name in ("cpu", "memory") if name in requests.keys() - given]
    switches = ("automountServiceAccountToken", "enableServiceLinks")
    added += [f"{name}: false" for name in switches if name in rendered and name not in original]
    return ", ".join(added)


def spec_of(template: Json, targets: list[Any], endpoint: Imported) -> Json:
    """`template` is tidied, and is used up."""
    pod, labels = template["spec"], template["metadata"].get("labels", {})
    server = pod["containers"][0]
    spec: Json = {"image": server["image"]}
    try:
        Image.parse(server["image"])
    except ValueError as invalid:
        raise InferfleetError(f"{endpoint.item['endpoint_name']}: the image {server['image']} {invalid}") from None
    for key in [key for key in labels if is_reserved(key)]:
        del labels[key]
        endpoint.lost.append(f"the pods' label {key}, which inferfleet sets")
    fields.devices(spec, server)
    fields.program(spec, server, endpoint)
    askable = fields.health(spec, server, fields.ports(spec, pod, targets, endpoint))
    fields.environment(spec, server)
    fields.volumes(spec, pod)
    fields.surroundings(spec, template)
    # Ours would restart a server that was never restarted, or ask a path that it may not have.
    server |= {name: None for name in PROBES if name not in server and (name == "livenessProbe" or not askable)}
    if not (askable or server["readinessProbe"]):
        endpoint.notes.append(
            "it has no readiness probe, so a pod takes traffic before its model is loaded; set health_check_path, "
            "and take the null probes out of pod_patch"
        )
    template["metadata"] = {key: value for key, value in template["metadata"].items() if value}
    if patch := _patch(_rendered(spec), template):
        spec["pod_patch"] = patch
    rendered = _rendered(spec)
    endpoint.lost += [f"the pod's {path.removeprefix('.')}" for path in _lacking(rendered, template, "")]
    if added := _additions(spec, pod, rendered["spec"]):
        endpoint.notes.append(f"inferfleet adds {added}")
    return spec
