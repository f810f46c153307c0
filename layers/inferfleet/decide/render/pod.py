"""A revision's pod, for one cluster."""

import math
from collections.abc import Mapping

from inferfleet.decide.render import ray_serve
from inferfleet.decide.render.arguments import MODELS_MOUNT, Launch, has_own_command, launch, model_of
from inferfleet.decide.render.gang import HOST, ZONE, drop_leader_probes, gang_affinity, worker_hook
from inferfleet.decide.render.nodes import DEVICES, capacity_selector, scheduling
from inferfleet.decide.render.patches import merge
from inferfleet.decide.render.weights_pod import (
    VIEW,
    Caches,
    init_containers,
    prefetch_job,
    runtime_name,
    server_mounts,
)
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.pod import SecretKey, Volume
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.spec import Spec
from inferfleet.model.api.weights import is_s3
from inferfleet.model.base import Json, is_blank
from inferfleet.model.names import (
    CAPACITY,
    CONFIG_MOUNT,
    REVISION,
    SERVER,
    SERVES,
    SERVING_PORT,
    digest,
    owner_labels,
    revision_name,
)
from inferfleet.model.quantities import quantity
from inferfleet.model.state.assignment import Fetching, Gang, Rendering
from inferfleet.model.state.placement import Choice
from inferfleet.model.state.revision import Revision

# This preStop hook runs in the engine's image. It takes seconds to wait, the port and the gauges of open requests.
WAIT_UNTIL_IDLE = """\
import sys, time, urllib.request
wait, port, *gauges = sys.argv[1:]
time.sleep(int(wait))
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
while any(
    line.startswith((gauge + "{", gauge + " ")) and float(line.split()[-1])
    for line in get("http://127.0.0.1:" + port + "/metrics", timeout=20).read().decode().splitlines()
    for gauge in gauges
):
    time.sleep(1)
"""
# After the engine has drained, it needs this long to free the GPU and exit.
EXIT_SECONDS = 10
# If `minDomains` exceeds the number of nodes, the scheduler treats `maxSkew` as a limit of pods per node.
MORE_THAN_ANY_CLUSTER = 100_000
DISK = "ephemeral-storage"
_HARDWARE = {"minimum_vram_gb", "minimum_ram_gb", "architecture"}


def revision_of(
    endpoint: str, namespace: str, spec: Spec, placement: Placement | None = None, weights: str | None = None
) -> Revision:
    """The id covers the placement's hardware needs too. A refresh changes it only if it finds other weights."""
    spec = spec.model_copy(update={"model_name": None}) if spec.model_name == endpoint else spec
    unrefreshed = spec.model_copy(update={"weights": spec.weights.model_copy(update={"refresh": None})})
    named = unrefreshed.replace_fields() | ({"manifest": weights} if weights else {})
    named |= placement.model_dump(include=_HARDWARE, exclude_none=True) if placement else {}
    id, origin = (
        digest([endpoint, namespace, one]) for one in (named, {k: named[k] for k in named.keys() - {"restart"}})
    )
    fields = spec.replace_fields()
    return Revision(id=id, namespace=namespace, spec=fields, weights=weights, origin=origin if spec.restart else None)


def filled(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if not is_blank(value)}


def _env(spec: Spec, port: int) -> list[Json]:
    preset = dict(spec.engine.env)
    if spec.model_name and (has_own_command(spec) or not spec.engine.name_flags):
        preset[spec.engine.name_env] = spec.model_name
    if spec.engine.port_env:
        preset[spec.engine.port_env] = str(port)
    model, revision = model_of(spec)
    preset |= filled({"INFERFLEET_MODEL": model, "INFERFLEET_MODEL_REVISION": revision})
    return env_list({**preset, **spec.env})


def env_list(variables: Mapping[str, str | SecretKey]) -> list[Json]:
    # `$(NAME)` sees only earlier variables, and a map has no order: those that use it go last.
    return [
        {"name": name, "value": value}
        if isinstance(value, str)
        else {"name": name, "valueFrom": {"secretKeyRef": {"name": value.secret, "key": value.key}}}
        for name, value in sorted(variables.items(), key=lambda pair: ("$(" in str(pair[1]), pair[0]))
    ]


def server_resources(spec: Spec) -> Json:
    limits = dict(spec.resources.limits)
    defaults = {"cpu": "1", "memory": "4Gi"} if spec.gpu_count else {"cpu": "100m", "memory": "256Mi"}
    requests = {name: amount for name, amount in defaults.items() if name not in limits} | spec.resources.requests
    if spec.gpu_count:
        requests[DEVICES[spec.accelerator]] = limits[DEVICES[spec.accelerator]] = str(spec.gpu_count)
    return filled({"requests": requests, "limits": limits})


