"""The item's `rollout.analysis`."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from inferfleet.model.api.settings import Settings, Url
from inferfleet.model.base import Real, Region, SetOrList, Unique, Whole, Word, Written, matching

LATENCY_RATIO = 1.2
PLACEHOLDERS = ("endpoint", "revision", "namespace", "region")
_PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")


def fill(template: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)


def _template(longest: int) -> AfterValidator:
    def check(text: str) -> str:
        if not 0 < len(text) <= longest:
            raise ValueError(f"must be 1 to {longest} characters")
        if any(name not in PLACEHOLDERS for name in _PLACEHOLDER.findall(text)):
            raise ValueError(f"has an unknown placeholder; the placeholders are {', '.join(PLACEHOLDERS)}")
        return text

    return AfterValidator(check)


class Query(Written):
    name: Annotated[Word, matching(r"[-\w]{1,40}", "must be at most 40 letters, digits, '-' and '_'")] = Field(
        description="What status and history call this check."
    )
    url: Url = Field(description="The server, without `/api/v1/query`. Must be in `allowed_prometheus_urls`.")
    query: Annotated[Word, _template(2000)] = Field(
        description="An instant query. `{{endpoint}}`, `{{revision}}`, `{{namespace}}` and `{{region}}` are filled in."
    )
    min: Real | None = Field(None, description="The lowest value that any series of the result may have.")
    max: Real | None = Field(None, description="The highest value that any series of the result may have.")
    for_seconds: Real = Field(
        30, ge=0, le=3600, description="How long the result must stay out of bounds before the canary fails."
    )
    regions: Annotated[list[Region], Field(max_length=30), SetOrList] = Field(
        [], description="The regions that run this query; all of them by default."
    )

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min must not be above max")
        return self

    def allowed(self, settings: Settings) -> bool:
        return self.url.rstrip("/") in {url.rstrip("/") for url in settings.allowed_prometheus_urls}


def alarm_allowed(name: str, settings: Settings) -> bool:
    return name.startswith(tuple(settings.allowed_alarm_prefixes))


class Analysis(Written):
    engine_metrics: bool = Field(
        True, description="Read the engine's `/metrics`. False leaves pod health, `prometheus` and `alarms`."
    )
    false_alarm_rate: Real = Field(
        0.01,
        ge=1e-6,
        le=0.2,
        description="The chance that the statistical tests roll back a good revision, over all metrics and regions.",
    )
    error_ratio: Real = Field(
        1.5, ge=1, le=100, description="The canary's error rate may be this many times stable's, plus `error_margin`."
    )
    error_margin: Real = Field(0.005, ge=0, le=1, description="Added to the tolerated error rate; 0.005 is 0.5%.")
    refusal_margin: Real = Field(
        0.02, ge=0, le=1, description="In place of `error_margin` for 4xx, and for answers that break off after a 200."
    )
    per_token_ratio: Real | None = Field(
        None,
        ge=1,
        le=100,
        description="The canary's time per output token may be this many times stable's, plus the margin. "
        f"Unset: `latency_ratio`, or {LATENCY_RATIO}.",
    )
    per_token_margin_ms: Real = Field(1, ge=0, le=3_600_000, description="Added to the tolerated time per token.")
    first_token_ratio: Real = Field(1.3, ge=1, le=100, description="The same, for the mean time to first token.")
    latency_ratio: Real | None = Field(
        None,
        ge=1,
        le=100,
        description=f"The same, for the whole of a request. Unset, {LATENCY_RATIO} applies where no tokens are timed.",
    )
    latency_margin_ms: Real = Field(
        10, ge=0, le=3_600_000, description="Added to the tolerated latency and time to first token."
    )
    warmup_requests: Whole = Field(
        10, ge=0, le=1_000_000, description="A pod's first requests are not timed. Their errors do count."
    )
    max_error_rate: Real | None = Field(
        None,
        gt=0,
        le=1,
        description="A limit whatever stable does. Unset, 10% applies while there is no stable to compare with "
        "(up to 50% if stable did badly too).",
    )
    max_latency_ms: Real | None = Field(None, ge=0.001, le=86_400_000, description="A limit on the mean latency.")
    max_first_token_ms: Real | None = Field(
        None, ge=0.001, le=86_400_000, description="A limit on the mean time to first token."
    )
    max_restarts: Whole | None = Field(
        None,
        ge=0,
        le=100,
        description="Restarts allowed in an hour among canary pods that had been ready. Unset: 1, plus 1 per 20 pods.",
    )
    max_unready_seconds: Real = Field(
        60, ge=0, le=86_400, description="How long a canary pod that had been ready may fail its readiness probe."
    )
    prometheus: list[Query] = Field([], max_length=10, description="Queries whose results must stay within bounds.")
    alarms: Annotated[list[Annotated[Word, _template(255)]], Field(max_length=20), Unique, SetOrList] = Field(
        [],
        description="CloudWatch metric alarms in each cluster's region that fail the canary. Each name starts with "
        "one of `allowed_alarm_prefixes`, and may hold a query's placeholders.",
    )

    @property
    def tolerated_slowdown(self) -> float:
        """Whoever tolerates a slower answer tolerates slower tokens."""
        return self.per_token_ratio or self.latency_ratio or LATENCY_RATIO

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({query.name for query in self.prometheus}) < len(self.prometheus):
            raise ValueError("two prometheus queries have the same name")
        if not self.engine_metrics:
            for name in _NEED_ENGINE_METRICS:
                if getattr(self, name) != Analysis.model_fields[name].default:
                    raise ValueError(f"{name} has no effect when engine_metrics is false")
        return self

    def refusals(self, settings: Settings) -> list[str]:
        """What this installation does not allow, as `field: cause` lines."""
        lines = []
        for index, query in enumerate(self.prometheus):
            if not query.allowed(settings):
                lines.append(f"prometheus[{index}].url: is not in the installation's allowed_prometheus_urls")
            if unknown := [region for region in query.regions if region not in settings.clusters_in]:
                lines.append(f"prometheus[{index}].regions: the installation has no cluster in {', '.join(unknown)}")
        lines += [
            f"alarms[{index}]: does not start with any of the installation's allowed_alarm_prefixes"
            for index, name in enumerate(self.alarms)
            if not alarm_allowed(name, settings)
        ]
        return [f"rollout.analysis.{line}" for line in lines]


_NEED_ENGINE_METRICS = (
    "false_alarm_rate",
    "error_ratio",
    "error_margin",
    "refusal_margin",
    "per_token_ratio",
    "per_token_margin_ms",
    "latency_ratio",
    "first_token_ratio",
    "latency_margin_ms",
    "warmup_requests",
    "max_error_rate",
    "max_latency_ms",
    "max_first_token_ms",
)
