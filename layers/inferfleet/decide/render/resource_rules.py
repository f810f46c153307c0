"""Kubernetes' rules for requests and limits, so that `validate` refuses what a cluster would."""

from collections.abc import Iterator

from inferfleet.decide.render.patches import by_name
from inferfleet.model.base import Json, as_map
from inferfleet.model.names import SERVER
from inferfleet.model.quantities import quantity


def _problem(name: str, request: object, limit: object) -> str | None:
    # Only CPU, memory and storage can be overcommitted.
    exact = name.startswith("hugepages-") or ("/" in name and "kubernetes.io/" not in name)
    if limit is None:
        return "needs a limit of the same amount" if exact else None
    try:
        excess = quantity(str(request).strip()) - quantity(str(limit).strip())
    except ValueError:
        return "must be a quantity, and so must its limit: 2, 500m or 16Gi"
    if exact and excess:
        return f"is {request}, but must equal its limit, {limit}"
    return f"is {request}, which is above its limit, {limit}" if excess > 0 else None


def amount_problems(holder: Json) -> list[str]:
    requests, limits = (as_map(as_map(holder.get("resources")).get(side)) for side in ("requests", "limits"))
    found = {name: _problem(name, request, limits.get(name)) for name, request in requests.items()}
    return [f"resources.requests.{name}: {problem}" for name, problem in found.items() if problem]


def resource_problems(template: Json, unpatched: Json) -> Iterator[str]:
    """Yields `field: cause` lines. `unpatched` has the server's resources before `pod_patch`, to tell whom to blame."""
    pod, of_spec = as_map(template.get("spec")), amount_problems({"resources": unpatched})
    yield from (f"spec.pod_patch.spec.{problem}" for problem in amount_problems(pod))
    for kind in ("containers", "initContainers"):
        for name, container in (by_name(pod.get(kind)) or {}).items():
            for problem in amount_problems(container):
                own = name == SERVER and problem in of_spec
                yield f"spec.{problem}" if own else f"spec.pod_patch.spec.{kind}[{name}].{problem}"
