"""A revision and its weights' manifest. Both are large, and are stored apart from the endpoint's record."""

import json

from inferfleet.model.api.spec import REPLACE_FIELDS
from inferfleet.model.base import Json
from inferfleet.model.state.assignment import Rendering
from inferfleet.model.state.base import Stored
from inferfleet.model.state.pins import PinRequest


class Revision(Stored):
    id: str
    namespace: str
    spec: Json | None
    """The fields whose change replaces pods. None if it was adopted from objects that do not carry them."""
    origin: str | None = None
    """If it has `restart`: the id that it would have without."""
    renderings: dict[str, Rendering] = {}
    """By cluster."""
    pin: PinRequest | None = None
    weights: str | None = None
    """The identity of its manifest."""
    weights_bytes: int | None = None
    pinned_source: str | None = None
    """What the engine is given in place of `model_source`."""
    config: str | None = None
    """Its `user_config` as JSON. That changes in place, and so is no part of its id."""

    def written_into(self, spec: Json) -> Json:
        """An item's `spec` that asks for this revision, and keeps its own counts and policies."""
        kept = {name: value for name, value in spec.items() if name not in {*REPLACE_FIELDS, "canary", "user_config"}}
        overrides = {region: dict(one) for region, one in (self.spec or {}).get("region_overrides", {}).items()}
        for region, one in (spec.get("region_overrides") or {}).items():
            if one and one.get("replicas") is not None:
                overrides.setdefault(region, {})["replicas"] = one["replicas"]
        config = {"user_config": json.loads(self.config)} if self.config else {}
        return kept | (self.spec or {}) | config | ({"region_overrides": overrides} if overrides else {})


class StoredManifest(Stored):
    text: str
