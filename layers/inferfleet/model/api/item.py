"""The DynamoDB item that describes one endpoint."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from inferfleet.model.api.placement import ClusterRegions, Placement
from inferfleet.model.api.pod import Labels
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.api.settings import Settings
from inferfleet.model.api.spec import Spec
from inferfleet.model.base import (
    AnyCase,
    Json,
    Label,
    Region,
    SetOrList,
    Text,
    Word,
    Written,
    is_blank,
    nearest,
    plain_text,
)
from inferfleet.model.failure import clip
from inferfleet.model.names import REVISION_SUFFIX, is_reserved

KEY = "endpoint_name"
NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
PATH_ROOT = "/inference"
# These attributes decide what is deployed. The others are our status, notes, or other systems' own.
INTENT = (
    "desired_state",
    "target_regions",
    "namespace",
    "ingress_path",
    "labels",
    "spec",
    "rollout",
    "placement",
    "abandoned_regions",
)
MIRROR = ("status", "region_status")

DesiredState = Annotated[Literal["deploying", "running", "stopped", "deleted"], AnyCase]


def _endpoint_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(
            "may contain only lowercase letters, digits and '-': at most 63, a letter first, and no '-' last"
        )
    if REVISION_SUFFIX.search(name):
        raise ValueError("must not end in '--' and ten hex digits, as the names of revisions do")
    return name


def _ingress_path(path: str) -> str:
    path = "/" + path.strip("/")
    if path in ("/", PATH_ROOT):
        raise ValueError(f"would shadow every other endpoint's default path, {PATH_ROOT}/<name>")
    if len(path) > 120 or not re.fullmatch(r"(?a)(/(?!\.\.?(/|$))[-.~\w]+)+", path):
        raise ValueError("must be at most 120 letters, digits, '-', '_', '.' and '~', in segments after '/'")
    return path


class Item(Written):
    """Validate with an installation's settings as the context to check its allow-lists too."""

    endpoint_name: Annotated[str, AfterValidator(_endpoint_name)] = Field(
        description="The table's key, and the name of the endpoint's Service: a DNS-1035 label."
    )
    desired_state: DesiredState = Field(
        "deploying", description="`deploying` and `running` both mean serve; we flip the first to the second."
    )
    target_regions: ClusterRegions = Field(
        [], description="Where to serve, in the order of the default waves. A string set counts alphabetically."
    )
    namespace: Label = Field("gco-inference", validate_default=True, description="One of the allowed namespaces.")
    ingress_path: Annotated[Word, AfterValidator(_ingress_path)] | None = Field(
        None, description="The path on the gateway, stripped before the pod. By default `/inference/<endpoint_name>`."
    )
    labels: Labels = Field({}, description="Put on the Kubernetes objects, but not on pods.")
    request_id: Text | None = Field(
        None, max_length=500, description="Any text; echoed in `status.request_id` once status describes this write."
    )
    abandoned_regions: Annotated[list[Region], SetOrList] = Field(
        [], description="Regions being removed whose cluster is gone for good: do not wait for them."
    )
    spec: Spec = Field(description="What to run.")
    placement: Placement | None = Field(None, description="In place of `target_regions`: let inferfleet choose.")
    rollout: RolloutPolicy = Field(RolloutPolicy(), description="How a new revision arrives. Changes in place.")

    @classmethod
    def unknown_key(cls, key: str, written: Mapping[str, Any]) -> str | None:
        # A longer name, such as rollout_id, is taken for another system's attribute and not for a typo.
        size = len(re.sub(r"[-_\s]", "", key))
        absent = [name for name in INTENT if name not in written and abs(len(name.replace("_", "")) - size) <= 1]
        meant = nearest(key, absent, cutoff=0.8)
        return f"unknown attribute; did you mean {meant}?" if meant else None

    @field_validator("placement")
    @classmethod
    def _or_targets(cls, placement: Placement, info: ValidationInfo) -> Placement:
        if info.data.get("target_regions"):
            raise ValueError("give it or target_regions, not both")
        return placement

    @field_validator("namespace")
    @classmethod
    def _allowed(cls, namespace: str, info: ValidationInfo) -> str:
        if isinstance(settings := info.context, Settings) and namespace not in settings.allowed_namespaces:
            raise ValueError(
                f"{namespace} is not allowed; the allowed ones are {', '.join(settings.allowed_namespaces)}"
            )
        return namespace

    @field_validator("labels")
    @classmethod
    def _not_ours(cls, labels: dict[str, str]) -> dict[str, str]:
        if reserved := [key for key in labels if is_reserved(key)]:
            raise ValueError(f"{', '.join(reserved)} is set by inferfleet")
        return labels

    @field_validator("rollout")
    @classmethod
    def _waves_are_targets(cls, rollout: RolloutPolicy, info: ValidationInfo) -> RolloutPolicy:
        targets = info.data.get("target_regions")
        if targets and (stray := [r for wave in rollout.waves for r in wave if r not in targets]):
            raise ValueError(f"waves names {', '.join(stray)}, which is not in target_regions")
        return rollout

    @property
    def path(self) -> str:
        return self.ingress_path or f"{PATH_ROOT}/{self.endpoint_name}"


def desired_state(raw: Mapping[str, Any]) -> str:
    """The state that an item asks for, however invalid the rest of it is."""
    state = raw.get("desired_state")
    return "deploying" if is_blank(state) else str(state).strip().lower()


def intent_of(raw: Mapping[str, Any]) -> Json:
    """The attributes that decide what is deployed. Our own flip from `deploying` to `running` does not change them."""
    state = desired_state(raw)
    return {name: raw.get(name) for name in INTENT} | {"desired_state": "running" if state == "deploying" else state}


def as_note(value: Any) -> str | None:
    """An attribute such as `request_id` or `created_by` as status echoes it, whatever its type."""
    return None if is_blank(value) else clip(_spelled(value))


def _spelled(value: Any) -> str:
    """Sets and maps are sorted, because every process and every read must give the same text."""
    if isinstance(value, dict):
        value = {f"{key}={_spelled(part)}" for key, part in value.items()}
    if isinstance(value, list | set):
        parts = [_spelled(part) for part in value]
        return ", ".join(sorted(parts) if isinstance(value, set) else parts)
    return str(plain_text(value))


def overlap(path: str, other: str) -> bool:
    """Whether two ingress paths are equal, or one lies below the other."""
    return f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/")
