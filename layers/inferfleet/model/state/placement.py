"""The clusters that were chosen for an endpoint, and what is planned in each."""

from inferfleet.model.state.base import Stored
from inferfleet.model.state.inventory import Capacity


class Use(Stored):
    """Some of a plan's pods. Until the inventory shows them, this is their reservation."""

    instance_type: str
    capacity: Capacity
    pods: int
    gpus_per_pod: int
    pool: str | None = None
    """None: on nodes that exist."""
    new_nodes: int = 0


class Choice(Stored):
    """One region's plan, with its figures as they were when it was made."""

    region: str
    uses: list[Use] = []
    suitable_types: list[str] = []
    """All that meet the hard constraints, for growth and for when the planned ones run out. Empty: any."""
    cost_per_hour: float | None = None
    ready_seconds: float = 0
    shape: str = ""
    """A digest of what the types were chosen for."""

    @property
    def instance_types(self) -> list[str]:
        return list(dict.fromkeys(use.instance_type for use in self.uses))


class Shunned(Stored):
    until: float
    times: int
    reason: str


class Placed(Stored):
    chosen: list[Choice] = []
    leaving: list[Choice] = []
    """These go on serving until every chosen region does."""
    outgrown: list[str] = []
    """Of those, the ones with no hardware for a new revision. They keep the good one until that is proven elsewhere."""
    shunned: dict[str, Shunned] = {}
