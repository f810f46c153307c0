"""What `inferfleet plan` answers."""

from typing import Literal

from pydantic import BaseModel

from inferfleet.model.api.status import PlacementStatus


class ObjectChange(BaseModel, frozen=True):
    object: str
    action: Literal["create", "update", "delete"]
    fields: list[str] = []


class DryRun(BaseModel, frozen=True):
    objects: list[ObjectChange] = []
    errors: list[str] = []


class RegionPreview(BaseModel):
    cluster: str
    restarts_pods: bool
    pod_fields: list[str]
    """Where the new pods differ from those that serve."""
    replicas_now: int
    replicas_after: int
    gpus_now: int
    gpus_after: int
    gpus_at_peak: int
    cost_now: float | None = None
    cost_after: float | None = None
    """In USD an hour: that of the plan for a new region, and otherwise at the present price of a GPU."""
    dry_run: DryRun = DryRun()


class Preview(BaseModel):
    endpoint_name: str
    refusal: str | None = None
    notes: list[str] = []
    steps: list[str] = []
    """What the rollout that this starts, or the one under way, has yet to do."""
    placement: list[PlacementStatus] = []
    fits: bool = True
    regions: dict[str, RegionPreview] = {}
