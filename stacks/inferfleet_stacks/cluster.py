"""A cluster stack, in the cluster's region and account: its queue, and the two functions that reach its API."""

from aws_cdk import Duration, Environment, Stack
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from inferfleet.model.api.settings import workspace_of
from inferfleet.model.resources import Resources
from inferfleet_stacks import access, triggers
from inferfleet_stacks.alarms import LAG, PERIOD, Alarms
from inferfleet_stacks.bundle import Bundle
from inferfleet_stacks.handler import Handler, Package
from inferfleet_stacks.router import RouterAccess
from inferfleet_stacks.weights import Weights

RECONCILE_SECONDS = 60
# AWS advises six times the function's timeout. This is less, since a failed message holds up its endpoint so long.
VISIBILITY = Duration.seconds(RECONCILE_SECONDS + 30)
# A new account may run only 10 functions at once in a region, and a bulk apply must leave room for the others.
MOST_RECONCILERS = 4
BALANCER_ACTIONS = [
    f"elasticloadbalancing:Describe{what}" for what in ("Listeners", "Rules", "TargetGroups", "TargetHealth")
]
CATALOGUE_ACTIONS = [
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeSpotPriceHistory",
    "pricing:GetProducts",
]


class ClusterStack(Stack):
    def __init__(self, scope: Construct, resources: Resources, bundle: Bundle, cluster_id: str) -> None:
        settings = resources.settings
        cluster = settings.clusters[cluster_id]
        super().__init__(
            scope,
            settings.stack(cluster_id),
            env=Environment(account=settings.account_of(cluster_id), region=settings.region_of(cluster_id)),
            description=f"inferfleet: the queue and the functions for the EKS cluster {cluster.name}",
        )
        self._resources, self._cluster_id = resources, cluster_id
        self._away = settings.account_of(cluster_id) != settings.account
        alarms = Alarms(self, f"{resources.prefix}-cluster{resources.suffix(cluster_id)}", settings)
        queue = self._queue(alarms)

        # reconcile wakes survey, which enqueues what lags. Lambda would cut that loop after 16 turns.
        package = Package.of(self, resources, bundle, cluster_id)
        reconcile = Handler(self, "reconcile", package, seconds=RECONCILE_SECONDS, memory=1024, loops=True)
        survey = Handler(self, "survey", package, seconds=900, memory=512, loops=True)

        for handler in (reconcile, survey):
            self._let_reach_state(handler)
            self._let_reach_cluster(handler)
            # survey invokes itself. The ARN is built from its name, since a reference would be circular.
            handler.allow(["lambda:InvokeFunction"], [resources.function_arn(survey.name, cluster_id)])
        queue.grant_consume_messages(reconcile.role)
        survey.allow(["sqs:SendMessage"], [queue.queue_arn])
        self._let_read_metrics(survey)
        Weights(self, resources, cluster_id)
        if settings.router.enabled:
            RouterAccess(self, settings, cluster_id, queue)
        if mirror := resources.mirror(cluster_id):
            survey.allow(["s3:ListBucket"], [f"arn:{resources.partition}:s3:::{mirror}"])

        reconcile.function.add_event_source_mapping(
            "Queue",
            event_source_arn=queue.queue_arn,
            batch_size=10,
            report_batch_item_failures=True,
            max_concurrency=MOST_RECONCILERS,
        )
        triggers.on_schedule(survey, triggers.sweep_minutes(settings.timings), {"sweep": True}, alarms)
        if cluster.vpc:
            # Lambda takes the network interface from a function that is idle for 14 days, and then fails its next call.
            triggers.on_schedule(reconcile, 24 * 60, {"Records": []}, alarms)

    def _queue(self, alarms: Alarms) -> sqs.Queue:
        resources = self._resources
        dead_letters = alarms.dead_letters(
            "dead-letters", "reconcile failed five times on one message. Read its log, then purge the queue.", fifo=True
        )
        queue = sqs.Queue(
            self,
            "Queue",
            queue_name=resources.queue(self._cluster_id),
            visibility_timeout=VISIBILITY,
            dead_letter_queue=sqs.DeadLetterQueue(queue=dead_letters, max_receive_count=5),
            encryption=sqs.QueueEncryption.SQS_MANAGED,
            enforce_ssl=True,
        )
        alarms.add(
            "queue-lag",
            "A change has waited more than five minutes for reconcile.",
            queue.metric_approximate_age_of_oldest_message(period=PERIOD),
            above=LAG.to_seconds(),
        )
        if self._away:
            senders = [resources.arn("iam", f"role/{resources.control_role(name)}") for name in access.CONVERGING]
            queue.add_to_resource_policy(
                iam.PolicyStatement(
                    principals=[access.roles_in(resources.settings.account, senders)],
                    actions=["sqs:SendMessage"],
                    resources=[queue.queue_arn],
                )
            )
        return queue

    def _let_reach_state(self, handler: Handler) -> None:
        resources = self._resources
        if self._away:
            handler.allow(["sts:AssumeRole"], [resources.arn("iam", f"role/{resources.home_role(self._cluster_id)}")])
        else:
            handler.grant(*access.cluster_records(resources, self._cluster_id))

    def _let_reach_cluster(self, handler: Handler) -> None:
        resources = self._resources
        cluster = resources.settings.clusters[self._cluster_id]
        if not cluster.endpoint:
            handler.allow(["eks:DescribeCluster"], [resources.arn("eks", f"cluster/{cluster.name}", self._cluster_id)])
        if cluster.access_entry:
            eks.CfnAccessEntry(
                handler,
                "Access",
                cluster_name=cluster.name,
                principal_arn=handler.role.role_arn,
                kubernetes_groups=[resources.kubernetes_group(handler.name)],
            )

    def _let_read_metrics(self, survey: Handler) -> None:
        resources, settings = self._resources, self._resources.settings
        balanced = any(gateway.controller == "alb" for gateway in settings.clusters[self._cluster_id].gateways)
        survey.allow_matching(
            CATALOGUE_ACTIONS + BALANCER_ACTIONS * balanced,
            "*",
            "These describe instance types, prices and load balancers, and take no resource.",
        )
        for queue in settings.allowed_queues:
            survey.allow_matching(["sqs:GetQueueAttributes"], queue, "The settings allow these queues.")
        for prefix in settings.allowed_alarm_prefixes:
            survey.allow_matching(
                ["cloudwatch:DescribeAlarms"],
                resources.arn("cloudwatch", f"alarm:{prefix}*", self._cluster_id),
                "The settings allow alarms by prefix.",
            )
        # A workspace's URL does not name its account, so both the cluster's account and the home account are granted.
        workspaces = {
            f"arn:{resources.partition}:aps:{found.region}:{account}:workspace/{found.id}"
            for url in settings.allowed_prometheus_urls
            if (found := workspace_of(url)) and found.id
            for account in (self.account, settings.account)
        }
        if workspaces:
            survey.allow(["aps:QueryMetrics"], sorted(workspaces))
