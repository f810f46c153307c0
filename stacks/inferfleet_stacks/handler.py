"""One Lambda function with its own role and log group."""

from collections.abc import Sequence
from dataclasses import dataclass

from aws_cdk import Duration, RemovalPolicy, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from inferfleet.model.api.settings import Vpc
from inferfleet.model.resources import CLUSTER_VARIABLE, Resources
from inferfleet_stacks.bundle import Bundle
from inferfleet_stacks.nag import acknowledge

RUNTIME = lambda_.Runtime.PYTHON_3_14
NETWORK_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]


@dataclass(frozen=True)
class Package:
    """What the functions of one stack share."""

    resources: Resources
    code: lambda_.Code
    layer: lambda_.ILayerVersion
    cluster: str | None
    """The id of the stack's cluster, or None in the control stack."""

    @classmethod
    def of(cls, stack: Stack, resources: Resources, bundle: Bundle, cluster: str | None = None) -> "Package":
        layer = lambda_.LayerVersion(
            stack,
            "Library",
            layer_version_name=stack.stack_name,
            code=lambda_.Code.from_asset(str(bundle.layer)),
            compatible_runtimes=[RUNTIME],
            compatible_architectures=[lambda_.Architecture.ARM_64],
        )
        return cls(resources, lambda_.Code.from_asset(str(bundle.code)), layer, cluster)


class Handler(Construct):
    def __init__(
        self, scope: Construct, name: str, package: Package, *, seconds: int, memory: int, loops: bool = False
    ) -> None:
        super().__init__(scope, name)
        self.name = name
        resources, cluster = package.resources, package.cluster
        function_name = resources.function(name, cluster)
        self.role = iam.Role(
            self,
            "Role",
            role_name=resources.cluster_role(cluster, name) if cluster else resources.control_role(name),
            assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"),
        )
        log_group = logs.LogGroup(
            self,
            "Logs",
            log_group_name=f"/aws/lambda/{function_name}",
            retention=logs.RetentionDays.ONE_MONTH,
            # The group is deleted with the stack, because its name would block a reinstall.
            removal_policy=RemovalPolicy.DESTROY,
        )
        self.allow(["logs:CreateLogStream", "logs:PutLogEvents"], [log_group.log_group_arn])
        self.function = lambda_.Function(
            self,
            "Function",
            function_name=function_name,
            runtime=RUNTIME,
            architecture=lambda_.Architecture.ARM_64,
            handler=f"inferfleet_lambdas.{name}.handler",
            code=package.code,
            layers=[package.layer],
            role=self.role,
            log_group=log_group,
            timeout=Duration.seconds(seconds),
            memory_size=memory,
            recursive_loop=lambda_.RecursiveLoop.ALLOW if loops else None,
            environment={
                "POWERTOOLS_SERVICE_NAME": name,
                "POWERTOOLS_LOG_LEVEL": "INFO",
                "AWS_STS_REGIONAL_ENDPOINTS": "regional",
                **({CLUSTER_VARIABLE: cluster} if cluster and cluster != resources.settings.region_of(cluster) else {}),
            },
        )
        acknowledge(self.function, "L1", "The layer holds compiled wheels for exactly this Python version.")
        if cluster and (vpc := resources.settings.clusters[cluster].vpc):
            self._join(vpc)

    def allow(self, actions: Sequence[str], resources: Sequence[str]) -> None:
        self.grant(iam.PolicyStatement(actions=actions, resources=resources))

    def grant(self, *statements: iam.PolicyStatement) -> None:
        for statement in statements:
            self.role.add_to_principal_policy(statement)

    def allow_matching(self, actions: Sequence[str], pattern: str, reason: str) -> None:
        self.allow(actions, [pattern])
        acknowledge(self.role, f"IAM5[Resource::{pattern}]", reason)

    def _join(self, vpc: Vpc) -> None:
        # The construct's own option wants a VPC, and looking one up would need credentials at synth.
        resource = self.function.node.default_child
        assert isinstance(resource, lambda_.CfnFunction)
        resource.vpc_config = lambda_.CfnFunction.VpcConfigProperty(
            subnet_ids=vpc.subnet_ids, security_group_ids=[vpc.security_group_id]
        )
        self.allow_matching(NETWORK_ACTIONS, "*", "Lambda requires these on every resource to join a VPC.")
        # Only calls from the function's code carry this key, so Lambda keeps the permissions and the code has none.
        self.grant(
            iam.PolicyStatement(
                effect=iam.Effect.DENY,
                actions=NETWORK_ACTIONS,
                resources=["*"],
                conditions={"Null": {"lambda:SourceFunctionArn": "false"}},
            )
        )
