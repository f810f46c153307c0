"""Asks AWS what its load balancers do with an endpoint's requests."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from botocore.exceptions import BotoCoreError, ClientError

from inferfleet.adapters.aws.clients import error_code, paginated
from inferfleet.decide.cluster.traffic.balancer import Forwarding
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model.failure import Code, Failure, FailureError, failure
from inferfleet.model.kinds import BINDING
from inferfleet.model.names import revision_name
from inferfleet.model.state.assignment import Work

T = TypeVar("T")
# After a failure AWS is left alone for this many times as long as an answer is kept.
BACKOFF = 4


class LoadBalancers:
    """Answers are shared between endpoints for a moment, since the account has a small rate limit for these calls."""

    def __init__(self, context: ClusterContext) -> None:
        self._context, self._seconds = context, context.settings.timings.scrape_seconds
        self._answers: dict[tuple[str, str], tuple[float, object]] = {}
        self._failed: tuple[float, Failure] | None = None

    def forwarding(self, work: Work) -> Forwarding | Failure:
        if self._failed and time.time() - self._failed[0] < BACKOFF * self._seconds:
            return self._failed[1]
        try:
            return self._forwarding(work)
        except (BotoCoreError, ClientError) as error:
            why = error_code(error) if isinstance(error, ClientError) else type(error).__name__
            # The controller deletes a target group a moment before its binding.
            if why == "TargetGroupNotFound":
                return Forwarding([], {})
            why += "; the role of `survey` needs to describe it"
        except FailureError as error:
            if error.failure.code is not Code.ACCESS_DENIED:
                raise
            why = "its bindings may not be listed; apply `inferfleet cluster rbac` again"
        self._failed = time.time(), failure(Code.BALANCER_UNREADABLE, f"cannot read the load balancer: {why}")
        return self._failed[1]

    def _forwarding(self, work: Work) -> Forwarding:
        kept = [one.revision for one in work.assignment.kept]
        services = {(work.renderings[one].namespace, revision_name(work.assignment.endpoint, one)) for one in kept}
        groups = {
            arn: name
            for namespace, name in services
            for arn, bound in self._recent(self._bindings, namespace).items()
            if bound == name
        }
        balancers = {balancer for arn in groups for balancer in self._recent(self._balancers, arn)}
        rules = [rule for one in balancers for rule in self._recent(self._rules, one) if rule.keys() & groups.keys()]
        named = [{groups.get(arn, "another target group"): weight for arn, weight in rule.items()} for rule in rules]
        used = {arn for rule in rules for arn, weight in rule.items() if weight and arn in groups}
        return Forwarding(named, {groups[arn]: self._recent(self._healthy, arn) for arn in used})

    def _recent(self, read: Callable[[str], T], subject: str) -> T:
        at, answer = self._answers.get((read.__name__, subject), (0, None))
        if time.time() - at >= self._seconds:
            self._answers[read.__name__, subject] = time.time(), (answer := read(subject))
        return cast(T, answer)

    @property
    def _elb(self) -> Any:
        return self._context.aws("elbv2", self._context.region)

    def _bindings(self, namespace: str) -> dict[str, str]:
        """Services' names, by target group."""
        specs = (binding["spec"] for binding in self._context.kube.each(BINDING, namespace))
        return {spec["targetGroupARN"]: spec["serviceRef"]["name"] for spec in specs if spec.get("targetGroupARN")}

    def _balancers(self, group: str) -> list[str]:
        described = self._elb.describe_target_groups(TargetGroupArns=[group])["TargetGroups"]
        return [balancer for one in described for balancer in one.get("LoadBalancerArns", [])]

    def _rules(self, balancer: str) -> list[dict[str, int]]:
        """Each forwarding rule's weights, by target group."""
        return [
            {one["TargetGroupArn"]: one.get("Weight", 1) for one in action["ForwardConfig"]["TargetGroups"]}
            for listener in paginated(self._elb, "describe_listeners", "Listeners", LoadBalancerArn=balancer)
            for rule in paginated(self._elb, "describe_rules", "Rules", ListenerArn=listener["ListenerArn"])
            for action in rule["Actions"]
            if "ForwardConfig" in action
        ]

    def _healthy(self, group: str) -> int:
        targets = self._elb.describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
        return sum(target["TargetHealth"]["State"] == "healthy" for target in targets)
