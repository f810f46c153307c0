"""Publishes CloudWatch metrics through the logs. By default the installation is their only dimension."""

from collections.abc import Iterable

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from inferfleet.model.resources import METRIC_NAMESPACE, Metric


def publish(installation: str, values: Iterable[tuple[Metric, float]], **dimensions: str) -> None:
    metrics = EphemeralMetrics(namespace=METRIC_NAMESPACE, service="")
    for name, value in {"installation": installation, **dimensions}.items():
        metrics.add_dimension(name, value)
    for metric, number in values:
        metrics.add_metric(metric, MetricUnit.Seconds if metric is Metric.REACTION else MetricUnit.Count, number)
    if metrics.metric_set:
        metrics.flush_metrics()
