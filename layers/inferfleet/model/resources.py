"""Names of AWS resources. The stacks and the handlers share these, and nothing else."""

from dataclasses import dataclass
from enum import StrEnum

from inferfleet.model.api.settings import Settings
from inferfleet.model.regions import partition_of

SETTINGS_FILE = "settings.json"
# Beside it, this folder has a folder of files for each ConfigMap that carries the router.
ROUTER_FOLDER = "router"
# These sort keys share the survey's inbox with endpoints' names, which have no capitals and so cannot collide.
HEARTBEAT, INVENTORY, CATALOGUE = "Heartbeat", "Stocktake", "Catalogue"
EVENT_SOURCE = "inferfleet"
METRIC_NAMESPACE = "inferfleet"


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
    def event_bus(self) -> str:
        return self.prefix

    @property
    def state_machine(self) -> str:
        return f"{self.prefix}-rollout"

    @property
    def queue(self) -> str:
        return f"{self.prefix}-reconcile.fifo"

    @property
    def weights_account(self) -> str:
        """A service account can have only one pod identity, so installations cannot share it."""
        return f"{self.prefix}-weights"

    def queue_url(self, cluster: str) -> str:
        region = self.settings.region_of(cluster)
        return f"https://sqs.{region}.{partition_of(region).domain}/{self.settings.account_of(cluster)}/{self.queue}"

    def mirror(self, cluster: str) -> str | None:
        """The bucket is named after the region, because a cluster's id could make the name too long for S3."""
        account, region = self.settings.account_of(cluster), self.settings.region_of(cluster)
        return f"{self.prefix}-weights-{account}-{region}" if self.settings.clusters[cluster].weights_mirror else None

    def mirror_url(self, cluster: str) -> str | None:
        return f"s3://{self.mirror(cluster)}" if self.mirror(cluster) else None

    def function(self, handler: str) -> str:
        return f"{self.prefix}-{handler}"

    def function_arn(self, handler: str, cluster: str | None = None) -> str:
        return self.arn("lambda", f"function:{self.function(handler)}", cluster)

    def control_role(self, handler: str) -> str:
        return f"{self.prefix}-{self.settings.home_region}-{handler}"

    def cluster_role(self, cluster: str, handler: str) -> str:
        return f"{self.prefix}-{cluster}-{handler}"

    def home_role(self, cluster: str) -> str:
        """The functions of a cluster in another account assume this role to reach the state table."""
        return f"{self.prefix}-{cluster}-home"

    def kubernetes_group(self, handler: str) -> str:
        return f"inferfleet:{self.settings.installation}:{handler}"
