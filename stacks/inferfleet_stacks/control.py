"""The control stack, in the home region: the tables, and the functions that turn items into assignments and status."""

from aws_cdk import CfnOutput, Environment, RemovalPolicy, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from inferfleet.model.base import Json
from inferfleet.model.resources import READ_ALIAS, Metric, Partition, Resources
from inferfleet_stacks import access, triggers
from inferfleet_stacks.alarms import Alarms
from inferfleet_stacks.bundle import Bundle
from inferfleet_stacks.dashboard import add_dashboard, fleet_metric
from inferfleet_stacks.handler import Handler, Package
from inferfleet_stacks.nag import acknowledge
from inferfleet_stacks.rollout import Rollout
from inferfleet_stacks.router import Address
from inferfleet_stacks.tables import Tables
from inferfleet_stacks.weights import PUSHING, bucket_access, key_access


def _keys_in(*partitions: Partition) -> Json:
    return {"dynamodb": {"Keys": {"pk": {"S": [{"prefix": partition.of()} for partition in partitions]}}}}


class ControlStack(Stack):
    def __init__(self, scope: Construct, resources: Resources, bundle: Bundle) -> None:
        settings = resources.settings
        super().__init__(
            scope,
            settings.stack(),
            env=Environment(account=settings.account, region=settings.home_region),
            description="inferfleet: the tables, the control functions and the rollout state machine",
        )
        self._resources = resources
        tables = Tables(self, resources)
        alarms = Alarms(self, f"{resources.prefix}-control", settings)
        bus = events.EventBus(self, "Bus", event_bus_name=resources.event_bus)
        # A bus cannot be deleted while it has rules, and those are the user's.
        bus.apply_removal_policy(RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE)

        package = Package.of(self, resources, bundle)
        intake = Handler(self, "intake", package, seconds=120, memory=1024)
        observe = Handler(self, "observe", package, seconds=120, memory=1024)
        resync = Handler(self, "resync", package, seconds=300, memory=512)
        step = Handler(self, "step", package, seconds=60, memory=1024)
        operate = Handler(self, "operate", package, seconds=120, memory=512)
        pin = Handler(self, "pin", package, seconds=120, memory=512, loops=True)
        announce = Handler(self, "announce", package, seconds=30, memory=256)
        rollout = Rollout(self, resources, step)

        queues = [resources.arn("sqs", resources.queue(cluster), cluster) for cluster in settings.clusters]
        for handler in (intake, observe, resync, step, operate, pin):
            handler.grant(
                # PutItem is never granted, because it would overwrite what the item's writer wrote.
                access.items(resources, "GetItem", "BatchGetItem", "UpdateItem", "DeleteItem"),
                access.state(resources, *access.READS, *access.WRITES, "ConditionCheckItem"),
            )
            handler.allow(["sqs:SendMessage"], queues)
            handler.allow(["lambda:InvokeFunction"], [resources.function_arn(pin.name)])
            rollout.let_drive(handler)
        described = ("DescribeTable", "DescribeContinuousBackups")
        operate.grant(access.items(resources, *described), access.state(resources, *described, "DescribeTimeToLive"))
        operate.allow_matching(["lambda:ListEventSourceMappings"], "*", "The action takes no resource.")
        # On `cdk destroy` this goes first, so that it neither keeps executions alive nor takes their end for an abort.
        resync.node.add_dependency(rollout)
        resync.grant(access.items(resources, "Scan"))
        pin.grant(*bucket_access(pin.role, resources, settings.weights.allowed_buckets), *key_access(resources))
        if settings.weights.token_secret_arn:
            pin.allow(["secretsmanager:GetSecretValue"], [settings.weights.token_secret_arn])
        announce.allow(["events:PutEvents"], [bus.event_bus_arn])

        triggers.on_stream(intake, tables.endpoints_stream, alarms)
        triggers.on_stream(
            observe, tables.state_stream, alarms, _keys_in(Partition.OBSERVATION, Partition.APPLY_FAILURE)
        )
        new_events = {"eventName": ["INSERT"]} | _keys_in(Partition.EVENT)
        triggers.on_stream(announce, tables.state_stream, alarms, new_events, lossless=True)
        triggers.on_call(pin, alarms)
        triggers.on_schedule(resync, triggers.sweep_minutes(settings.timings), {}, alarms)
        died = events.EventPattern(
            source=["aws.states"],
            detail_type=["Step Functions Execution Status Change"],
            detail={"stateMachineArn": [rollout.arn], "status": ["FAILED", "TIMED_OUT", "ABORTED"]},
        )
        triggers.on_event(resync, "ExecutionDied", died, alarms)

        self._watch_fleet(alarms)
        add_dashboard(self, resources)
        self._export_policies(operate)
        if settings.domain:
            Address(self, settings, settings.domain)
        for cluster in settings.clusters:
            if settings.account_of(cluster) != settings.account:
                self._admit_cluster(cluster)
        CfnOutput(self, "EndpointsTable", value=resources.endpoints_table, description="Write items here.")
        CfnOutput(self, "EventBus", value=bus.event_bus_arn, description="State changes are announced here.")

    def _watch_fleet(self, alarms: Alarms) -> None:
        settings = self._resources.settings

        def metric(name: Metric) -> cloudwatch.Metric:
            # Each period must hold a run of resync, or silence would be normal.
            return fleet_metric(self._resources, name, "Maximum", triggers.sweep_minutes(settings.timings))

        alarms.add(
            "missing-items",
            "An endpoint is serving but its item is gone. Write the item again, or prune the endpoint.",
            metric(Metric.MISSING_ITEMS),
            periods=3,
        )
        alarms.add(
            "sweeps-stopped",
            "A cluster has missed its heartbeats, or resync is not running. Pods keep serving; drift is not repaired.",
            metric(Metric.STALE_CLUSTERS),
            periods=3,
            silence_is_bad=True,
        )
        alarms.add(
            "unhealthy-endpoints",
            "An endpoint has been short of ready replicas for ten sweeps. `inferfleet list` names it.",
            metric(Metric.UNHEALTHY),
            periods=10,
        )

    def _export_policies(self, operate: Handler) -> None:
        writer = access.writer(self._resources)
        lambda_.Alias(self, "OperateRead", alias_name=READ_ALIAS, version=operate.function.latest_version)

        def looking(function: str) -> list[iam.PolicyStatement]:
            return [
                access.state(self._resources, *access.READS),
                iam.PolicyStatement(actions=["lambda:InvokeFunction"], resources=[function]),
                iam.PolicyStatement(actions=["dynamodb:ListTables"], resources=["*"]),
            ]

        function = self._resources.function_arn(operate.name)
        items = access.items(self._resources, *access.READS, "Scan", "DescribeTable")
        operator = [writer, *looking(function)]
        for name, description, statements in (
            ("Writer", "Read and write inferfleet's items.", [writer]),
            ("ReadOnly", "Look at the fleet, and plan changes.", [items, *looking(f"{function}:{READ_ALIAS}")]),
            (
                "Operator",
                "All that the CLI needs: items, the state, the operate function, the mirrors and their sources.",
                operator,
            ),
        ):
            policy = iam.ManagedPolicy(self, name, description=description, statements=statements)
            access.export(policy, f"{name}Policy", description)
            acknowledge(policy, "IAM5[Resource::*]", "The CLI finds the table by ListTables, which takes no resource.")
        mirrors = dict.fromkeys(filter(None, map(self._resources.mirror, self._resources.settings.clusters)))
        policy.add_statements(*bucket_access(policy, self._resources, mirrors, PUSHING))
        sources = self._resources.settings.weights.allowed_buckets
        policy.add_statements(*bucket_access(policy, self._resources, sources), *key_access(self._resources))

    def _admit_cluster(self, cluster: str) -> None:
        resources = self._resources
        callers = [
            resources.arn("iam", f"role/{resources.cluster_role(cluster, handler)}", cluster)
            for handler in access.CLUSTER_HANDLERS
        ]
        iam.Role(
            self,
            f"Home-{cluster}",
            role_name=resources.home_role(cluster),
            assumed_by=access.roles_in(resources.settings.account_of(cluster), callers),
            inline_policies={"records": iam.PolicyDocument(statements=access.cluster_records(resources, cluster))},
        )
