"""A region's mirror of model weights, and the pods' access to it and to the allowed buckets."""

from collections.abc import Iterable

from aws_cdk import Duration, RemovalPolicy, Stack
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_s3 as s3
from constructs import Construct, IConstruct

from inferfleet.model.resources import Resources
from inferfleet_stacks.access import export
from inferfleet_stacks.nag import acknowledge

READING = ("s3:GetObject", "s3:GetObjectVersion")
PUSHING = ("s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload")


def bucket_access(
    owner: IConstruct, resources: Resources, buckets: Iterable[str], actions: Iterable[str] = READING
) -> list[iam.PolicyStatement]:
    """`owner` is the role or policy that gets the statements."""
    arns = [f"arn:{resources.partition}:s3:::{bucket}" for bucket in buckets]
    for arn in arns:
        acknowledge(owner, f"IAM5[Resource::{arn}/*]", "A model may be anywhere in the bucket.")
    statements = [
        iam.PolicyStatement(actions=["s3:ListBucket"], resources=arns),
        iam.PolicyStatement(actions=list(actions), resources=[f"{arn}/*" for arn in arns]),
    ]
    return statements if arns else []


def key_access(resources: Resources) -> list[iam.PolicyStatement]:
    keys = resources.settings.weights.kms_key_arns
    return [iam.PolicyStatement(actions=["kms:Decrypt"], resources=keys)] if keys else []


class Weights(Construct):
    def __init__(self, scope: Construct, resources: Resources, cluster_id: str) -> None:
        super().__init__(scope, "Weights")
        stack, settings = Stack.of(self), resources.settings
        cluster, mirror = settings.clusters[cluster_id], resources.mirror(cluster_id)
        if mirror and resources.makes_mirror(cluster_id):
            bucket = s3.Bucket(
                self,
                "Mirror",
                bucket_name=mirror,
                block_public_access=s3.BlockPublicAccess.BLOCK_ALL,
                encryption=s3.BucketEncryption.S3_MANAGED,
                enforce_ssl=True,
                lifecycle_rules=[s3.LifecycleRule(abort_incomplete_multipart_upload_after=Duration.days(1))],
                removal_policy=RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE,
            )
            acknowledge(bucket, "S1", "Every pod's start would be logged, for copies that are verified by hash.")
            if stack.account != settings.account:
                for statement in bucket_access(bucket, resources, [mirror], PUSHING):
                    statement.add_aws_account_principal(settings.account)
                    bucket.add_to_resource_policy(statement)
        buckets = [*filter(None, [mirror]), *settings.weights.allowed_buckets]
        if not buckets:
            return
        policy = iam.ManagedPolicy(self, "Read", description="Read inferfleet's weight mirror and allowed buckets.")
        policy.add_statements(*bucket_access(policy, resources, buckets), *key_access(resources))
        export(policy, "WeightsPolicy", "For your own service accounts.")
        if cluster.access_entry:
            pods = iam.ServicePrincipal("pods.eks.amazonaws.com").with_session_tags()
            role = iam.Role(self, "Pods", assumed_by=pods, managed_policies=[policy])
            for namespace in settings.allowed_namespaces:
                eks.CfnPodIdentityAssociation(
                    self,
                    namespace,
                    cluster_name=cluster.name,
                    namespace=namespace,
                    service_account=resources.weights_account,
                    role_arn=role.role_arn,
                )
