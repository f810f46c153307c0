"""Kubernetes quantities, and what a pod requests."""

import re
from decimal import Decimal

from inferfleet.model.base import Json

_QUANTITY = re.compile(r"(?a)([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_SCALE: dict[str | None, Decimal] = {
    None: Decimal(1),
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("num.kMGTPE", -3)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


def quantity(written: str | float) -> float:
    found = _QUANTITY.fullmatch(str(written))
    if not found:
        raise ValueError(f"{written!r} is not a quantity")
    return float(Decimal(found[1]) * _SCALE[found[2]])


def request_of(container: Json, resource: str) -> float:
    resources = container.get("resources") or {}
    return quantity(((resources.get("limits") or {}) | (resources.get("requests") or {})).get(resource, 0))


def requested(pod: Json, resource: str) -> float:
    """Counts a pod's request as the scheduler does: sidecars add up, and other init containers run one at a time."""
    sidecars = peak = 0.0
    for container in pod["spec"].get("initContainers") or []:
        amount = request_of(container, resource)
        peak = max(peak, sidecars + amount)
        if container.get("restartPolicy") == "Always":
            sidecars += amount
    return max(peak, sidecars + sum(request_of(container, resource) for container in pod["spec"]["containers"]))
