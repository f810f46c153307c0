"""Publishes CloudWatch metrics through the logs. By default the installation is their only dimension."""

import json
import sys
from collections.abc import Iterable
from itertools import islice

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from inferfleet.model.resources import METRIC_NAMESPACE, Metric

# At 100 values, which is CloudWatch's limit for a line, Powertools would print one by itself.
VALUES_PER_LINE = 99


def publish(installation: str, values: Iterable[tuple[Metric, float]], **dimensions: str) -> None:
    remaining = iter(values)
    while some := list(islice(remaining, VALUES_PER_LINE)):
        metrics = EphemeralMetrics(namespace=METRIC_NAMESPACE, service="")
        for name, value in {"installation": installation, **dimensions}.items():
            metrics.add_dimension(name, value)
        for metric, number in some:
            metrics.add_metric(metric, MetricUnit.Seconds if metric is Metric.REACTION else MetricUnit.Count, number)
        # `print` writes the newline apart, so another thread's line could join this one and spoil both.
        sys.stdout.write(json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n")
