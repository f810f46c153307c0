"""The place phase's part of an endpoint's record: where it runs, on what hardware, and with how many replicas."""

from pydantic import Field

from inferfleet.model.api.settings import Gateway
from inferfleet.model.api.status import PlacementStatus
from inferfleet.model.state.base import Stored
from inferfleet.model.state.inventory import Capacity


class Use(Stored):
    """Those of a plan's pods that go on one instance type."""

    instance_type: str
    capacity: Capacity
    pods: int
    gpus_per_pod: int
    pool: str | None = None
    """The NodePool that launches their nodes, or None for nodes that exist."""
    new_nodes: int = 0


class Choice(Stored):
    """One region's plan, with its figures as they were when it was made."""

    region: str
    uses: list[Use] = Field(default_factory=list)
    suitable_types: list[str] = Field(default_factory=list)
    """All types that meet the hard constraints, for growth and for when the planned ones run out. Empty means any."""
    cost_per_hour: float | None = None
    ready_seconds: float = 0
    shape: str = ""
    """A digest of what the types were chosen for."""

    @property
    def instance_types(self) -> list[str]:
        return list(dict.fromkeys(use.instance_type for use in self.uses))


class Shunned(Stored):
    """A region that let the endpoint down, and is not chosen again for a while."""

    until: float
    times: int
    reason: str


class Placed(Stored):
    chosen: list[Choice] = Field(default_factory=list)
    leaving: list[Choice] = Field(default_factory=list)
    """These go on serving until every chosen region does."""
    outgrown: list[str] = Field(default_factory=list)
    """The leaving regions that have no hardware for a new revision. They stay until that is proven elsewhere."""
    shunned: dict[str, Shunned] = Field(default_factory=dict)

    def choice(self, region: str) -> Choice | None:
        return next((one for one in (*self.chosen, *self.leaving) if one.region == region), None)


class Allocation(Stored):
    """What the endpoint is to have in one cluster."""

    region: str
    replicas: int
    gateway: Gateway | None = None
    routed: bool = False
    """Its requests are to go through the router."""
    scaled: int | None = None
    """The autoscaler's last count, if the user has set none since."""
    epoch: int = 0
    """This rises when the count is set by anyone but the autoscaler, whose earlier answers then no longer count."""
    unreachable_since: float | None = None
    """When the control plane noticed that the cluster of a placed endpoint is unreachable."""
    leaving: bool = False
    """It serves until the clusters that replace it do, and gets no new revision."""
    cover: int = 0
    """How many replicas it runs for evacuated regions. With autoscaling, this raises the maximum."""
    floor: int = 0
    """The autoscaler keeps this many while a cluster that is leaving still has the load."""
    uses: list[Use] | None = None
    """With `target_regions`: the plan for which it was chosen among the region's clusters."""


class Evacuated(Stored):
    """A region in which no cluster can have the endpoint, and whose replicas run elsewhere."""

    scaled: int | None
    """The autoscaler's count when it was left."""
    covered_by: list[str]
    """The regions that share its replicas."""


class Allocations(Stored):
    clusters: dict[str, Allocation] = Field(default_factory=dict)
    """The clusters that are to run the endpoint, in the order of the default waves."""
    placed: Placed | None = None
    placed_for: str = ""
    """The fingerprint of the item, and the revision, that `placed` was last chosen for."""
    reasons: list[PlacementStatus] = Field(default_factory=list)
    chosen_before: list[str] = Field(default_factory=list)
    """After a lost state table: the regions that the item's status named as chosen."""
    clusters_before: dict[str, str] = Field(default_factory=dict)
    """After a lost state table: by region, the cluster that the item's status named."""
    evacuated: dict[str, Evacuated] = Field(default_factory=dict)
    stuck: dict[str, str] = Field(default_factory=dict)
    """By cluster that is being evacuated: why the endpoint is there all the same."""

    @property
    def homes(self) -> dict[str, str]:
        """By region: the cluster that is to run the endpoint once every move is over."""
        return {one.region: cluster for cluster, one in self.clusters.items() if not one.leaving}

    def reserves_in(self, cluster: str) -> bool:
        """Whether its GPUs there are counted in the reservations. Otherwise the cluster's heartbeat counts them."""
        return self.placed is not None or (cluster in self.clusters and self.clusters[cluster].uses is not None)
