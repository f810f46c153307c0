"""The accept phase's part of an endpoint's record: what the item asks for."""

from typing import Literal

from pydantic import Field

from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.drift import DriftPolicy
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.rollout import Command, RolloutPolicy
from inferfleet.model.api.routing import Logging, Routing
from inferfleet.model.api.spec import EVERYWHERE
from inferfleet.model.base import Json
from inferfleet.model.failure import Failure
from inferfleet.model.state.base import Stored
from inferfleet.model.state.pins import Pin


class HeldCanary(Stored):
    """A second revision that stays at its weight."""

    revision: str
    weight: float
    replicas: int | None


class Intent(Stored):
    """The last item that was accepted."""

    revision: str
    canary: HeldCanary | None
    replicas: int | None
    regional_replicas: dict[str, int]
    autoscaling: Autoscaling | None
    on_demand_base: int
    regions: list[str]
    placement: Placement | None
    path: str
    labels: dict[str, str]
    batch_fraction: float | None
    max_restarts: int
    policy: RolloutPolicy = RolloutPolicy()
    drift: DriftPolicy = DriftPolicy()
    routing: Routing = Routing()
    logging: Logging = Logging()
    model_names: dict[str, str] = Field(default_factory=dict)
    """With the router: what callers call the item's revision, and those that served when it was accepted."""
    rest: Json
    """The item as it was written, without the fields that its revision holds. `restore` needs this."""

    def written_replicas(self, region: str) -> int | None:
        return self.regional_replicas.get(region, self.replicas)

    def replicas_in(self, region: str, scaled: int | None, cover: int = 0) -> int:
        """`scaled` is the autoscaler's last count there, if the user has set none since."""
        count = (self.written_replicas(region) or 0) if scaled is None else scaled
        policy = self.autoscaling
        return min(max(count, policy.min_replicas), policy.max_replicas + cover) if policy else count + cover


class RevisionSummary(Stored):
    """What most decisions need of a revision, so that they do not have to read it."""

    config: str | None = None
    """The digest of its `user_config`."""
    pin: str | None = None
    """Its key in `Accepted.pins`."""
    renderable: bool = True
    """False if it was adopted from objects that do not carry its spec. It can then go to no further cluster."""
    origin: str | None = None
    restart: dict[str, str] = Field(default_factory=dict)


class Tombstone(Stored):
    """What a deleted endpoint can be restored from."""

    item: Json
    expires: float


class Accepted(Stored):
    fingerprint: str = ""
    """A digest of the item that was last looked at, and of the settings."""
    request_id: str | None = None
    author: str | None = None
    desired: Literal["serve", "stopped", "deleted"] = "serve"
    command: Command | None = None
    abandoned: list[str] = Field(default_factory=list)
    """These regions, `desired` and `command` are read even from an item that is refused."""
    intent: Intent | None = None
    refusal: Failure | None = None
    pending: Literal["discovery", "pin"] | None = None
    """What has to finish before the item can become the intent."""
    revisions: dict[str, RevisionSummary] = Field(default_factory=dict)
    pins: dict[str, Pin] = Field(default_factory=dict)
    wanted_pins: list[str] = Field(default_factory=list)
    """The keys of the pins that the present item needs."""
    tombstone: Tombstone | None = None

    def origin(self, revision: str | None) -> str | None:
        """Revisions that have the same origin differ only in `restart`."""
        summary = self.revisions.get(revision or "")
        return summary.origin if summary and summary.origin else revision

    def satisfies(self, running: str, wanted: str | None, region: str) -> bool:
        """Whether a region that runs one revision has all that another asks of it."""
        if running == wanted or wanted is None or self.origin(running) != self.origin(wanted):
            return running == wanted
        had, asked = self.revisions[running].restart, self.revisions[wanted].restart
        return all(had.get(where) == asked[where] for where in (EVERYWHERE, region) if where in asked)

    def pin(self, revision: str | None) -> Pin | None:
        summary = self.revisions.get(revision or "")
        return self.pins.get(summary.pin) if summary and summary.pin else None

    @property
    def manifests(self) -> set[str]:
        """The identities of the weights that its revisions and its item use."""
        return {pin.identity for pin in self.pins.values() if pin.identity}

    @property
    def may_clear(self) -> bool:
        """Whether the same item might be accepted later: a path may come free, or a missing model be uploaded."""
        return self.pending is not None or bool(self.refusal and (self.refusal.retryable or self.wanted_pins))
