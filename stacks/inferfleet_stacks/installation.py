"""A whole installation, for this repository's app.py or for a CDK app of your own."""

from pathlib import Path

from aws_cdk import Stack, Stage

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import Resources
from inferfleet_stacks.bundle import LAMBDA, Target, build
from inferfleet_stacks.cluster import ClusterStack
from inferfleet_stacks.control import ControlStack


def add_stacks(app: Stage, settings: Settings, target: Target = LAMBDA) -> list[Stack]:
    """Adds the control stack and one stack per cluster, and returns them in that order."""
    resources = Resources(settings)
    bundle = build(settings, target, Path(app.outdir, f"bundle.{settings.installation}"))
    control = ControlStack(app, resources, bundle)
    return [control, *(ClusterStack(app, resources, bundle, cluster) for cluster in settings.clusters)]
