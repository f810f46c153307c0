"""The item's `spec`. Each field declares here, once, what changing it costs."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.drift import DriftPolicy, WrittenDriftPolicy
from inferfleet.model.api.pod import (
    Annotations,
    Env,
    ExtraPort,
    JsonMap,
    Labels,
    PastedToleration,
    PodPatch,
    Port,
    PullPolicy,
    Resources,
    UrlPath,
    Volume,
    WithoutNulls,
)
from inferfleet.model.api.routing import Logging, Routing
from inferfleet.model.api.weights import WeightsPolicy
from inferfleet.model.base import (
    REGION,
    AnyCase,
    Json,
    ObjectName,
    Ordered,
    Real,
    Region,
    SetOrList,
    Text,
    Whole,
    Word,
    Written,
    matching,
)
from inferfleet.model.engines import ENGINES, Engine, Framework, framework_of
from inferfleet.model.image import Image, ImageReference

MAX_REPLICAS = 1000


class Cost(StrEnum):
    IN_PLACE = "in place"
    RECONFIGURE = "reconfigure"
    REPLACE = "replace"


# In `restart`, this stands for every region.
EVERYWHERE = "all"
IN_PLACE, RECONFIGURE, REPLACE = Cost.IN_PLACE, Cost.RECONFIGURE, Cost.REPLACE

CapacityType = Annotated[Literal["on-demand", "spot", "mixed"], AnyCase]
Count = Annotated[Whole, Field(ge=0, le=MAX_REPLICAS)]

Arguments = Annotated[list[Text], Field(max_length=500), Ordered]
ModelSource = Annotated[
    Word,
    matching(
        r"(?a)s3://[a-z0-9][-.a-z0-9]{1,62}(/[^\s$]{0,900})?|\w[-.\w]{0,95}(/\w[-.\w]{0,95})?(@\w[-./\w]{0,200})?",
        "must be s3://bucket/prefix, or a Hugging Face id such as org/model or org/model@revision",
    ),
]


class Canary(Written):
    image: ImageReference | None = Field(None, description="In place of `spec.image`.")
    args: Arguments | None = Field(None, description="In place of `spec.args`.")
    env: Env = Field({}, description="Laid over `spec.env`.")
    model_source: ModelSource | None = Field(None, description="In place of `spec.model_source`.")
    weight: Real = Field(10, ge=0, le=100, description="Its percentage of traffic, as far as its replicas carry it.")
    replicas: Whole | None = Field(
        None, ge=1, le=MAX_REPLICAS, description="Beside `spec.replicas`. By default, as many as the weight needs."
    )


class GangSpec(Written):
    size: Whole = Field(ge=2, le=64, description="Pods in each replica; each has `gpu_count` GPUs.")
    placement: Annotated[Literal["pack", "spread"], AnyCase] = Field(
        "pack", description="`pack` prefers the same nodes; `spread` requires one node for each pod."
    )
    timeout_seconds: Whole = Field(
        600, ge=1, le=86400, description="A group that is partly placed this long gives its GPUs back for as long."
    )


class RegionOverride(Written):
    replicas: Count | None = Field(None, description="In place of `spec.replicas`. Changing it restarts nothing.")
    capacity_type: CapacityType | None = Field(None, description="In place of `spec.capacity_type`.")
    node_selector: Labels = Field({}, description="Laid over `spec.node_selector`.")


def _count_or_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() == "auto" else value


def _by_region(value: Any) -> Any:
    return value if isinstance(value, dict) else {EVERYWHERE: value}


Restarts = Annotated[
    dict[
        Annotated[str, AnyCase, matching(f"{EVERYWHERE}|{REGION}", f"must be a region, or {EVERYWHERE}")],
        Annotated[Word, Field(max_length=100)],
    ],
    WithoutNulls,
    BeforeValidator(_by_region),
]


class Spec(Written):
    """Changing a default here would rename revisions and restart pods. Defaults that may change are in `render`."""

    image: Annotated[ImageReference, REPLACE] = Field(description="The serving container's image.")
    framework: Annotated[Framework | None, AnyCase, REPLACE] = Field(
        None, description="The engine preset. By default it is recognised from the image."
    )
    replicas: Annotated[
        Count | None, BeforeValidator(_count_or_auto, json_schema_input_type=Count | Literal["auto"]), IN_PLACE
    ] = Field(1, description="In each region, or `auto`. With autoscaling, setting it sets the count to go on from.")
    autoscaling: Annotated[Autoscaling | None, IN_PLACE] = Field(
        None, description="Follow the load. Turned off, it keeps its count until you change `replicas`."
    )
    port: Annotated[Port | None, REPLACE] = Field(
        None, description="The serving port, passed to the engine. By default the engine's own, else 8000."
    )
    health_check_path: Annotated[UrlPath, REPLACE] = Field(
        "/health", description="`/health` stands for the engine's own health path."
    )
    command: Annotated[Arguments, REPLACE] = Field(
        [], description="Replaces the entrypoint. With it, the preset adds no argument."
    )
    args: Annotated[Arguments, REPLACE] = Field(
        [],
        description="Merged with the preset's by flag; yours win. `$(NAME)` becomes that variable, and `$$` one `$`.",
    )
    env: Annotated[Env, REPLACE] = Field(
        {}, description="Variables: text, or `{secret, key}`. `$(NAME)` and `$$` work as in `args`."
    )
    env_from_secrets: Annotated[list[ObjectName], SetOrList, REPLACE] = Field(
        [], description="Secrets whose every key becomes a variable."
    )
    model_source: Annotated[ModelSource | None, REPLACE] = Field(
        None, description="`s3://bucket/prefix` or a Hugging Face `org/model[@revision]`."
    )
    model_name: Annotated[
        Annotated[Word, matching(r"(?a)\w[-./\w]{0,199}", "must be at most 200 letters, digits, '-', '_', '.' and '/'")]
        | None,
        REPLACE,
    ] = Field(None, description="What callers give as `model`, whatever the weights. By default `endpoint_name`.")
    weights: Annotated[WeightsPolicy, REPLACE] = Field(WeightsPolicy(), description="How `model_source` is fetched.")
    model_path: Annotated[
        Annotated[Word, matching(r"(?!(.*/)?\.\.(/|$))[^\s$]{1,900}", "must be a path with no '..', '$' or spaces")]
        | None,
        REPLACE,
    ] = Field(None, description="A directory on the cluster's shared claim, which is mounted read-only at `/models`.")
    accelerator: Annotated[Literal["nvidia", "neuron"], AnyCase, REPLACE] = Field(
        "nvidia", description="What `gpu_count` counts."
    )
    gpu_count: Annotated[Whole, REPLACE] = Field(
        1, ge=0, le=64, description="Devices per pod; above 1 it is also the tensor-parallel size."
    )
    gpu_type: Annotated[
        Annotated[str, AnyCase, matching(r"[a-z][-a-z0-9]+\.[-a-z0-9]+", "must be an instance type, such as g5.xlarge")]
        | None,
        REPLACE,
    ] = Field(None, description="An instance type to prefer.")
    capacity_type: Annotated[CapacityType | None, REPLACE] = Field(
        None, description="The kind of node to require; by default any. `mixed` is on-demand for a base, then spot."
    )
    on_demand_base: Annotated[Count, IN_PLACE] = Field(1, description="For `mixed`: replicas that are never on spot.")
    region_overrides: Annotated[dict[Region, RegionOverride], WithoutNulls, REPLACE] = Field(
        {}, description="What differs by region."
    )
    restart: Annotated[Restarts, REPLACE] = Field(
        {},
        description="Any text, or a map of region to text. A new value replaces the pods there by a rollout. "
        "Taking it away restarts nothing.",
    )
    gang: Annotated[GangSpec | None, REPLACE] = Field(
        None, description="Makes each replica a group of pods, for a model that spans nodes."
    )
    max_replicas_per_node: Annotated[Whole | None, REPLACE] = Field(
        None, ge=1, le=250, description="Unlimited by default."
    )
    max_ongoing_requests: Annotated[Whole | None, REPLACE] = Field(
        None, ge=1, le=10**6, description="Requests that one replica works on at once. The router holds back the rest."
    )
    max_queued_requests: Annotated[Whole | None, REPLACE] = Field(
        None,
        ge=1,
        le=10**6,
        description="Requests that may wait for each replica, at the router or else in the engine.",
    )
    routing: Annotated[Routing, IN_PLACE] = Field(Routing(), description="How the router carries its requests.")
    logging: Annotated[Logging, IN_PLACE] = Field(Logging(), description="The router's access log.")
    user_config: Annotated[JsonMap, RECONFIGURE] = Field(
        {}, description="JSON that the pods see at `/etc/inferfleet/user_config.json`. It changes with no restart."
    )
    resources: Annotated[Resources, REPLACE] = Field(
        Resources(),
        description="CPU and memory. A GPU pod requests 1 CPU and 4Gi by default. No request may exceed its limit.",
    )
    node_selector: Annotated[Labels, REPLACE] = Field(
        {}, description="Node labels. Auto Mode's and Karpenter's `instance-*` keys are translated for each cluster."
    )
    tolerations: Annotated[list[PastedToleration], REPLACE] = Field([], description="Beside the accelerator's own.")
    region_image_uris: Annotated[dict[Region, ImageReference], WithoutNulls, REPLACE] = Field(
        {}, description="A copy of the image per region; used only while its repository and tag match `image`."
    )
    image_pull_policy: Annotated[PullPolicy | None, REPLACE] = Field(None, description="As in Kubernetes.")
    image_pull_secrets: Annotated[list[ObjectName], SetOrList, REPLACE] = Field([], description="Names of Secrets.")
    service_account: Annotated[ObjectName | None, REPLACE] = Field(
        None, description="One of the installation's allowed service accounts."
    )
    extra_ports: Annotated[list[ExtraPort], REPLACE] = Field([], description="More ports, inside the cluster only.")
    volumes: Annotated[list[Volume], REPLACE] = Field([], description="Claims, ConfigMaps and Secrets to mount.")
    pod_annotations: Annotated[Annotations, REPLACE] = Field({}, description="Annotations on the pods.")
    pod_patch: Annotated[PodPatch, REPLACE] = Field(
        {},
        description="Merged into the pod template last: maps by key, lists of named things by name, null removes. "
        "Of members that exclude each other, such as `value` and `valueFrom`, the patch's wins. "
        "The serving container is named `server`.",
    )
    startup_timeout_seconds: Annotated[Whole, REPLACE] = Field(
        1800, ge=1, le=86400, description="How long a pod may take to load the model. Deadlines follow it."
    )
    health_check_period_s: Annotated[Whole, REPLACE] = Field(10, ge=1, le=3600, description="Between probes.")
    health_check_timeout_s: Annotated[Whole, REPLACE] = Field(5, ge=1, le=3600, description="For each probe.")
    graceful_shutdown_timeout_s: Annotated[Whole, REPLACE] = Field(
        120, ge=0, le=3500, description="How long a stopping pod may take to finish its requests."
    )
    max_constructor_retry_count: Annotated[Whole, IN_PLACE] = Field(
        3, ge=0, le=100, description="Restarts of a pod that does not come up, before the revision has failed."
    )
    rolling_update_percentage: Annotated[Real | None, IN_PLACE] = Field(
        None, gt=0, le=1, description="The fraction of `replicas` that a rollout may add at once. By default, one pod."
    )
    drift: Annotated[WrittenDriftPolicy, IN_PLACE] = Field(
        DriftPolicy(), description="`repair`, `report` or `ignore`; or a map, to ignore only some fields."
    )
    canary: Annotated[Canary | None, IN_PLACE] = Field(
        None, description="A second revision, held at a weight until you make it the spec or remove it."
    )

    @classmethod
    def cost(cls, field: str) -> Cost:
        return next(mark for mark in cls.model_fields[field].metadata if isinstance(mark, Cost))

    @property
    def preset(self) -> Framework:
        return self.framework or framework_of(Image.parse(self.image).repository)

    @property
    def engine(self) -> Engine:
        return ENGINES[self.preset]

    def replace_fields(self) -> Json:
        """Returns the fields that a revision's id is hashed from. Two ways of writing one pod give the same."""
        image = Image.parse(self.image)
        plain = self.model_copy(
            update={
                "framework": None if self.framework == framework_of(image.repository) else self.framework,
                "port": None if self.port == self.engine.port else self.port,
                "region_overrides": {
                    region: override.model_copy(update={"replicas": None})
                    for region, override in self.region_overrides.items()
                    if override.capacity_type or override.node_selector
                },
                "region_image_uris": {
                    region: uri
                    for region, uri in self.region_image_uris.items()
                    if uri != self.image and Image.parse(uri).is_copy_of(image)
                },
            }
        )
        return plain.model_dump(mode="json", exclude_defaults=True, include=REPLACE_FIELDS)

    @property
    def scaling(self) -> Autoscaling | None:
        """The autoscaling that is asked for. `Autoscaling.for_engine` fills in its default metrics."""
        policy = self.autoscaling or (Autoscaling() if self.replicas is None else None)
        return policy if policy and policy.enabled else None

    def in_region(self, region: str) -> "Spec":
        override = self.region_overrides.get(region, RegionOverride())
        capacity, selector = override.capacity_type or self.capacity_type, self.node_selector | override.node_selector
        return self.model_copy(update={"capacity_type": capacity, "node_selector": selector})

    def as_canary(self) -> "Spec":
        assert self.canary is not None
        changes = self.canary.model_dump(include={"image", "args", "model_source"}, exclude_none=True)
        return self.model_copy(update={**changes, "env": self.env | self.canary.env, "canary": None})


REPLACE_FIELDS = {field for field in Spec.model_fields if Spec.cost(field) is REPLACE}
