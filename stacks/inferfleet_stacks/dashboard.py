"""The CloudWatch dashboard. It shows the fleet as a whole, so its cost does not grow with endpoints."""

from aws_cdk import Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from inferfleet.model.resources import METRIC_NAMESPACE, Metric, Resources
from inferfleet_stacks.access import CLUSTER_HANDLERS, CONVERGING


def fleet_metric(resources: Resources, metric: Metric, statistic: str, minutes: int = 5) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=METRIC_NAMESPACE,
        metric_name=metric,
        dimensions_map={"installation": resources.settings.installation},
        statistic=statistic,
        period=Duration.minutes(minutes),
    )


def add_dashboard(scope: Construct, resources: Resources) -> None:
    settings = resources.settings
    # Another account's metrics show only where the accounts are linked for monitoring.
    clusters = [cluster for cluster in settings.clusters if settings.account_of(cluster) == settings.account]

    def ours(statistic: str, *metrics: Metric) -> list[cloudwatch.Metric]:
        return [fleet_metric(resources, metric, statistic) for metric in metrics]

    def of_function(name: str, statistic: str, handler: str, cluster: str | None) -> cloudwatch.Metric:
        region = settings.region_of(cluster) if cluster else settings.home_region
        return cloudwatch.Metric(
            namespace="AWS/Lambda",
            metric_name=name,
            dimensions_map={"FunctionName": resources.function(handler, cluster)},
            statistic=statistic,
            region=region,
            label=f"{handler} {cluster or region}",
        )

    functions: list[tuple[str, str | None]] = [(handler, None) for handler in CONVERGING]
    functions += [(handler, cluster) for cluster in clusters for handler in CLUSTER_HANDLERS]
    graphs = {
        "Endpoints": ours("Maximum", Metric.HEALTHY, Metric.UPDATING, Metric.UNHEALTHY, Metric.DEPLOY_FAILED),
        "From a decision to its cluster having it": [*ours("p50", Metric.REACTION), *ours("p99", Metric.REACTION)],
        "Rollouts and drift": ours("Sum", Metric.ROLLOUTS_COMPLETED, Metric.ROLLOUTS_FAILED, Metric.DRIFT_FINDINGS),
        "Needs a person": ours("Maximum", Metric.STALE_CLUSTERS, Metric.MISSING_ITEMS, Metric.ORPHANS),
        "Stream lag": [of_function("IteratorAge", "Maximum", h, None) for h in ("intake", "observe")],
        "Function errors": [of_function("Errors", "Sum", *function) for function in functions],
    }
    widgets = [cloudwatch.GraphWidget(title=title, left=metrics, width=8) for title, metrics in graphs.items()]
    cloudwatch.Dashboard(scope, "Dashboard", dashboard_name=resources.prefix, widgets=[widgets[:3], widgets[3:]])
