"""The Job that runs checks: our own program first, and then each of the user's containers in turn."""

import base64
import json
from functools import cache

from inferfleet.checks import shipping
from inferfleet.checks.plan import PLAN_VARIABLE, Plan
from inferfleet.decide.cluster.checks.arms import arm_of, same_weights
from inferfleet.decide.render.pod import env_list, filled, user_volumes
from inferfleet.model.api.checks import Check
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json
from inferfleet.model.kinds import CONFIG_MAP, JOB, Ref
from inferfleet.model.names import CHECK, DO_NOT_DISRUPT, digest
from inferfleet.model.state.assignment import Rendering
from inferfleet.model.state.checks import CheckPolicy
from inferfleet.weights.shipping import IMAGE

PROGRAM = "checks"
PROGRAM_SECONDS = 1800
# A node may have to be launched, and large images pulled.
START_SECONDS = 1800
# A Job that has failed is kept this long for its logs.
KEPT_SECONDS = 3600
_MOUNT = "/opt/inferfleet"
# These suit the strictest Pod Security level, and a quota that demands limits.
_CONFINED = {
    "securityContext": {
        "runAsNonRoot": True,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
    "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}},
}

Pods = tuple[Rendering, list[str]]
"""A revision, and the addresses of some of its pods."""


@cache
def _program_files() -> dict[str, str]:
    return {shipping.FILE: base64.b64encode(shipping.archive()).decode()}


@cache
def _program_name() -> str:
    return f"inferfleet-checks-{digest(_program_files())}"


def program_config_map(namespace: str) -> Json:
    """All endpoints of a namespace share this ConfigMap, so it carries no endpoint's labels."""
    metadata = {"name": _program_name(), "namespace": namespace}
    return CONFIG_MAP.header | {"metadata": metadata, "immutable": True, "binaryData": _program_files()}


def job_ref(endpoint: str, namespace: str, *identity: object) -> Ref:
    return Ref(JOB, namespace, f"{endpoint[:40].rstrip('-')}-check-{digest([endpoint, *identity])}")


def container_checks(policy: CheckPolicy) -> dict[str, Check]:
    """By the name of its container. A check's own name need not be one that Kubernetes allows."""
    return {f"check-{index}": check for index, check in enumerate(policy.own) if check.container}


def needs_program(policy: CheckPolicy) -> bool:
    return "all" not in policy.builtin.skip or any(check.request for check in policy.own)


def program(settings: Settings, policy: CheckPolicy, candidate: Pods, stable: Pods | None, *, every_pod: bool) -> Json:
    builtin, requests, headers = policy.builtin, [], dict[str, str | SecretKey]()
    for index, check in enumerate(one for one in policy.own if one.request):
        assert check.request
        names = {name: f"HEADER_{index}_{number}" for number, name in enumerate(check.request.headers)}
        headers |= {
            names[name]: _literal(value) if isinstance(value, str) else value
            for name, value in check.request.headers.items()
        }
        requests.append(check.model_dump(mode="json", exclude={"container"}))
        requests[-1]["request"]["headers"] = names
    ours, our_keys = arm_of(*candidate, "CANDIDATE_", builtin.api_key)
    theirs, their_keys = arm_of(*stable, "STABLE_", builtin.api_key) if stable else (None, {"env": [], "envFrom": []})
    plan = Plan(
        candidate=ours,
        stable=theirs,
        every_pod=every_pod,
        same_weights=every_pod or (stable is not None and same_weights(candidate[0], stable[0])),
        skip=list(builtin.skip),
        tolerance=builtin.tolerance,
        min_similarity=builtin.min_similarity,
        timeout_seconds=builtin.timeout_seconds,
        requests=requests,
    )
    written = _literal(json.dumps(plan._asdict(), ensure_ascii=False, separators=(",", ":")))
    return filled(
        {
            "name": PROGRAM,
            "image": settings.weights.image or IMAGE,
            "command": ["python3", "-I", "-B", f"{_MOUNT}/{shipping.FILE}"],
            "env": [*env_list({PLAN_VARIABLE: written} | headers), *our_keys["env"], *their_keys["env"]],
            "envFrom": [*our_keys["envFrom"], *their_keys["envFrom"]],
            "volumeMounts": [{"name": PROGRAM, "mountPath": _MOUNT, "readOnly": True}],
            **_CONFINED,
        }
    )


def _literal(text: str) -> str:
    """Kubernetes would otherwise fill in a `$(NAME)` of the user's text."""
    return text.replace("$", "$$")


def _url(pods: Pods) -> str:
    rendering, (host,) = pods
    return f"http://[{host}]:{rendering.port}" if ":" in host else f"http://{host}:{rendering.port}"


def job(
    ref: Ref, labels: dict[str, str], first: Json | None, checks: dict[str, Check], candidate: Pods, stable: Pods | None
) -> Json:
    """`first` is the `program`, if that is to run. The pod has none of the labels by which serving pods are found."""
    serving, containers, seconds = candidate[0].template["spec"], [first] if first else [], PROGRAM_SECONDS
    volumes: list[Json] = [{"name": PROGRAM, "configMap": {"name": _program_name()}}] if first else []
    for name, container in ((name, check.container) for name, check in checks.items() if check.container):
        urls = {"INFERFLEET_CANDIDATE_URL": _url(candidate)} | (
            {"INFERFLEET_STABLE_URL": _url(stable)} if stable else {}
        )
        limits = container.resources.limits
        requests = {
            resource: amount for resource, amount in (("cpu", "100m"), ("memory", "256Mi")) if resource not in limits
        }
        containers.append(
            filled(
                {
                    "name": name,
                    "image": container.image,
                    "command": container.command,
                    "args": container.args,
                    "env": env_list(container.env | urls),
                    "volumeMounts": user_volumes(container.volumes, volumes, name),
                    "resources": filled({"requests": requests | container.resources.requests, "limits": limits}),
                }
            )
        )
        seconds += container.timeout_seconds
    pod = {
        "restartPolicy": "Never",
        "initContainers": containers[:-1],
        "containers": containers[-1:],
        "volumes": volumes,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 5,
        # With the server's tolerations it also runs in a cluster that has only GPU nodes.
        **{field: serving.get(field) for field in ("tolerations", "imagePullSecrets", "serviceAccountName")},
    }
    template = {"metadata": {"labels": {CHECK: ref.name}, "annotations": DO_NOT_DISRUPT}, "spec": filled(pod)}
    return JOB.header | {
        "metadata": {"name": ref.name, "namespace": ref.namespace, "labels": labels | {CHECK: ref.name}},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": START_SECONDS + seconds,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": template,
        },
    }
