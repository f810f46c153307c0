"""What an installation lets a pod be. This judges the final, patched pod."""

from collections.abc import Iterator
from typing import Any

from inferfleet.decide.render.nodes import is_pre_ampere
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES, Engine
from inferfleet.model.image import Image
from inferfleet.model.names import SERVER, SERVES, is_reserved
from inferfleet.model.state.assignment import Rendering

NEEDS_AMPERE = "SGLang needs an Ampere or newer GPU; choose a family such as g5, g6, g6e, p4d or p5"

# Pod Security's `baseline` level admits these capabilities and sysctls.
_CAPABILITIES = [
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
]
_SYSCTLS = [
    "kernel.shm_rmid_forced",
    *(f"net.ipv4.{name}" for name in ("ip_local_port_range", "ip_local_reserved_ports", "ip_unprivileged_port_start")),
    *(f"net.ipv4.{name}" for name in ("ping_group_range", "tcp_syncookies", "tcp_fin_timeout", "tcp_keepalive_time")),
    *(f"net.ipv4.{name}" for name in ("tcp_keepalive_intvl", "tcp_keepalive_probes")),
]
_CONTAINERS = ("containers.*", "initContainers.*", "ephemeralContainers.*")
_SECURITY: dict[str, list[Any]] = {
    "privileged": [False],
    "capabilities.add.*": _CAPABILITIES,
    "procMount": ["Default"],
    "windowsOptions.hostProcess": [False],
    "seccompProfile.type": ["RuntimeDefault", "Localhost"],
    "appArmorProfile.type": ["RuntimeDefault", "Localhost"],
    "seLinuxOptions.type": ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"],
    "seLinuxOptions.user": [""],
    "seLinuxOptions.role": [""],
    "sysctls.*.name": _SYSCTLS,
}
# Each row has a privilege, a path in the pod, and the values there that do not need the privilege.
_BASELINE: list[tuple[str, str, list[Any]]] = [
    *(("host_namespaces", name, [False]) for name in ("hostNetwork", "hostPID", "hostIPC")),
    *(("host_namespaces", f"{container}.ports.*.hostPort", [0]) for container in _CONTAINERS),
    ("host_path", "volumes.*.hostPath", []),
    *(
        ("privileged", f"{owner}securityContext.{path}", harmless)
        for owner in ("", *(f"{container}." for container in _CONTAINERS))
        for path, harmless in _SECURITY.items()
    ),
]


def values_at(value: Any, path: str) -> Iterator[Any]:
    """Everything at a dotted path, where `*` is each entry of a list. A patch may have any shape."""
    step, _, rest = path.partition(".")
    if step == "*":
        children = value if isinstance(value, list) else []
    else:
        children = [value[step]] if isinstance(value, dict) and value.get(step) is not None else []
    for child in children:
        yield from values_at(child, rest) if rest else [child]


def registry_problem(reference: str, settings: Settings) -> str | None:
    if not settings.allowed_registries or any(map(Image.parse(reference).is_from, settings.allowed_registries)):
        return None
    return f"{reference} is not from an allowed registry: {', '.join(settings.allowed_registries)}"


def _image_problem(reference: Any, settings: Settings) -> str | None:
    try:
        Image.parse(str(reference))
    except ValueError as invalid:
        return f"spec.pod_patch: an image {invalid}"
    return (problem := registry_problem(str(reference), settings)) and f"spec.image: {problem}"


def account_problems(account: Any, settings: Settings) -> Iterator[str]:
    allowed = ["default", *settings.allowed_service_accounts]
    if account not in allowed:
        yield f"spec.service_account: {account} is not allowed; the allowed ones are {', '.join(allowed)}"


def breaches(rendering: Rendering, labels: dict[str, str], settings: Settings) -> Iterator[str]:
    """One `field: cause` line for each rule that a pod breaks; `labels` are the ones that a serving pod must carry."""
    engine = ENGINES[rendering.framework]
    yield from _breaches(rendering.template, labels, engine, settings)
    if rendering.gang:
        silent = {label: value for label, value in labels.items() if label != SERVES}
        yield from _breaches(rendering.gang.worker, silent, engine, settings)


def _breaches(template: Json, labels: dict[str, str], engine: Engine, settings: Settings) -> Iterator[str]:
    pod, metadata = template.get("spec"), template.get("metadata", {})
    carried, annotations = metadata.get("labels"), metadata.get("annotations", {})
    if not isinstance(carried, dict) or {k: v for k, v in carried.items() if is_reserved(k)} != labels:
        yield "spec.pod_patch: must not change inferfleet's labels"
    first = next(values_at(pod, "containers.*"), None)
    if next(values_at(first, "name"), None) != SERVER:
        yield f"spec.pod_patch: give every container a name; the serving one is {SERVER}"
    needed = [(need, path) for need, path, harmless in _BASELINE for v in values_at(pod, path) if v not in harmless]
    if isinstance(annotations, dict):
        needed += [("privileged", key) for key, v in annotations.items() if "apparmor" in key and v == "unconfined"]
    for privilege, path in needed:
        if privilege not in settings.allowed_pod_privileges:
            yield f"spec.pod_patch: {path} needs `{privilege}` in the installation's allowed_pod_privileges"
    for account in (*values_at(pod, "serviceAccountName"), *values_at(pod, "serviceAccount")):
        yield from account_problems(account, settings)
    for path in (*(f"{container}.image" for container in _CONTAINERS), "volumes.*.image.reference"):
        yield from filter(None, (_image_problem(reference, settings) for reference in values_at(pod, path)))
    selector = next(values_at(pod, "nodeSelector"), None)
    if engine.needs_ampere and isinstance(selector, dict):
        for label, value in selector.items():
            if is_pre_ampere(label, str(value)):
                yield f"spec.node_selector: {value} is too old. {NEEDS_AMPERE}"
