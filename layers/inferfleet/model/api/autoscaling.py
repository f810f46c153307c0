"""The item's `spec.autoscaling`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from inferfleet.model.api.schedule import Schedule
from inferfleet.model.base import AnyCase, Real, Whole, Word, Written, matching, nearest
from inferfleet.model.engines import ENGINES, Framework

MetricType = Literal["ongoing_requests", "queued_requests", "kv_cache", "sqs_queue_length", "cpu", "memory"]
ENGINE_METRICS: tuple[MetricType, ...] = ("ongoing_requests", "queued_requests", "kv_cache")
ROUTER_METRICS: tuple[MetricType, ...] = ("ongoing_requests", "queued_requests")
RESOURCE_METRICS: tuple[MetricType, ...] = ("cpu", "memory")
DEFAULT_TARGETS: dict[MetricType, float] = {
    "ongoing_requests": 16,
    "queued_requests": 4,
    "kv_cache": 70,
    "sqs_queue_length": 5,
    "cpu": 70,
    "memory": 70,
}


def supported_metrics(framework: Framework) -> list[MetricType]:
    """Lists metrics, best first. `generic` may name any, since an unrecognised image may hold a known engine."""
    gauges = ENGINES[framework].metrics
    engine: list[MetricType] = []
    if gauges:
        sources = (gauges.running, gauges.waiting, gauges.kv_cache)
        engine = [kind for kind, series in zip(ENGINE_METRICS, sources, strict=True) if series]
    return [*engine, *RESOURCE_METRICS, "sqs_queue_length", *(ENGINE_METRICS if framework == "generic" else ())]


def _known(kind: Any) -> Any:
    known = get_args(MetricType)
    if isinstance(kind, str) and kind not in known:
        meant = nearest(kind, known, cutoff=0.75)
        raise ValueError(
            f"unknown metric; did you mean {meant}?" if meant else f"unknown metric; the metrics are {', '.join(known)}"
        )
    return kind


class Metric(Written):
    type: Annotated[MetricType, BeforeValidator(_known), AnyCase] = Field(description="What to measure.")
    target: Real | None = Field(
        None,
        ge=0.001,
        description="Per replica: requests or messages, percent of the KV cache, or percent of the pod's `cpu` or "
        "`memory` requests. Each type has a default.",
    )
    queue_url: (
        Annotated[
            Word,
            matching(r"(?a)https?://[-.:\w]{1,200}/\d{12}/[-\w]{1,80}(\.fifo)?", "must be an SQS queue's URL"),
        ]
        | None
    ) = Field(None, description="For `sqs_queue_length`: the queue. Messages that are being worked on count too.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.type == "sqs_queue_length") != (self.queue_url is not None):
            raise ValueError("queue_url is only for sqs_queue_length" if self.queue_url else "queue_url is required")
        if self.type == "kv_cache" and not 1 < self.per_replica < 100:
            raise ValueError("target is a percentage of the cache, above 1 and below 100")
        return self

    @property
    def per_replica(self) -> float:
        return self.target or DEFAULT_TARGETS[self.type]

    @property
    def key(self) -> str:
        """The autoscaler stores this metric's readings under this key."""
        return self.queue_url or self.type


class Autoscaling(Written):
    """`replicas: auto` means this policy with all its defaults."""

    enabled: bool = Field(True, description="False keeps these settings without using them.")
    min_replicas: Whole = Field(
        1, ge=0, le=1000, description="In each region. 0 needs the router, a `sqs_queue_length` metric or a schedule."
    )
    max_replicas: Whole = Field(10, ge=1, le=1000, description="In each region.")
    metrics: list[Metric] = Field(
        [],
        max_length=10,
        description="The one that asks for most replicas wins. By default `ongoing_requests`; for Triton "
        "`queued_requests`; for other engines that lack it `cpu`, and with the router `ongoing_requests` too.",
    )
    look_back_seconds: Real = Field(30, ge=0, le=600, description="Load is averaged over this long.")
    upscale_delay_seconds: Real = Field(30, ge=0, le=3600, description="How long more replicas must be wanted.")
    downscale_delay_seconds: Real = Field(300, ge=0, le=86400, description="How long fewer must be enough.")
    schedules: list[Schedule] = Field([], max_length=20, description="Times at which the minimum is higher.")

    @model_validator(mode="after")
    def _workable(self) -> Self:
        if not self.enabled:
            return self
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas must not be above max_replicas, which is {self.max_replicas}")
        for index, schedule in enumerate(self.schedules):
            if not self.min_replicas < schedule.min_replicas <= self.max_replicas:
                bounds = f"above min_replicas, which is {self.min_replicas}, and at most {self.max_replicas}"
                raise ValueError(f"schedules[{index}].min_replicas must be {bounds}")
        if len({metric.key for metric in self.metrics}) < len(self.metrics):
            raise ValueError("metrics names the same metric twice")
        return self

    @property
    def needs_router(self) -> bool:
        """Whether it may go to zero, and only a request could wake it."""
        return not (self.min_replicas or self.schedules or any(metric.queue_url for metric in self.metrics))

    def for_engine(self, framework: Framework, *, router: bool = False) -> "Autoscaling":
        """Returns the policy with the engine's default metrics filled in, if it names none."""
        if self.metrics:
            return self
        best = supported_metrics(framework)[0]
        # The CPU still counts, since callers inside the cluster may pass the router by.
        types = [ROUTER_METRICS[0], best] if router and best in RESOURCE_METRICS else [best]
        return self.model_copy(update={"metrics": [Metric(type=one) for one in types]})

    def refusals(self, framework: Framework, allows_queue: Callable[[str], bool], *, router: bool = False) -> list[str]:
        """Returns a `field: cause` line for whatever the engine or the settings rule out."""
        if not self.enabled:
            return []
        found, supported = [], dict.fromkeys([*supported_metrics(framework), *(ROUTER_METRICS if router else ())])
        if self.needs_router and not router:
            found.append(
                "spec.autoscaling: min_replicas 0 needs a sqs_queue_length metric, a schedule or the setting `router`: "
                "with no pods, nothing else could wake it"
            )
        for index, metric in enumerate(self.metrics):
            field = f"spec.autoscaling.metrics[{index}]"
            if metric.type not in supported:
                found.append(f"{field}: {framework} does not report {metric.type}; use {', '.join(supported)}")
            if metric.queue_url and not allows_queue(metric.queue_url):
                found.append(f"{field}.queue_url: is not one of the installation's allowed_queues")
        return found
