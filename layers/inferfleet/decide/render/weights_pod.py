"""The weight runtime's part of a pod, and the Jobs that run it alone."""

from dataclasses import dataclass
from functools import cache

from inferfleet.model.api.settings import Cluster, Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP
from inferfleet.model.names import CONFIG_MOUNT, DO_NOT_DISRUPT, MANIFEST_FILE, WEIGHTS_CONTAINER
from inferfleet.model.resources import Resources
from inferfleet.weights import shipping

RUNTIME_PREFIX = "inferfleet-weights-"
RUNTIME, VIEW = "/opt/inferfleet", "/weights/view"
SHARED, NODE, SCRATCH = "/weights/shared", "/weights/node", "/weights/scratch"
# The runtime gets these variables of the engine's, so that it reaches the source as the engine would.
_PASSED_ON = ("HF_TOKEN", "HF_ENDPOINT", "HTTPS_PROXY", "NO_PROXY", "AWS_")
_SMALL = {"requests": {"cpu": "10m", "memory": "64Mi"}}
# There is no CPU limit, so that hashing takes whatever cores the node has idle.
_FETCHING = {"requests": {"cpu": "100m", "memory": "256Mi"}}


@cache
def runtime_files() -> dict[str, str]:
    return shipping.files()


def runtime_name() -> str:
    return RUNTIME_PREFIX + shipping.digest(runtime_files())


def runtime_config_map(name: str, namespace: str) -> Json:
    """All endpoints of a namespace share this ConfigMap, so it carries no endpoint's labels."""
    head = {"apiVersion": CONFIG_MAP.api_version, "kind": CONFIG_MAP.name}
    return head | {"metadata": {"name": name, "namespace": namespace}, "immutable": True, "data": runtime_files()}


@dataclass(frozen=True)
class Caches:
    """Where one cluster's pods keep weights, best first."""

    settings: Settings
    cluster_id: str

    @property
    def cluster(self) -> Cluster:
        return self.settings.clusters[self.cluster_id]

    @property
    def account(self) -> str:
        return Resources(self.settings).weights_account

    @property
    def shared(self) -> list[Json]:
        claimed = self.cluster.model_claim
        return [{"name": "models", "mountPath": SHARED, "subPath": "inferfleet-weights"}] if claimed else []

    @property
    def mounts(self) -> list[Json]:
        on_node = self.cluster.weights_host_path
        node = [{"name": "weights-node", "mountPath": NODE}] if on_node else []
        return [*self.shared, *node, {"name": "weights-scratch", "mountPath": SCRATCH}]

    @property
    def volumes(self) -> list[Json]:
        """The shared claim's volume is left out, because the pod may have it already."""
        host_path = {"path": self.cluster.weights_host_path, "type": "DirectoryOrCreate"}
        return [
            _runtime_volume(),
            {"name": "weights-view", "emptyDir": {}},
            {"name": "weights-scratch", "emptyDir": {}},
            *([{"name": "weights-node", "hostPath": host_path}] if host_path["path"] else []),
        ]

    def container(self, name: str, verb: str, mounts: list[Json], *arguments: str, **fields: object) -> Json:
        caches = [
            word
            for mount in mounts
            if mount["mountPath"] in (SHARED, NODE, SCRATCH)
            for word in ("--cache", mount["mountPath"])
        ]
        return {
            "name": name,
            "image": self.settings.weights.image or shipping.IMAGE,
            "command": shipping.command(RUNTIME),
            "args": [verb, *caches, *arguments],
            "volumeMounts": [{"name": "weights-runtime", "mountPath": RUNTIME, "readOnly": True}, *mounts],
            "resources": _FETCHING,
            **{field: value for field, value in fields.items() if value},
        }

    def fetching(self, timeout: int) -> list[str]:
        limits, options = self.settings.weights, ["--timeout", str(timeout)]
        if mirror := Resources(self.settings).mirror_url(self.cluster_id):
            options += ["--mirror", mirror]
        sizes = {"--max-model-bytes": limits.max_model_size, "--max-store-bytes": limits.max_store_size}
        for flag, size in (sizes | {"--min-free-bytes": limits.min_free_size}).items():
            options += [flag, size] if size else []
        return options

    def env(self, of_server: list[Json]) -> list[Json]:
        hub = self.settings.weights.hub_endpoint
        ours = {
            "AWS_DEFAULT_REGION": self.settings.region_of(self.cluster_id),
            "AWS_EC2_METADATA_DISABLED": "true",
            **({"HF_ENDPOINT": hub} if hub else {}),
        }
        theirs = [variable for variable in of_server if variable["name"].startswith(_PASSED_ON)]
        named = {variable["name"] for variable in theirs}
        return [
            {"name": "POD_UID", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.uid"}}},
            *({"name": name, "value": value} for name, value in ours.items() if name not in named),
            *theirs,
        ]


def _runtime_volume() -> Json:
    return {"name": "weights-runtime", "configMap": {"name": runtime_name()}}


_MANIFEST = ("--manifest", f"{CONFIG_MOUNT}/{MANIFEST_FILE}")
_OWN_FILES = {"name": "inferfleet", "mountPath": CONFIG_MOUNT, "readOnly": True}
_VIEW = {"name": "weights-view", "mountPath": VIEW}


def init_containers(caches: Caches, server: Json, mode: str, timeout: int) -> list[Json]:
    """The lease's sidecar starts first, so that the download cannot be evicted before the engine starts."""
    mounts, env = [_OWN_FILES, *caches.mounts], caches.env(server["env"])
    resolving = (*_MANIFEST, "--view", VIEW, "--mode", mode, *caches.fetching(timeout))
    return [
        caches.container(
            "weights-lease", "hold", mounts, *_MANIFEST, env=env[:1], restartPolicy="Always", resources=_SMALL
        ),
        caches.container(
            WEIGHTS_CONTAINER, "resolve", [*mounts, _VIEW], *resolving, env=env, envFrom=server["envFrom"]
        ),
    ]


def server_mounts(caches: Caches) -> list[Json]:
    return [_VIEW, *(mount | {"readOnly": True} for mount in caches.mounts)]


def _job(caches: Caches, container: Json, labels: dict[str, str], account: str | None, *volumes: Json) -> Json:
    claim = {"name": "models", "persistentVolumeClaim": {"claimName": caches.cluster.model_claim}}
    pod = {
        "restartPolicy": "Never",
        "serviceAccountName": account or caches.account,
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [_runtime_volume(), claim, *volumes],
    }
    return {"backoffLimit": 2, "template": {"metadata": {"labels": labels, "annotations": DO_NOT_DISRUPT}, "spec": pod}}


def prefetch_job(
    caches: Caches, server: Json, labels: dict[str, str], account: str | None, files: Json, timeout: int
) -> Json | None:
    """Returns None if the cluster has no shared cache. `files` is the volume with the revision's manifest."""
    if not caches.shared:
        return None
    arguments = (*_MANIFEST, *caches.fetching(timeout))
    mounts, env = [_OWN_FILES, *caches.shared], caches.env(server["env"])
    container = caches.container("prefetch", "prefetch", mounts, *arguments, env=env, envFrom=server["envFrom"])
    return _job(caches, container, labels, account, files)


def cache_job(settings: Settings, cluster_id: str, labels: dict[str, str], verb: str, arguments: list[str]) -> Json:
    caches = Caches(settings, cluster_id)
    job = _job(caches, caches.container(verb, verb, caches.shared, *arguments), labels, None)
    return job | {"backoffLimit": 0, "ttlSecondsAfterFinished": 600, "activeDeadlineSeconds": 6 * 3600}