def _volumes(
    spec: Spec, model_claim: str | None, config_map: str, caches: Caches | None
) -> tuple[list[Json], list[Json]]:
    volumes: list[Json] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    mounts: list[Json] = [{"name": "shm", "mountPath": "/dev/shm"}]
    # The ConfigMap is always mounted, so that adding a `user_config` later needs no restart.
    volumes.append({"name": "inferfleet", "configMap": {"name": config_map, "optional": caches is None}})
    mounts.append({"name": "inferfleet", "mountPath": CONFIG_MOUNT, "readOnly": True})
    if caches:
        volumes += caches.volumes
        mounts += server_mounts(caches)
        if model_claim:
            _claimed(volumes, model_claim, "models")
    if spec.model_path and model_claim:
        mounts.append({"name": _claimed(volumes, model_claim, "models"), "mountPath": MODELS_MOUNT, "readOnly": True})
    return volumes, mounts + user_volumes(spec.volumes, volumes, "volume")


def _claimed(volumes: list[Json], claim: str, name: str) -> str:
    """The name of the claim's volume, which is added if need be. A pod with one claim under two names never starts."""
    source = {"claimName": claim}
    if known := next((one for one in volumes if one.get("persistentVolumeClaim") == source), None):
        return str(known["name"])
    volumes.append({"name": name, "persistentVolumeClaim": source})
    return name


def user_volumes(written: list[Volume], volumes: list[Json], prefix: str) -> list[Json]:
    """Adds them to the pod's `volumes`, and returns their mounts."""
    mounts = []
    for index, volume in enumerate(written):
        name = f"{prefix}-{index}"
        if volume.claim:
            name = _claimed(volumes, volume.claim, name)
        elif volume.config_map:
            volumes.append({"name": name, "configMap": {"name": volume.config_map}})
        else:
            volumes.append({"name": name, "secret": {"secretName": volume.secret}})
        mount = {"mountPath": volume.mount_path, "subPath": volume.sub_path, "readOnly": volume.read_only or None}
        mounts.append({"name": name, **filled(mount)})
    return mounts


def _probes(spec: Spec, path: str, port: int) -> Json:
    alive = {"httpGet": {"path": path, "port": port}}
    ready = ray_serve.readiness() if spec.preset == "ray-serve" and path == spec.engine.health_path else alive

    def probe(handler: Json, period: int, failures: int) -> Json:
        return {
            **handler,
            "periodSeconds": period,
            "timeoutSeconds": spec.health_check_timeout_s,
            "failureThreshold": failures,
        }

    period = spec.health_check_period_s
    starting = min(period, 2)
    return {
        "startupProbe": probe(ready, starting, math.ceil(spec.startup_timeout_seconds / starting)),
        "readinessProbe": probe(ready, period, 3),
        # A restart costs a model load, so a busy engine leaves the Service well before it is killed.
        "livenessProbe": probe(alive, period, 12),
    }


def _pre_stop(spec: Spec, started: Launch, seconds: int) -> Json:
    if spec.preset == "ray-serve":
        return ray_serve.pre_stop(seconds)
    if started.drains:
        return {"sleep": {"seconds": seconds}}
    return {"exec": {"command": ["python3", "-c", WAIT_UNTIL_IDLE, str(seconds), str(started.port), *spec.engine.busy]}}


def pod_labels(installation: str, endpoint: str, revision: str, spec: Spec) -> dict[str, str]:
    """Returns the labels of a serving pod."""
    mixed = {CAPACITY: "on-demand"} if spec.capacity_type == "mixed" else {}
    return owner_labels(installation, endpoint) | {REVISION: revision, SERVES: "true"} | mixed


def _spread(spec: Spec, own: dict[str, str], of_revision: dict[str, str]) -> list[Json]:
    if spec.gang:
        return []
    zones = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    spread = [zones | {"labelSelector": {"matchLabels": of_revision}}]
    if spec.max_replicas_per_node:
        nodes = {"topologyKey": HOST, "maxSkew": spec.max_replicas_per_node, "whenUnsatisfiable": "DoNotSchedule"}
        spread.append(
            nodes | {"minDomains": MORE_THAN_ANY_CLUSTER, "labelSelector": {"matchLabels": own | {SERVES: "true"}}}
        )
    return spread


def _container(spec: Spec, region: str, started: Launch, mounts: list[Json]) -> Json:
    return {
        "name": SERVER,
        "image": spec.region_image_uris.get(region, spec.image),
        "imagePullPolicy": spec.image_pull_policy,
        "command": started.command,
        "args": started.args,
        "env": _env(spec, started.port),
        "envFrom": [{"secretRef": {"name": name}} for name in spec.env_from_secrets],
        "resources": server_resources(spec),
        "volumeMounts": mounts,
    }


