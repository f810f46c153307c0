"""What `inferfleet doctor` finds."""

from typing import Literal

from pydantic import BaseModel

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import Resources

ClusterFunction = Literal["reconcile", "survey"]
Outcome = Literal["pass", "fail", "unknown", "unused"]

# Each function has a role, an access entry and RBAC of its own, so each is checked by itself.
CHECKS: dict[ClusterFunction, tuple[str, ...]] = {
    "reconcile": (
        "route home",
        "reach",
        "access entry",
        "rbac",
        "gateway",
        "idle timeout",
        "gpu pools",
        "disks",
        "pod identity",
        "volume claim",
    ),
    "survey": ("route home", "reach", "access entry", "rbac", "pod proxy", "router"),
}


class CheckResult(BaseModel, frozen=True):
    outcome: Outcome
    """`unknown`: the check could not be made. `unused`: the settings do not ask for what it checks."""
    message: str
    fix: str | None = None


class Check(CheckResult, frozen=True):
    region: str
    cluster: str | None = None
    function: ClusterFunction | Literal["operate"]
    check: str


def passed(message: str) -> CheckResult:
    return CheckResult(outcome="pass", message=message)


def failed(message: str, fix: str) -> CheckResult:
    return CheckResult(outcome="fail", message=message, fix=fix)


def unknown(message: str, fix: str | None = None) -> CheckResult:
    return CheckResult(outcome="unknown", message=message, fix=fix)


def unused(message: str) -> CheckResult:
    return CheckResult(outcome="unused", message=message)


def completed(
    settings: Settings, cluster: str, function: ClusterFunction, found: dict[str, list[CheckResult]]
) -> list[Check]:
    """Lists all the function's checks. One that was not reached is unknown, and names the check that blocked it."""
    blocked = [unknown(f"not checked: it needs `{list(found)[-1]}` to pass")]
    return [
        Check(
            region=settings.region_of(cluster), cluster=cluster, function=function, check=name, **finding.model_dump()
        )
        for name in CHECKS[function]
        for finding in found.get(name, blocked)
    ]


def silent(settings: Settings, cluster: str, function: ClusterFunction, seconds: int) -> CheckResult:
    fix = (
        f"deploy {settings.stack(cluster)}, and read the log of {Resources(settings).function(function, cluster)} there"
    )
    if settings.clusters[cluster].vpc:
        fix = f"give the subnets in its `vpc` a NAT route, to reach DynamoDB in {settings.home_region}; or {fix}"
    return failed(f"no answer in {seconds} s: it is not deployed, or cannot reach the state table", fix)
