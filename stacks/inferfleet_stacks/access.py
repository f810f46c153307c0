"""Who may do what to the two tables. ARNs come from names, so that any stack can use these."""

from aws_cdk import CfnOutput, RemovalPolicy, Stack
from aws_cdk import aws_iam as iam

from inferfleet.model.resources import CLUSTER_READS, CLUSTER_WRITES, Partition, Resources

CONVERGING = ("intake", "observe", "resync", "step", "operate", "pin")
CLUSTER_HANDLERS = ("reconcile", "survey")

READS = ("GetItem", "BatchGetItem", "Query")
WRITES = ("PutItem", "UpdateItem", "DeleteItem")


def _on_table(resources: Resources, table: str, actions: tuple[str, ...]) -> iam.PolicyStatement:
    return iam.PolicyStatement(
        actions=[f"dynamodb:{action}" for action in actions], resources=[resources.arn("dynamodb", f"table/{table}")]
    )


def items(resources: Resources, *actions: str) -> iam.PolicyStatement:
    return _on_table(resources, resources.endpoints_table, actions)


def state(resources: Resources, *actions: str) -> iam.PolicyStatement:
    return _on_table(resources, resources.state_table, actions)


def writer(resources: Resources) -> iam.PolicyStatement:
    return items(resources, *READS, *WRITES, "Scan", "BatchWriteItem", "ConditionCheckItem", "DescribeTable")


def cluster_records(resources: Resources, cluster: str) -> list[iam.PolicyStatement]:
    """Grants access to one cluster's partitions of the state table, and to no other cluster's."""

    def scoped(actions: tuple[str, ...], partitions: tuple[Partition, ...], *shared: str) -> iam.PolicyStatement:
        statement = state(resources, *actions)
        keys = [*(partition.of(cluster) for partition in partitions), *shared]
        statement.add_condition("ForAllValues:StringEquals", {"dynamodb:LeadingKeys": keys})
        return statement

    return [scoped(READS, CLUSTER_READS, Partition.ROUTER.of()), scoped(WRITES, CLUSTER_WRITES)]


def roles_in(account: str, role_arns: list[str]) -> iam.PrincipalBase:
    """Names the roles in a condition, since IAM refuses a principal not yet made, and drops a re-created one."""
    return iam.AccountPrincipal(account).with_conditions({"ArnEquals": {"aws:PrincipalArn": role_arns}})


def export(policy: iam.ManagedPolicy, output: str, description: str) -> None:
    """IAM deletes no policy that is attached, so it outlives the stack.

    It names resources by ARNs that a reinstall gives again, and so goes on working for whoever has it.
    """
    policy.apply_removal_policy(RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE)
    CfnOutput(Stack.of(policy), output, value=policy.managed_policy_arn, description=description)
