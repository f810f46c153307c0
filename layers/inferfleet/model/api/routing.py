"""The item's `spec.routing` and `spec.logging`, which the router carries out."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from inferfleet.model.api.placement import ClusterRegions
from inferfleet.model.api.pod import UrlPath
from inferfleet.model.base import AnyCase, Real, SetOrList, Whole, Written, matching
from inferfleet.router.table import AccessLog, Policy

# A held request is silent, and an AWS load balancer cuts a silent connection after 60 s unless it is told otherwise.
WAKE_SECONDS, WAKE_SECONDS_BEHIND_ALB = 240, 55


def _underscored(value: Any) -> Any:
    return value.replace("-", "_") if isinstance(value, str) else value


def _level(value: Any) -> Any:
    """YAML reads `off` and `on` as false and true."""
    return {False: "none", True: "all"}[value] if isinstance(value, bool) else value


class Routing(Written):
    policy: Annotated[Policy, BeforeValidator(_underscored), AnyCase] = Field(
        "predicted_wait", description="How a pod is chosen. `predicted_wait` weighs what each has cached and queued."
    )
    session_header: Annotated[str, AnyCase, matching(r"(?a)[-\w]{1,100}", "must be a header's name")] = Field(
        "x-session-id", description="Requests with the same value of this header stay on one revision and one pod."
    )
    retries: Whole = Field(2, ge=0, le=10, description="Further tries of a request that fails before its first byte.")
    retry_paths: Annotated[list[UrlPath], Field(max_length=20), SetOrList] = Field(
        [], description="Paths of your own server on which a request may safely be sent twice."
    )
    timeout_seconds: Real = Field(3600, gt=0, le=86400, description="How long the engine may be silent.")
    queue_timeout_seconds: Real = Field(
        30, ge=0, le=3600, description="How long a request may wait for a place at a pod, or for a pod to be replaced."
    )
    wake_timeout_seconds: Real | None = Field(
        None,
        ge=0,
        le=3600,
        description="How long a request is held while an autoscaled endpoint has no ready pod. "
        f"By default {WAKE_SECONDS}, and {WAKE_SECONDS_BEHIND_ALB} behind `alb`.",
    )
    forward: bool = Field(True, description="False: a request never leaves the region at which it arrives.")
    forward_to: ClusterRegions = Field([], description="The only regions that requests may be forwarded to.")

    def allows(self, region: str) -> bool:
        """Whether requests may be forwarded there from another region."""
        return self.forward and region in (self.forward_to or [region])


class Logging(Written):
    access_log: Annotated[AccessLog, BeforeValidator(_level), AnyCase] = Field(
        "errors", description="Which requests get a line in the router's log. A line has no prompt, header or query."
    )
    sample_rate: Real = Field(1, gt=0, le=1, description="With `all`: the share of successful requests to log.")