def _reading_pinned(spec: Spec, pinned: str) -> Spec:
    """Returns the spec with its source replaced by the pinned copy, which is what the engine is to load."""
    if not is_s3(spec.model_source):
        # Both variables are set because TGI reads only the older one.
        hub = dict.fromkeys(("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), spec.env.get("HF_HUB_CACHE", f"{VIEW}/hub"))
        return spec.model_copy(update={"model_source": pinned, "env": hub | spec.env})
    return spec.model_copy(update={"model_source": pinned})


def _requesting_disk(spec: Spec, weights_bytes: int, settings: Settings) -> Spec:
    """Without the request, the scheduler and Karpenter choose nodes whose disk the weights overflow."""
    resources = spec.resources
    if DISK in resources.requests or DISK in resources.limits:
        return spec
    needed = math.ceil((weights_bytes + quantity(settings.weights.min_free_size)) / (1 << 20))
    requests = resources.requests | {DISK: f"{needed}Mi"}
    return spec.model_copy(update={"resources": resources.model_copy(update={"requests": requests})})


def render(
    endpoint: str, revision: Revision, settings: Settings, cluster_id: str, choice: Choice | None = None
) -> Rendering:
    cluster, region = settings.clusters[cluster_id], settings.region_of(cluster_id)
    spec = Spec.model_validate(revision.spec).in_region(region)
    caches = Caches(settings, cluster_id) if revision.weights else None
    # The engine gets an S3 model as a local path, so it cannot fall back on loading the source itself.
    mode = "required" if is_s3(spec.model_source) else spec.weights.mode
    name = spec.model_name or endpoint
    # Callers of a model in S3 have known it by its address.
    names = [
        name,
        *([spec.model_source] if spec.model_source and revision.pinned_source and is_s3(spec.model_source) else []),
    ]
    spec = spec.model_copy(update={"model_name": name})
    spec = _reading_pinned(spec, revision.pinned_source) if revision.pinned_source else spec
    if revision.weights_bytes and not cluster.model_claim:
        spec = _requesting_disk(spec, revision.weights_bytes, settings)
    started, own = launch(spec, names), owner_labels(settings.installation, endpoint)
    labels, of_revision = pod_labels(settings.installation, endpoint, revision.id, spec), own | {REVISION: revision.id}
    health_path = spec.engine.health_path if spec.health_check_path == "/health" else spec.health_check_path
    volumes, mounts = _volumes(spec, cluster.model_claim, revision_name(endpoint, revision.id), caches)
    extra = [{"name": p.name, "port": p.port, "protocol": p.protocol.upper()} for p in spec.extra_ports]
    ports = [{"name": SERVING_PORT, "port": started.port, "protocol": "TCP"}, *extra]
    shutdown_seconds = settings.timings.pre_stop_seconds + spec.graceful_shutdown_timeout_s + EXIT_SECONDS
    pod: Json = {
        "volumes": volumes,
        "serviceAccountName": spec.service_account or (caches.account if caches else None),
        "automountServiceAccountToken": None if spec.service_account else False,
        "imagePullSecrets": [{"name": name} for name in spec.image_pull_secrets],
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": shutdown_seconds,
        "topologySpreadConstraints": _spread(spec, own, of_revision),
        **scheduling(spec, cluster.nodes, choice),
    }
    fetching = None
    if caches and revision.pin and revision.weights:
        engine, timeout = _container(spec, region, started, mounts), spec.startup_timeout_seconds
        pod["initContainers"] = init_containers(caches, engine, mode, timeout)
        files = next(volume for volume in volumes if volume["name"] == "inferfleet")
        job = prefetch_job(caches, engine, own, spec.service_account, files, timeout)
        fetching = Fetching(pin=revision.pin, identity=revision.weights, runtime=runtime_name(), prefetch=job)

    def template(container: Json, labels: dict[str, str]) -> Json:
        metadata = filled({"labels": labels, "annotations": spec.pod_annotations})
        return dict(
            merge({"metadata": metadata, "spec": filled({"containers": [filled(container)], **pod})}, spec.pod_patch)
        )

    gang = None
    if spec.gang:
        pod["affinity"] = pod["affinity"] | gang_affinity(spec.gang, of_revision)
        worker = _container(spec, region, launch(spec, names, worker=True), mounts) | {
            "lifecycle": {"preStop": worker_hook(started.port)}
        }
        silent = {label: value for label, value in labels.items() if label != SERVES}
        patched = drop_leader_probes(template(worker, silent))
        gang = Gang(size=spec.gang.size, timeout_seconds=spec.gang.timeout_seconds, worker=patched)
    server = _container(spec, region, started, mounts) | {
        "ports": [{"name": p["name"], "containerPort": p["port"], "protocol": p["protocol"]} for p in ports],
        **_probes(spec, health_path, started.port),
        "lifecycle": {"preStop": _pre_stop(spec, started, settings.timings.pre_stop_seconds)},
    }
    spot = {
        "metadata": {"labels": {CAPACITY: "spot"}},
        "spec": {"nodeSelector": capacity_selector(cluster.nodes, "spot")},
    }
    return Rendering(
        namespace=revision.namespace,
        framework=spec.preset,
        template=template(server, labels),
        port=started.port,
        extra_ports=extra,
        health_path=health_path,
        startup_seconds=spec.startup_timeout_seconds,
        shutdown_seconds=shutdown_seconds,
        gpus=spec.gpu_count * (gang.size if gang else 1),
        weights=fetching,
        gang=gang,
        spot=spot if spec.capacity_type == "mixed" else None,
    )
