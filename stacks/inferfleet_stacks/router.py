"""What the router needs of AWS: a way to wake endpoints, and the one address that leads to the nearest region."""

from typing import Any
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
from inferfleet_stacks.access import export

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
        export(policy, "RouterPolicy", "For the router's pods.")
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
        self._settings, self._domain = settings, domain
        for region, clusters in settings.clusters_in.items():
            host, check = self._of_several(region, clusters) if len(clusters) > 1 else self._of_cluster(clusters[0])
            self._record(f"Record-{region}", domain.name, region, host, check, region=region)
        CfnOutput(Stack.of(self), "Domain", value=domain.name, description="The one address of every model.")

    def _of_cluster(self, cluster: str) -> tuple[str, str]:
        """Its host name, and the id of a health check of it."""
        url = urlsplit(self._settings.clusters[cluster].url or "")
        secure, host = url.scheme == "https", url.hostname or ""
        return host, self._check(
            f"Check-{cluster}",
            type="HTTPS" if secure else "HTTP",
            fully_qualified_domain_name=host,
            port=url.port or (443 if secure else 80),
            resource_path=url.path + HEALTH_PATH,
            enable_sni=secure or None,
            request_interval=CHECK_SECONDS,
            failure_threshold=FAILED_CHECKS,
        )

    def _of_several(self, region: str, clusters: list[str]) -> tuple[str, str]:
        """A name can have only one latency record for a region, so that leads to a name which its clusters share."""
        name, checks = f"{region}.{self._domain.name}", []
        for cluster in clusters:
            host, check = self._of_cluster(cluster)
            self._record(f"Share-{cluster}", name, cluster, host, check, weight=1)
            checks.append(check)
        return name, self._check(f"Any-{region}", type="CALCULATED", child_health_checks=checks, health_threshold=1)

    def _check(self, id: str, **config: Any) -> str:
        properties = route53.CfnHealthCheck.HealthCheckConfigProperty(**config)
        return route53.CfnHealthCheck(self, id, health_check_config=properties).attr_health_check_id

    def _record(self, id: str, name: str, place: str, host: str, check: str, **routing: Any) -> None:
        zone = self._domain.hosted_zone_id
        record = route53.CfnRecordSet(
            self,
            id,
            name=f"{name}.",
            type="CNAME",
            hosted_zone_id=zone,
            hosted_zone_name=None if zone else f"{self._domain.name.partition('.')[2]}.",
            set_identifier=f"inferfleet-{self._settings.installation}-{place}",
            ttl=str(RECORD_SECONDS),
            resource_records=[host],
            health_check_id=check,
            **routing,
        )
        # No caller is sent to a shared name before it exists.
        record.node.add_dependency(*(one for one in self.node.children if getattr(one, "name", None) == f"{host}."))
