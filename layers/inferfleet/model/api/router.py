"""The settings `router` and `domain`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from inferfleet.model.api.pod import Labels, PastedToleration
from inferfleet.model.base import AnyCase, Whole, Word, Written, matching
from inferfleet.model.image import ImageReference


class Router(Written):
    enabled: bool = Field(True, description="False keeps these settings without using them.")
    authentication: Annotated[Literal["keys", "gateway"], AnyCase] = Field(
        "keys", description="`gateway`: the gateway authenticates callers, so the router asks for no key."
    )
    min_replicas: Whole = Field(2, ge=2, le=32, description="Router pods in each cluster.")
    max_replicas: Whole = Field(16, ge=2, le=32, description="Pods are added to keep each at half a core.")
    image: ImageReference | None = Field(
        None, description="An image with `inferfleet[router]` installed, in place of the code that the stacks ship."
    )
    architecture: Annotated[Literal["amd64", "arm64"], AnyCase] = Field("amd64", description="Of the nodes it runs on.")
    node_selector: Labels = Field({}, description="Labels of the nodes it runs on.")
    tolerations: list[PastedToleration] = Field([], description="As in Kubernetes.")
    shutdown_seconds: Whole = Field(
        900, ge=1, le=3500, description="How long a stopping router pod may take to finish its requests."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas must not be above max_replicas, which is {self.max_replicas}")
        return self


def as_router(value: Any) -> Any:
    """`true` and `false` stand for the map with only `enabled`, and so does an empty map for `true`."""
    if isinstance(value, bool | str) and value != "":
        return {"enabled": value}
    return {"enabled": True} if value == {} else value


def _host_name(value: Any) -> Any:
    return value.strip().lower().removesuffix(".") if isinstance(value, str) else value


HostName = Annotated[
    str,
    BeforeValidator(_host_name),
    matching(
        r"(?=.{1,253}$)([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.){2,}[a-z][-a-z0-9]+",
        "must be a host name inside a zone, such as api.example.com",
    ),
]


class Domain(Written):
    name: HostName = Field(description="The one address. It cannot be the zone's own name, since it becomes a CNAME.")
    hosted_zone_id: Annotated[Word, matching(r"Z[0-9A-Z]{1,31}", "must be a Route 53 hosted zone's id")] | None = Field(
        None, description="Its zone, in the home account. By default the one named like the part after the first dot."
    )


WrittenDomain = Annotated[
    Domain,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value, json_schema_input_type=Domain | str
    ),
]
