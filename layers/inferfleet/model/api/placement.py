"""The item's `placement`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from inferfleet.model.api.settings import Settings
from inferfleet.model.base import AnyCase, Real, Region, SetOrList, Unique, Whole, Word, Written

_SPELLINGS = {"x86_64": "amd64", "aarch64": "arm64"}


def _tags(value: Any) -> Any:
    if isinstance(value, list | set) and all(isinstance(tag, str) for tag in value):
        return {key: wanted for key, _, wanted in (tag.partition("=") for tag in sorted(value))}
    return value


def _have_clusters(regions: list[str], info: ValidationInfo) -> list[str]:
    if isinstance(settings := info.context, Settings) and (
        unknown := [region for region in regions if region not in settings.clusters_in]
    ):
        raise ValueError(f"no cluster in {', '.join(unknown)}; there are clusters in {', '.join(settings.clusters_in)}")
    return regions


ClusterRegions = Annotated[list[Region], Field(max_length=100), SetOrList, Unique, AfterValidator(_have_clusters)]


class Placement(Written):
    """Validate with an installation's settings as the context to check it against the clusters too."""

    regions: Whole = Field(1, ge=1, le=30, description="How many regions to serve in.")
    allowed_regions: ClusterRegions = Field(
        [], description="The only regions to consider. By default, all that have a cluster."
    )
    preferred_regions: ClusterRegions = Field(
        [], description="Chosen first, in this order, whatever they cost. A string set counts alphabetically."
    )
    required_tags: Annotated[dict[Word, Word], Field(max_length=50), BeforeValidator(_tags)] = Field(
        {}, description="Tags that a cluster must have: a map, or a list of `key=value`. With no value, any will do."
    )
    minimum_vram_gb: Real | None = Field(
        None, gt=0, description="GPU memory of one pod, over all its GPUs, as cards are sold: an A10G has 24."
    )
    minimum_ram_gb: Real | None = Field(None, gt=0, description="The node's RAM, as EC2 lists it: a g5.xlarge has 16.")
    architecture: Annotated[
        Literal["amd64", "arm64"] | None,
        BeforeValidator(lambda value: _SPELLINGS.get(value, value) if isinstance(value, str) else value),
        AnyCase,
    ] = Field(None, description="The image's; `x86_64` and `aarch64` work too. By default `amd64`.")
    optimize: Annotated[Literal["cost", "time"], AnyCase] = Field(
        "cost", description="Whether cost per hour or time to ready comes first."
    )

    @model_validator(mode="after")
    def _possible(self, info: ValidationInfo) -> Self:
        allowed = self.allowed_regions or (list(info.context.clusters_in) if isinstance(info.context, Settings) else [])
        if allowed and (stray := [region for region in self.preferred_regions if region not in allowed]):
            raise ValueError(f"preferred_regions names {', '.join(stray)}, which is not in allowed_regions")
        if allowed and self.regions > len(allowed):
            raise ValueError(f"regions is {self.regions}, but there are only {len(allowed)} to choose from")
        return self

    def refusals(self, gpu_count: int) -> list[str]:
        """What cannot take effect beside this spec, as `field: cause`."""
        hardware = ("minimum_vram_gb", "minimum_ram_gb", "architecture")
        return [
            f"placement.{field}: chooses among GPU nodes, but spec.gpu_count is 0; use spec.node_selector"
            for field in hardware
            if not gpu_count and getattr(self, field) is not None
        ]
