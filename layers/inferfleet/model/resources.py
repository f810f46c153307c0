"""Names of AWS resources. The stacks and the handlers share these, and nothing else."""

from dataclasses import dataclass
from enum import StrEnum

from inferfleet.model.api.settings import Settings
from inferfleet.model.regions import partition_of

SETTINGS_FILE = "settings.json"
# A cluster's functions have its id in this variable, unless that is their region.
CLUSTER_VARIABLE = "INFERFLEET_CLUSTER"
# Beside it, this folder has a folder of files for each ConfigMap that carries the router.
ROUTER_FOLDER = "router"
# These sort keys share the survey's inbox with endpoints' names, which have no capitals and so cannot collide.
HEARTBEAT, INVENTORY, CATALOGUE = "Heartbeat", "Stocktake", "Catalogue"
# The attribute by which DynamoDB removes old rows of the state table.
EXPIRY = "expires"
EVENT_SOURCE = "inferfleet"
METRIC_NAMESPACE = "inferfleet"

# Called by this alias, `operate` only reads. IAM can allow a caller the alias and not the function.
READ_ALIAS = "read"


class Metric(StrEnum):
    HEALTHY = "HealthyEndpoints"
    UPDATING = "UpdatingEndpoints"
    UNHEALTHY = "UnhealthyEndpoints"
    DEPLOY_FAILED = "FailedEndpoints"
    REACTION = "ReactionSeconds"
    ROLLOUTS_COMPLETED = "RolloutsCompleted"
    ROLLOUTS_FAILED = "RolloutsFailed"
    DRIFT_FINDINGS = "DriftFindings"
    STALE_CLUSTERS = "StaleClusters"
    MISSING_ITEMS = "MissingItems"
    ORPHANS = "Orphans"
    STATE = "State"
    """This metric has one series per endpoint, and is published only if the settings ask for it."""


class Partition(StrEnum):
    """The state table's partition keys, each followed by `#` and a scope. IAM grants follow these."""

    ENDPOINT = "endpoint"
    REVISION = "revision"
    CLAIM = "claim"
    EVENT = "event"
    ASSIGNMENT = "assignment"
    OBSERVATION = "observation"
    APPLY_FAILURE = "fault"
    ANALYSIS = "analysis"
    CLUSTER = "cluster"
    REQUEST = "errand"
    SCALING = "scaling"
    ROUTER = "router"
    """It has no scope. Every cluster reads it, and none can write it."""

    def of(self, scope: str = "") -> str:
        return f"{self}#{scope}"


# A cluster's functions may touch only these partitions, and only under their cluster's id.
CLUSTER_WRITES = (
    Partition.OBSERVATION,
    Partition.APPLY_FAILURE,
    Partition.ANALYSIS,
    Partition.SCALING,
    Partition.CLUSTER,
    Partition.REQUEST,
)
CLUSTER_READS = (Partition.ASSIGNMENT, *CLUSTER_WRITES)


def prefix(installation: str) -> str:
    return f"inferfleet-{installation}"


@dataclass(frozen=True)
class Resources:
    settings: Settings

    @property
    def prefix(self) -> str:
        return prefix(self.settings.installation)

    @property
    def partition(self) -> str:
        return partition_of(self.settings.home_region).name

    def arn(self, service: str, resource: str, cluster: str | None = None) -> str:
        """Returns the ARN of something in the home region or, given a cluster's id, beside that cluster."""
        region = self.settings.region_of(cluster) if cluster else self.settings.home_region
        account = self.settings.account_of(cluster) if cluster else self.settings.account
        return f"arn:{self.partition}:{service}:{'' if service == 'iam' else region}:{account}:{resource}"

    @property
    def endpoints_table(self) -> str:
        existing = self.settings.endpoints_table
        return existing.name if existing else f"{self.prefix}-endpoints"

    @property
    def state_table(self) -> str:
        existing = self.settings.state_table
        return existing.name if existing else f"{self.prefix}-state"

    @property
    def stream_readers(self) -> dict[str, tuple[str, ...]]:
        """By table: the handlers that its stream starts."""
        return {self.endpoints_table: ("intake",), self.state_table: ("observe", "announce")}

    @property
    def event_bus(self) -> str:
        return self.prefix

    @property
    def state_machine(self) -> str:
        return f"{self.prefix}-rollout"

    def suffix(self, cluster: str | None) -> str:
        """Tells the resources of a region's clusters apart. One of them has none.

        That is the one named after the region, or else the first whose id is not the region with a suffix. So ids such
        as `us-east-1` and `us-east-1-green` keep their resources' names, whichever others come and go.
        """
        if cluster is None:
            return ""
        region = self.settings.region_of(cluster)
        free = [id for id in self.settings.clusters_in[region] if not id.startswith(f"{region}-")]
        return "" if cluster == (region if region in free else next(iter(free), None)) else f"-{cluster}"

    def queue(self, cluster: str) -> str:
        return f"{self.prefix}{self.suffix(cluster)}-reconcile.fifo"

    @property
    def weights_account(self) -> str:
        """A service account can have only one pod identity, so installations cannot share it."""
        return f"{self.prefix}-weights"

    def queue_url(self, cluster: str) -> str:
        region = self.settings.region_of(cluster)
        host = f"sqs.{region}.{partition_of(region).domain}"
        return f"https://{host}/{self.settings.account_of(cluster)}/{self.queue(cluster)}"

    def mirror(self, cluster: str) -> str | None:
        """The clusters of one region and account share it."""
        account, region = self.settings.account_of(cluster), self.settings.region_of(cluster)
        return f"{self.prefix}-weights-{account}-{region}" if self.settings.clusters[cluster].weights_mirror else None

    def makes_mirror(self, cluster: str) -> bool:
        """Of the clusters that share a mirror, the one named after the region makes it, or else the first."""
        region, mirror = self.settings.region_of(cluster), self.mirror(cluster)
        sharing = [id for id in self.settings.clusters_in[region] if self.mirror(id) == mirror]
        return mirror is not None and cluster == (region if region in sharing else sharing[0])

    def mirror_url(self, cluster: str) -> str | None:
        return f"s3://{self.mirror(cluster)}" if self.mirror(cluster) else None

    def function(self, handler: str, cluster: str | None = None) -> str:
        return f"{self.prefix}{self.suffix(cluster)}-{handler}"

    def function_arn(self, handler: str, cluster: str | None = None) -> str:
        return self.arn("lambda", f"function:{self.function(handler, cluster)}", cluster)

    def control_role(self, handler: str) -> str:
        return f"{self.prefix}-{self.settings.home_region}-{handler}"

    def cluster_role(self, cluster: str, handler: str) -> str:
        return f"{self.prefix}-{cluster}-{handler}"

    def home_role(self, cluster: str) -> str:
        """The functions of a cluster in another account assume this role to reach the state table."""
        return f"{self.prefix}-{cluster}-home"

    def kubernetes_group(self, handler: str) -> str:
        return f"inferfleet:{self.settings.installation}:{handler}"
