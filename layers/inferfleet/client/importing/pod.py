"""A pod template as a spec: fields where there are any, and a patch for what rendering those still lacks."""

import re
from typing import Any

from inferfleet.client.errors import InferfleetError
from inferfleet.client.importing import fields
from inferfleet.client.importing.result import STRICTEST, Imported
from inferfleet.decide.render.patches import PROBES, by_name, differences
from inferfleet.decide.render.pod import render, revision_of
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import Json
from inferfleet.model.image import Image
from inferfleet.model.names import is_reserved

# These parts must end up exactly as the original has them, so the patch removes what our rendering adds.
_WHOLE = (*PROBES, "preStop", "env", "volumes", "volumeMounts")


def _rendered(spec: Json) -> Json:
    settings = Settings.model_validate(STRICTEST)
    return render("any", revision_of("any", "any", Spec.model_validate(spec)), settings, settings.home_region).template


def _patch(ours: Any, wanted: Any, whole: bool = False) -> Any:
    """Returns the patch that gives `ours` all of `wanted`. With `whole`, it also removes what `wanted` lacks."""
    if isinstance(ours, dict) and isinstance(wanted, dict):
        patch: Json = dict.fromkeys(sorted(ours.keys() - wanted.keys())) if whole else {}
        for key, value in wanted.items():
            if key not in ours:
                patch |= {} if value in (None, []) else {key: value}
            elif ours[key] != value and (part := _patch(ours[key], value, whole or key in _WHOLE)) not in ({}, []):
                patch[key] = part
        return patch
    if (present := by_name(ours)) and by_name(wanted):
        parts = [(one["name"], _patch(present.get(one["name"]), one, whole)) for one in wanted]
        return [{"name": name} | part for name, part in parts if part]
    return wanted


def _lacking(ours: Json, wanted: Json) -> list[str]:
    """Returns the paths of what `wanted` has and `ours` does not. A mount is named once, as a whole."""
    paths = (path for path, value in differences(ours, wanted) if value not in (None, []))
    return list(dict.fromkeys(re.sub(r"(volumeMounts\[.*\]).*", r"\1", path) for path in paths))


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
    """`template` must come from `tidied`. This function changes it, moving its fields into the spec."""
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
    # Our default probes could restart a server that had no liveness probe, or ask a path that it lacks.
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
    endpoint.lost += [f"the pod's {path}" for path in _lacking(rendered, template)]
    if added := _additions(spec, pod, rendered["spec"]):
        endpoint.notes.append(f"inferfleet adds {added}")
    return spec
