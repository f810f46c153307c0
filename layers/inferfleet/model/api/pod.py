"""The parts of a spec that describe pieces of a pod."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator
from pydantic.alias_generators import to_snake

from inferfleet.model.base import AnyCase, Json, ObjectName, Text, Whole, Word, Written, matching, plain_text

_NAME = r"[A-Za-z0-9]([-.\w]{0,61}[A-Za-z0-9])?"
_NAME_RULE = "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit"

LabelKey = Annotated[
    Word, matching(rf"(?a)([a-z0-9]([-.a-z0-9]{{0,251}}[a-z0-9])?/)?{_NAME}", f"a key is [domain/]name: {_NAME_RULE}")
]
LabelValue = Annotated[Word, matching(rf"(?a)({_NAME})?", f"a label's value is {_NAME_RULE}")]
EnvName = Annotated[
    Word, matching(r"(?a)[A-Za-z_][-.\w]{0,252}", "a variable's name is letters, digits and '_', with no digit first")
]
Quantity = Annotated[
    Word, matching(r"(?a)(\d{1,20}(\.\d{0,9})?|\.\d{1,9})([KMGTPE]i|[mkMGTPE])?", "must be a quantity: 2, 500m or 16Gi")
]
Port = Annotated[Whole, Field(ge=1, le=65535)]
UrlPath = Annotated[Word, matching(r"/[!-~]{0,500}", "must start with '/' and have no spaces")]


def _without_nulls(value: Any) -> Any:
    """Drops null entries, except YAML's reading of `{NAME=value}`, which is kept so that validation refuses it."""
    return {k: v for k, v in value.items() if v is not None or "=" in str(k)} if isinstance(value, dict) else value


WithoutNulls = BeforeValidator(_without_nulls)


class SecretKey(Written):
    secret: ObjectName = Field(description="A Secret in the endpoint's namespace.")
    key: Word = Field(description="The key in it.")


def _env_value(value: Any) -> str | SecretKey:
    if isinstance(value, dict | SecretKey):
        return SecretKey.model_validate(value)
    if isinstance(text := plain_text(value), str):
        return text
    raise ValueError("must be text, or {secret, key}")


EnvValue = Annotated[
    str | SecretKey,
    PlainValidator(_env_value, json_schema_input_type=str | float | bool | SecretKey),
    PlainSerializer(lambda value: value if isinstance(value, str) else value.model_dump()),
]
Env = Annotated[dict[EnvName, EnvValue], Field(max_length=500), WithoutNulls]
Annotations = Annotated[dict[LabelKey, Text], Field(max_length=100), WithoutNulls]
Labels = Annotated[dict[LabelKey, LabelValue], Field(max_length=100), WithoutNulls]


class Resources(Written):
    requests: Annotated[dict[LabelKey, Quantity], WithoutNulls] = Field({}, description="As in Kubernetes.")
    limits: Annotated[dict[LabelKey, Quantity], WithoutNulls] = Field({}, description="As in Kubernetes.")


def _one_of(*words: str) -> BeforeValidator:
    """Accepts these words in any letter case, and gives them Kubernetes' spelling."""
    spelling = {word.lower(): word for word in words}
    return BeforeValidator(lambda v: spelling.get(v.strip().lower(), v) if isinstance(v, str) else v)


PullPolicy = Annotated[Literal["Always", "IfNotPresent", "Never"], _one_of("Always", "IfNotPresent", "Never")]
Effect = Annotated[
    Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], _one_of("NoSchedule", "PreferNoSchedule", "NoExecute")
]


class Toleration(Written):
    key: LabelKey | None = Field(None, description="As in Kubernetes.")
    operator: Annotated[Literal["Equal", "Exists"], _one_of("Equal", "Exists")] = Field(
        "Equal", description="As in Kubernetes."
    )
    value: LabelValue | None = Field(None, description="As in Kubernetes.")
    effect: Effect | None = Field(None, description="As in Kubernetes.")
    toleration_seconds: Whole | None = Field(None, description="As in Kubernetes; `tolerationSeconds` works too.")


# People paste tolerations from manifests, so camelCase keys are accepted too.
PastedToleration = Annotated[
    Toleration,
    BeforeValidator(lambda v: {to_snake(str(k)): x for k, x in v.items()} if isinstance(v, dict) else v),
]


class ExtraPort(Written):
    name: Annotated[
        Word,
        matching(r"(?=.{1,15}$)[a-z][a-z0-9]*(-[a-z0-9]+)*", "must be at most 15 lowercase letters, digits and '-'"),
    ] = Field(description="Its name on the pod and on the Services.")
    port: Port = Field(description="The number, on both.")
    protocol: Annotated[Literal["tcp", "udp"], AnyCase] = Field("tcp", description="The protocol.")


class Volume(Written):
    mount_path: Annotated[Word, matching(r"/[^:\s]{1,500}", "must be an absolute path")] = Field(
        description="Where the serving container sees it."
    )
    claim: ObjectName | None = Field(None, description="A PersistentVolumeClaim.")
    config_map: ObjectName | None = Field(None, description="Or a ConfigMap.")
    secret: ObjectName | None = Field(None, description="Or a Secret.")
    sub_path: Word | None = Field(None, description="Mount only this part of it.")
    read_only: bool = Field(False, description="For a claim. ConfigMaps and Secrets always are.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.claim, self.config_map, self.secret].count(None) != 2:
            raise ValueError("give exactly one of claim, config_map and secret")
        return self


def as_json(value: Any) -> Any:
    """Converts DynamoDB's decimals and sets to JSON's numbers and lists."""
    if isinstance(value, dict):
        return {str(key): as_json(part) for key, part in value.items()}
    if isinstance(value, list | set):
        return [as_json(part) for part in (sorted(value, key=str) if isinstance(value, set) else value)]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError("must hold only text, numbers, booleans, lists and maps")


def _template_shaped(patch: Json) -> Json:
    metadata = patch.get("metadata", {})
    if set(patch) - {"metadata", "spec"} or not isinstance(patch.get("spec", {}), dict):
        raise ValueError("must be shaped like a pod template: its keys are metadata and spec, both maps")
    if not isinstance(metadata, dict) or set(metadata) - {"labels", "annotations"}:
        raise ValueError("metadata may hold only labels and annotations")
    return patch


JsonMap = Annotated[Json, BeforeValidator(as_json)]
PodPatch = Annotated[JsonMap, AfterValidator(_template_shaped)]
