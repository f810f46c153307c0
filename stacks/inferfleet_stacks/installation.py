"""A whole installation, for this repository's app.py or for a CDK app of your own."""

from pathlib import Path

from aws_cdk import Stack, Stage, Tags
from aws_cdk import aws_iam as iam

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
    stacks = [control, *(ClusterStack(app, resources, bundle, cluster) for cluster in settings.clusters)]
    for stack in stacks:
        _apply_company_rules(stack, resources)
    return stacks


def _apply_company_rules(stack: Stack, resources: Resources) -> None:
    for key, value in resources.settings.tags.items():
        stack.add_stack_tag(key, value)
        Tags.of(stack).add(key, value)
    if boundary := resources.settings.permissions_boundary:
        arn = (
            boundary
            if boundary.startswith("arn:")
            else f"arn:{resources.partition}:iam::{stack.account}:policy/{boundary}"
        )
        iam.PermissionsBoundary.of(stack).apply(iam.ManagedPolicy.from_managed_policy_arn(stack, "Boundary", arn))
