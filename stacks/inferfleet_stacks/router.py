"""What the router needs of AWS: a way to wake endpoints, and the one address that leads to the nearest region."""

from urllib.parse import urlsplit

from aws_cdk import CfnOutput, Stack
from aws_cdk import aws_eks as eks
from aws_cdk import aws_iam as iam
from aws_cdk import aws_route53 as route53
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from inferfleet.model.api.router import Domain
from inferfleet.model.api.settings import Settings
from inferfleet.model.names import ROUTER
from inferfleet.router.table import HEALTH_PATH

# With three failed checks and this lifetime, callers leave a dead region within about a minute.
CHECK_SECONDS, FAILED_CHECKS, RECORD_SECONDS = 10, 3, 30


class RouterAccess(Construct):
    """A message on the cluster's queue only ever asks for a look at something, so sending is all that it may do."""

    def __init__(self, scope: Construct, settings: Settings, cluster_id: str, queue: sqs.Queue) -> None:
        super().__init__(scope, "Router")
        cluster, waking = (
            settings.clusters[cluster_id],
            iam.PolicyStatement(actions=["sqs:SendMessage"], resources=[queue.queue_arn]),
        )
        policy = iam.ManagedPolicy(self, "Wake", description="Wake inferfleet's endpoints.", statements=[waking])
        CfnOutput(Stack.of(self), "RouterPolicy", value=policy.managed_policy_arn, description="For the router's pods.")
        if cluster.access_entry:
            pods = iam.ServicePrincipal("pods.eks.amazonaws.com").with_session_tags()
            eks.CfnPodIdentityAssociation(
                self,
                "Identity",
                cluster_name=cluster.name,
                namespace=settings.router_namespace,
                service_account=ROUTER,
                role_arn=iam.Role(self, "Pods", assumed_by=pods, managed_policies=[policy]).role_arn,
            )


class Address(Construct):
    """The checks ask the router itself. A load balancer's own health would count an empty target group against it."""

    def __init__(self, scope: Construct, settings: Settings, domain: Domain) -> None:
        super().__init__(scope, "Address")
        for cluster_id, cluster in settings.clusters.items():
            url = urlsplit(cluster.url or "")
            secure, host = url.scheme == "https", url.hostname or ""
            check = route53.CfnHealthCheck(
                self,
                f"Check-{cluster_id}",
                health_check_config=route53.CfnHealthCheck.HealthCheckConfigProperty(
                    type="HTTPS" if secure else "HTTP",
                    fully_qualified_domain_name=host,
                    port=url.port or (443 if secure else 80),
                    resource_path=url.path + HEALTH_PATH,
                    enable_sni=secure or None,
                    request_interval=CHECK_SECONDS,
                    failure_threshold=FAILED_CHECKS,
                ),
            )
            route53.CfnRecordSet(
                self,
                f"Record-{cluster_id}",
                name=f"{domain.name}.",
                type="CNAME",
                hosted_zone_id=domain.hosted_zone_id,
                hosted_zone_name=None if domain.hosted_zone_id else f"{domain.name.partition('.')[2]}.",
                set_identifier=f"inferfleet-{settings.installation}-{cluster_id}",
                region=settings.region_of(cluster_id),
                ttl=str(RECORD_SECONDS),
                resource_records=[host],
                health_check_id=check.attr_health_check_id,
            )
        CfnOutput(Stack.of(self), "Domain", value=domain.name, description="The one address of every model.")
