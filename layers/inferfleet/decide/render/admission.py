"""Whether an item is acceptable, and if not, everything that is wrong with it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from inferfleet.decide.render.arguments import MODELS_MOUNT, has_own_command, launch, names_own_model, takes_queued_flag
from inferfleet.decide.render.nodes import DEVICES, INSTANCE_TYPE, is_pre_ampere
from inferfleet.decide.render.patches import merge
from inferfleet.decide.render.pod import pod_labels, render, revision_of, server_resources
from inferfleet.decide.render.pod_policy import NEEDS_AMPERE, account_problems, breaches, registry_problem
from inferfleet.decide.render.resource_rules import amount_problems, resource_problems
from inferfleet.decide.render.weights_pod import NODE, SCRATCH, SHARED, VIEW
from inferfleet.model.api.checks import Check
from inferfleet.model.api.item import INTENT, Item
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.spec import EVERYWHERE, Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.base import problems
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.names import CONFIG_MOUNT, SERVER, SERVICE_PORT, SERVING_PORT
from inferfleet.router.table import API_PATH, OWN_PATH

MAX_INTENT_BYTES = 64 * 1024


def _router_problems(spec: Spec, *, router: bool) -> Iterator[str]:
    """Without the router, only an engine's own flags can limit its requests."""
    engine = spec.engine
    for field, flags, by_router in (
        ("max_ongoing_requests", engine.ongoing_flags, router),
        ("max_queued_requests", takes_queued_flag(spec), router and spec.max_ongoing_requests),
    ):
        if getattr(spec, field) and not by_router and (has_own_command(spec) or not flags):
            lacking = f"this release of {spec.preset}" if engine.queued_flag_since else spec.preset
            cause = "with command no flag is passed" if flags else f"{lacking} has no such limit"
            yield f"spec.{field}: {cause}; it needs {'max_ongoing_requests' if router else 'the setting `router`'}"
    for field in ("routing", "logging") if not router else ():
        if getattr(spec, field) != Spec.model_fields[field].default:
            yield f"spec.{field}: is carried out by the router, and the setting `router` is off"
    if spec.routing.forward_to and not spec.routing.forward:
        yield "spec.routing.forward_to: has no effect while forward is false"
    if spec.logging.sample_rate < 1 and spec.logging.access_log != "all":
        yield "spec.logging.sample_rate: is only for access_log `all`"


def _spec_problems(spec: Spec) -> Iterator[str]:
    engine = spec.engine
    if spec.gang and engine.model_flags and not engine.gang_flags and not spec.command:
        yield f"spec.gang: {spec.preset} has no multi-node preset; give a command that uses the LWS_ variables"
    if spec.gang and spec.max_replicas_per_node:
        yield "spec.max_replicas_per_node: a gang's replicas span nodes; use gang.placement"
    if (spec.weights.mode == "required" or spec.weights.files or spec.weights.refresh) and not spec.model_source:
        yield "spec.weights: there is no model_source to fetch"
    if spec.weights.files and spec.weights.mode == "disabled":
        yield "spec.weights.files: with mode disabled the engine chooses the files"
    if spec.replicas is None and not spec.scaling:
        yield "spec.replicas: is auto, but autoscaling.enabled is false"
    mixed = "mixed" in (spec.capacity_type, *(one.capacity_type for one in spec.region_overrides.values()))
    if "on_demand_base" in spec.model_fields_set and not mixed:
        yield "spec.on_demand_base: is only for capacity_type mixed"
    if engine.needs_ampere and spec.gpu_type and is_pre_ampere(INSTANCE_TYPE, spec.gpu_type):
        yield f"spec.gpu_type: {spec.gpu_type} is too old. {NEEDS_AMPERE}"
    for side, amounts in (("requests", spec.resources.requests), ("limits", spec.resources.limits)):
        for accelerator, device in DEVICES.items():
            expected = str(spec.gpu_count if accelerator == spec.accelerator else 0)
            if amounts.get(device, expected) != expected:
                yield f"spec.resources.{side}.{device}: differs from gpu_count and accelerator; set those instead"
    if spec.model_source and engine.model_flags and not spec.command:
        if is_s3(spec.model_source) and engine.s3_flags is None and spec.weights.mode == "disabled":
            yield f"spec.model_source: {spec.preset} cannot load from S3 with weights disabled"
        if not is_s3(spec.model_source) and not engine.loads_hub:
            yield f"spec.model_source: {spec.preset} cannot load a Hugging Face id; use s3://, or model_path"
    taken: list[object] = [SERVING_PORT, (SERVICE_PORT, "tcp"), (launch(spec).port, "tcp")]
    for index, port in enumerate(spec.extra_ports):
        if port.name in taken or (port.port, port.protocol) in taken:
            yield f"spec.extra_ports[{index}]: its name or number is in use, as are {SERVING_PORT} and {SERVICE_PORT}"
        taken += [port.name, (port.port, port.protocol)]
    mounted = ["/dev/shm", CONFIG_MOUNT, VIEW, SHARED, NODE, SCRATCH, *([MODELS_MOUNT] if spec.model_path else [])]
    for index, volume in enumerate(spec.volumes):
        if volume.mount_path in mounted:
            yield f"spec.volumes[{index}].mount_path: something is mounted at {volume.mount_path} already"
        mounted.append(volume.mount_path)


