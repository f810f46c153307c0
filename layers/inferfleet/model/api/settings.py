"""An installation's settings: the CDK context key "inferfleet", which every Lambda also reads."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, ModelWrapValidatorHandler, model_validator

from inferfleet.model.api.company import MOST_TOPICS, AwsTags, Boundary, TopicArn, parts_of
from inferfleet.model.api.router import Router, WrittenDomain, as_router
from inferfleet.model.api.schedule import Freeze
from inferfleet.model.api.weights import is_s3
from inferfleet.model.base import (
    REGION,
    AnyCase,
    Label,
    ObjectName,
    Real,
    Region,
    Unique,
    Whole,
    Word,
    Written,
    matching,
)
from inferfleet.model.names import digest
from inferfleet.model.regions import is_isolated, partition_of

ALB_TARGET_GROUPS = 100
TARGET_GROUPS_PER_ENDPOINT = 2
LONGEST_ID = 24

Account = Annotated[Word, matching(r"\d{12}", "must be a 12-digit AWS account id, in quotes")]
Installation = Annotated[
    Word,
    matching(r"[a-z]([-a-z0-9]{0,14}[a-z0-9])?", "must be at most 16 lowercase letters, digits and '-', letter first"),
]
ClusterId = Annotated[
    str,
    AnyCase,
    matching(r"[a-z]([-a-z0-9]{0,22}[a-z0-9])?", "must be at most 24 lowercase letters, digits and '-', letter first"),
]
Url = Annotated[Word, matching(r"https?://[^\s?#]+", "must be an http:// or https:// URL with no query")]
QueueArn = Annotated[
    Word,
    matching(r"arn:[-a-z]+:sqs:[-a-z0-9]+:\d{12}:[-.\w]*\*?", "must be an SQS queue's ARN, whose name may end in *"),
]
Size = Annotated[Word, matching(r"[0-9]{1,15}([KMGT]i?)?", "must be a size, such as 200G or 1Ti")]


class QueueAddress(NamedTuple):
    region: str | None
    account: str
    name: str


def queue_of(url: str) -> QueueAddress:
    host, account, name = url.split("/")[2:]
    region = re.search(r"(?:^|\.)([a-z]{2,4}(?:-[a-z]+){1,2}-\d+)\.", host)
    return QueueAddress(region[1] if region else None, account, name)


_WORKSPACE_URL = re.compile(
    r"(?i)https?://(?:[-.a-z0-9]+\.)?aps-workspaces(?:-fips)?\.([-a-z0-9]+)"
    r"\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws)(?::\d+)?(?:/workspaces/(ws-[-0-9a-f]+))?(?:/.*)?"
)


class Workspace(NamedTuple):
    region: str
    id: str | None


def workspace_of(url: str) -> Workspace | None:
    """Recognises Amazon Managed Service for Prometheus, whose queries need a signature and an IAM grant."""
    found = _WORKSPACE_URL.fullmatch(url)
    return Workspace(found[1].lower(), found[2]) if found else None


class Gateway(Written):
    name: ObjectName = Field(description="Name of the Gateway.")
    namespace: Label = Field(description="Its namespace. A listener must admit routes from the allowed namespaces.")
    section_name: ObjectName | None = Field(None, description="One listener to attach to; all of them by default.")
    controller: Annotated[Literal["alb", "generic"], AnyCase] = Field(
        description="`alb` for the AWS Load Balancer Controller; `generic` for Envoy Gateway, Istio, Traefik and so on."
    )
    url: Url | None = Field(None, description="Where clients reach it; the start of each `endpoint_url`.")
    target_groups: Whole = Field(
        ALB_TARGET_GROUPS,
        ge=TARGET_GROUPS_PER_ENDPOINT,
        le=ALB_TARGET_GROUPS,
        description="`alb` only: how many of its 100 target groups inferfleet may use. An endpoint reserves two.",
    )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Vpc(Written):
    subnet_ids: list[Annotated[Word, matching(r"subnet-[0-9a-f]+", "must be a subnet id")]] = Field(
        description="Subnets that reach the cluster's API and, through NAT, the home region."
    )
    security_group_id: Annotated[Word, matching(r"sg-[0-9a-f]+", "must be a security group id")] = Field(
        description="A group that the cluster's API admits on port 443."
    )


class Prices(Written):
    on_demand: Real | None = Field(None, gt=0, description="USD per hour for a node, in place of the list price.")
    spot: Real | None = Field(None, gt=0, description="USD per hour for a node, in place of the spot market's.")


class Cluster(Written):
    name: Annotated[Word, matching(r"[0-9A-Za-z][-\w]{0,99}", "must be an EKS cluster name")] = Field(
        description="The EKS cluster's name."
    )
    region: Region | None = Field(None, description="Its region. By default its id, which must then be a region.")
    account: Account | None = Field(None, description="Its account, if that is not the home account.")
    nodes: Annotated[Literal["auto-mode", "karpenter", "managed"], AnyCase] = Field(
        "auto-mode", description="What launches its GPU nodes; this decides which node labels pods select."
    )
    vpc: Vpc | None = Field(None, description="For a private API: where the cluster's functions run.")
    gateways: list[Gateway] = Field(
        [], description="Gateways for routes, filled in order. With none, endpoints get only a Service."
    )
    model_claim: ObjectName | None = Field(
        None,
        description="The shared claim, in each allowed namespace, for `model_path` and for cached weights.",
    )
    enabled: bool = Field(True, description="False: nothing new is placed here. `target_regions` may still name it.")
    tags: dict[Word, Word] = Field({}, description="What `placement.required_tags` can ask for.")
    gpu_limit: Whole | None = Field(None, ge=0, description="No placement takes inferfleet's GPUs here above this.")
    prices: dict[Word, Prices] = Field({}, description="By instance type, in place of AWS's.")
    keep_watching: bool = Field(
        False, description="Keep the watch open between sweeps, so that drift is repaired within seconds, at a cost."
    )
    weights_mirror: bool = Field(True, description="Use the region's S3 mirror, which `weights push` fills.")
    weights_host_path: Annotated[Word, matching(r"/[^\s:]+", "must be an absolute path")] | None = Field(
        None, description="A directory on the nodes to cache weights in. It needs `host_path` to be allowed."
    )
    access_entry: bool = Field(
        True, description="Create the EKS access entries and pod identities. False: access is managed elsewhere."
    )
    endpoint: Annotated[Word, matching(r"https://[^\s/?#]+/?", "must be an https:// URL with no path")] | None = Field(
        None, description="The API's URL, with `certificate_authority`, in place of a `DescribeCluster` call."
    )
    certificate_authority: Annotated[Word, matching(r"[A-Za-z0-9+/]+={0,2}", "must be base64")] | None = Field(
        None, description="The API's CA as base64 PEM, as EKS prints it."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.endpoint is None) != (self.certificate_authority is None):
            raise ValueError("give endpoint and certificate_authority together, or neither")
        if any(gateway.controller != "alb" for gateway in self.gateways[:-1]):
            raise ValueError("a generic gateway never fills up, so the gateways after it would not be used")
        if len({gateway.key for gateway in self.gateways}) < len(self.gateways):
            raise ValueError("a gateway is named twice")
        return self

    @property
    def url(self) -> str | None:
        """Where its router is reached from outside."""
        return next((gateway.url.rstrip("/") for gateway in self.gateways if gateway.url), None)


class ExistingTable(Written):
    name: Annotated[Word, matching(r"[-.\w]{3,255}", "must be a DynamoDB table name")] = Field(
        description="The table's name."
    )
    stream_arn: Annotated[Word, matching(r"arn:[-\w]+:dynamodb:.+/stream/.+", "must be a stream's ARN")] = Field(
        description="Its stream, of view type `NEW_AND_OLD_IMAGES`."
    )


class Timings(Written):
    sweep_seconds: Whole = Field(
        60,
        ge=2,
        le=3600,
        description="Between sweeps. From 60 up, whole minutes. Under 60 the functions run all the time, at a cost.",
    )
    drain_seconds: Real = Field(
        15, ge=0, description="After traffic moves off pods, before they are stopped. Four times this behind `alb`."
    )
    pre_stop_seconds: Whole = Field(15, ge=1, description="A stopping pod goes on serving for this long.")
    grace_seconds: Real = Field(
        120, ge=0, description="How long an image pull may fail, or a Secret be missing, before a revision has failed."
    )
    hold_seconds: Real = Field(300, ge=0, description="The default time at each canary step.")
    bake_seconds: Real = Field(300, ge=0, description="The default time that a wave serves before the next starts.")
    scrape_seconds: Real = Field(5, ge=0.5, description="Between scrapes of a canary's metrics.")

    inventory_seconds: Real = Field(300, ge=1, description="Between counts of a cluster's GPUs.")
    spot_wait_seconds: Real = Field(120, ge=0, description="How long a spot pod may lack a node before it is covered.")
    failover_seconds: Real = Field(
        300,
        ge=0,
        description="A placed endpoint leaves a cluster that is unreachable this long, or full twice as long.",
    )

    @model_validator(mode="after")
    def _schedulable(self) -> Self:
        if self.sweep_seconds > 60 and self.sweep_seconds % 60:
            raise ValueError("sweep_seconds above 60 must be whole minutes")
        return self


class WeightsSettings(Written):
    allowed_buckets: list[Annotated[Word, matching(r"[a-z0-9][-.a-z0-9]{1,62}", "must be a bucket's name")]] = Field(
        [], description="S3 buckets that inferfleet may pin and pods may read. Any other is left to the engine."
    )
    kms_key_arns: list[
        Annotated[Word, matching(r"arn:[-a-z]+:kms:[-a-z0-9]+:\d{12}:key/[-\w]+", "must be a KMS key's ARN")]
    ] = Field([], description="Customer managed keys that those buckets, or the token's secret, are encrypted with.")
    token_secret_arn: (
        Annotated[
            Word, matching(r"arn:[-a-z]+:secretsmanager:[-a-z0-9]+:\d{12}:secret:[^*]+", "must be a secret's whole ARN")
        ]
        | None
    ) = Field(
        None, description="A Secrets Manager secret whose text is a Hugging Face token, for pinning gated models."
    )
    hub_endpoint: Url | None = Field(None, description="A Hugging Face mirror or proxy to use instead.")
    image: Word | None = Field(None, description="A copy of the Python image that the runtime runs on; it needs boto3.")
    max_model_size: Size | None = Field(None, description="A larger model is refused.")
    max_store_size: Size | None = Field(None, description="A cache is kept under this, by evicting the least used.")
    min_free_size: Size = Field("1Gi", description="To be left free on a cache's disk.")

    def allows(self, source: str) -> bool:
        return not is_s3(source) or source.split("/")[2] in self.allowed_buckets


class Settings(Written):
    installation: Installation = Field(description="Names every resource, and marks what is ours in the clusters.")
    account: Account = Field(description="The home account.")
    home_region: Region = Field(description="Where the tables and the control functions live.")
    clusters: dict[ClusterId, Cluster] = Field(max_length=30, description="Existing clusters, by id.")
    allowed_namespaces: list[Label] = Field(["gco-inference"], description="Namespaces that items may name.")
    allowed_service_accounts: list[ObjectName] = Field(
        [], description="Service accounts that items may name, beside `default`."
    )
    allowed_registries: list[Word] = Field(
        [],
        description="Registries or repository prefixes (`docker.io/vllm`) that images may come from. Empty: any.",
    )
    allowed_pod_privileges: list[Annotated[Literal["privileged", "host_path", "host_namespaces"], AnyCase]] = Field(
        [], description="What pods may have beyond Pod Security `baseline`."
    )
    allowed_prometheus_urls: list[Url] = Field([], description="Prometheus servers that a rollout may query.")
    allowed_alarm_prefixes: list[Word] = Field([], description="Prefixes of CloudWatch alarms that a rollout may read.")
    allowed_queues: list[QueueArn] = Field(
        [], description="ARNs of SQS queues that autoscaling may read; a name may end in `*`."
    )
    endpoints_table: ExistingTable | None = Field(None, description="An existing table to use for items.")
    state_table: ExistingTable | None = Field(None, description="An existing table to use for inferfleet's state.")
    weights: WeightsSettings = Field(WeightsSettings(), description="Where weights may come from, and limits.")
    router: Router = Field(
        Router(enabled=False), description="`true`, or a map, carries all requests through the [router](router.md)."
    )
    domain: WrittenDomain | None = Field(
        None, description="A host name, or a map: one address that leads to the nearest region whose router is up."
    )
    permissions_boundary: Boundary | None = Field(
        None, description="A managed policy for every role. A name stands for that policy in each stack's account."
    )
    tags: AwsTags = Field({}, description="AWS tags for the stacks, and for each resource that takes them.")
    alarm_topics: Annotated[list[TopicArn], Unique] = Field(
        [], description="Existing SNS topics. Alarms notify those of their region, and their stack makes none."
    )
    freezes: list[Freeze] = Field(
        [], max_length=50, description="[Times](rollouts.md#freezes) in which no new rollout begins."
    )
    endpoint_metrics: bool = Field(False, description="Also publish `State` per endpoint, at $0.30 a month each.")
    timings: Timings = Field(Timings(), description="Sweep, hold and drain times.")

    @model_validator(mode="wrap")
    @classmethod
    def _router_as_map(cls, written: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        """This comes before blank fields are dropped, which would turn `router: {}` off."""
        given = isinstance(written, dict) and "router" in written
        return handler(written | {"router": as_router(written["router"])} if given else written)

    @model_validator(mode="after")
    def _router_can_work(self) -> Self:
        if self.router.enabled and self.router_namespace in self.allowed_namespaces:
            raise ValueError(f"allowed_namespaces: {self.router_namespace} is the router's, and holds the keys' hashes")
        if self.domain and not self.router.enabled:
            raise ValueError("domain: needs `router`, whose health decides where callers are sent")
        if self.domain and (bare := [id for id, cluster in self.clusters.items() if not cluster.url]):
            raise ValueError(f"domain: its records lead to the gateways, so give one in {bare[0]} its `url`")
        hosts = [urlsplit(cluster.url or "").hostname for cluster in self.clusters.values()]
        if self.domain and (numeric := [host for host in hosts if re.fullmatch(r"[\d.]+|.*:.*", host or "")]):
            raise ValueError(f"domain: its records are CNAMEs, so a gateway's `url` needs a name and not {numeric[0]}")
        if self.domain and self.domain.name in hosts:
            raise ValueError("domain: is a gateway's `url` too; each gateway needs a name that leads to it alone")
        return self

    @property
    def router_namespace(self) -> str:
        return f"inferfleet-{self.installation}"

    @model_validator(mode="after")
    def _host_paths_are_allowed(self) -> Self:
        if "host_path" not in self.allowed_pod_privileges and any(c.weights_host_path for c in self.clusters.values()):
            raise ValueError("weights_host_path needs host_path in allowed_pod_privileges")
        return self

    @model_validator(mode="after")
    def _clusters_are_distinct(self) -> Self:
        ids: dict[tuple[str, str, str], str] = {}
        for id, cluster in self.clusters.items():
            if not re.fullmatch(REGION, region := self.region_of(id)):
                raise ValueError(f"clusters.{id}: give its region, since its id is not one such as us-east-1")
            if id != region and id in self.clusters_in:
                raise ValueError(f"clusters.{id}: is in {region}, and its id is another cluster's region")
            if (other := ids.setdefault((self.account_of(id), region, cluster.name), id)) != id:
                raise ValueError(f"clusters.{id}: is the same EKS cluster as {other}")
        return self

    @model_validator(mode="after")
    def _regions_can_work_together(self) -> Self:
        home = partition_of(self.home_region)
        for field, region in (
            ("home_region", self.home_region),
            *((f"clusters.{id}", self.region_of(id)) for id in self.clusters),
        ):
            if is_isolated(region):
                raise ValueError(f"{field}: {region} is an isolated region, which is not supported")
            if (other := partition_of(region)) != home:
                cause = f"{region} is in the partition {other.name}, and no role can reach it from {home.name}"
                raise ValueError(f"{field}: {cause}; give it an installation of its own")
        return self

    @model_validator(mode="after")
    def _company_rules_apply(self) -> Self:
        for region in (parts_of(topic).region for topic in self.alarm_topics):
            if region != self.home_region and region not in self.clusters_in:
                raise ValueError(f"alarm_topics: no stack is in {region}, and an alarm notifies only its own region")
            if len(self.alarm_topics_in(region)) > MOST_TOPICS:
                raise ValueError(f"alarm_topics: an alarm can notify {MOST_TOPICS} topics, and {region} has more")
        boundary, accounts = self.permissions_boundary or "", {self.account, *map(self.account_of, self.clusters)}
        owner = parts_of(boundary).account if boundary.startswith("arn:") else "aws"
        if owner != "aws" and (others := sorted(accounts - {owner})):
            raise ValueError(
                f"permissions_boundary: roles in {others[0]} cannot use a policy of {owner}; give its name"
            )
        return self

    def alarm_topics_in(self, region: str) -> list[str]:
        return [topic for topic in self.alarm_topics if parts_of(topic).region == region]

    def region_of(self, cluster: str) -> str:
        return self.clusters[cluster].region or cluster

    @cached_property
    def clusters_in(self) -> dict[str, list[str]]:
        """The clusters' ids, by region."""
        found: dict[str, list[str]] = {}
        for id in self.clusters:
            found.setdefault(self.region_of(id), []).append(id)
        return found

    def has_siblings(self, cluster: str) -> bool:
        return len(self.clusters_in[self.region_of(cluster)]) > 1

    def place_of(self, cluster: str) -> str:
        """What messages call a cluster: its region, unless that has others."""
        return cluster if self.has_siblings(cluster) else self.region_of(cluster)

    def stack(self, cluster: str | None = None) -> str:
        """The name of a cluster's stack, or of the control stack."""
        return f"inferfleet-{self.installation}-" + (f"cluster-{cluster}" if cluster else f"control-{self.home_region}")

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json", exclude_unset=True))

    def allows_queue(self, url: str) -> bool:
        queue = queue_of(url)
        address = f"{queue.region or self.home_region}:{queue.account}:{queue.name}"
        return any(fnmatchcase(address, arn.split(":", 3)[3]) for arn in self.allowed_queues)

    def account_of(self, cluster: str) -> str:
        return self.clusters[cluster].account or self.account