def _pod_problems(spec: Spec, regions: list[str], settings: Settings | None) -> Iterator[str]:
    yield from _router_problems(spec, router=settings is None or settings.router.enabled)
    yield from _spec_problems(spec)
    amounts = server_resources(spec)
    # Rendering needs the settings, but the server's resources do not, so `validate` can check them too.
    outline = {"spec": {"containers": [{"name": SERVER, "resources": amounts}]}}
    yield from resource_problems(merge(outline, spec.pod_patch), amounts)
    if settings is None:
        return
    revision = revision_of("endpoint", "namespace", spec)
    if spec.service_account:
        # The prefetch Job runs as this account even if a patch gives the serving pod another.
        yield from account_problems(spec.service_account, settings)
    if spec.weights.mode == "required" and not settings.weights.allows(spec.model_source or ""):
        yield f"spec.model_source: the allowed buckets are {', '.join(settings.weights.allowed_buckets) or 'none'}"
    if spec.scaling:
        yield from spec.scaling.refusals(spec.preset, settings.allows_queue, router=settings.router.enabled)
    for region in spec.region_overrides.keys() - settings.clusters_in.keys():
        yield f"spec.region_overrides.{region}: there is no cluster in that region"
    for region in spec.restart.keys() - {EVERYWHERE, *settings.clusters_in}:
        yield f"spec.restart.{region}: there is no cluster in that region"
    for region in regions or list(settings.clusters_in)[:1]:
        clusters = settings.clusters_in[region]
        hosts = [id for id in clusters if settings.clusters[id].model_claim or not spec.model_path]
        if regions and not hosts:
            yield f"spec.model_path: the cluster in {region} has no model_claim in the settings"
        labels = pod_labels(settings.installation, "endpoint", revision.id, spec.in_region(region))
        for cluster in hosts or clusters:
            rendering = render("endpoint", revision, settings, cluster)
            yield from breaches(rendering, labels, settings)
            yield from resource_problems(rendering.template, amounts)


def _deployment_problems(spec: Spec, regions: list[str], settings: Settings | None) -> list[str]:
    found = list(_pod_problems(spec, regions, settings))
    if spec.canary:
        of_canary = _pod_problems(spec.as_canary(), regions, settings)
        found += [line.replace("spec.", "spec.canary.", 1) for line in of_canary if line not in found]
        if spec.canary.model_source and names_own_model(spec.as_canary()):
            found.append("spec.canary.model_source: args name the model already; give the canary its own args")
    return found


def _check_problems(checks: list[Check], settings: Settings | None) -> Iterator[str]:
    for index, container in enumerate(one.container for one in checks):
        if container:
            lines = amount_problems({"resources": container.resources.model_dump()})
            if settings and (refusal := registry_problem(container.image, settings)):
                lines.append(f"image: {refusal}")
            if len({volume.mount_path for volume in container.volumes}) < len(container.volumes):
                lines.append("volumes: two have the same mount_path")
            yield from (f"rollout.checks[{index}].container.{line}" for line in lines)


def check(raw: Mapping[str, Any], settings: Settings | None) -> tuple[Item | None, list[str]]:
    """The item, or its problems. Without settings, only what holds for every installation is checked."""
    size = 0
    for name in INTENT:
        try:
            size += len(json.dumps(raw.get(name), default=str, ensure_ascii=False).encode())
        except UnicodeEncodeError:
            return None, [f"{name}: has half of a surrogate pair, such as \\ud83d; write the character itself"]
    if size > MAX_INTENT_BYTES:
        return None, [
            f"spec: with labels and rollout it is {size // 1024} KB; the limit is {MAX_INTENT_BYTES // 1024} KB"
        ]
    item = None
    try:
        item = Item.model_validate(dict(raw), context=settings)
    except ValidationError as invalid:
        found = problems(invalid)
        with contextlib.suppress(ValidationError):
            found += _deployment_problems(Spec.model_validate(raw.get("spec")), [], settings)
    else:
        regions = item.target_regions
        if item.placement:
            regions = item.placement.allowed_regions or list(settings.clusters_in if settings else ())
        found = _deployment_problems(item.spec, regions, settings)
        if regions and (stray := [r for wave in item.rollout.waves for r in wave if r not in regions]):
            found.append(f"rollout: waves names {', '.join(stray)}, which placement cannot choose")
        found += item.placement.refusals(item.spec.gpu_count) if item.placement else []
        found += item.rollout.analysis.refusals(settings) if settings else []
        if settings and settings.router.enabled and f"{item.path}/".startswith((f"{API_PATH}/", f"{OWN_PATH}/")):
            found.append(f"ingress_path: {API_PATH} and {OWN_PATH} are the router's own")
        found += _check_problems(item.rollout.checks, settings)
    return None if found else item, list(dict.fromkeys(found))


def admit(raw: Mapping[str, Any], settings: Settings) -> Item:
    item, found = check(raw, settings)
    if item is None:
        raise FailureError(Code.INVALID_CONFIG, "; ".join(found))
    return item
