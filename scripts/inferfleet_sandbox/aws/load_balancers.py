"""Has the load balancing API describe what the clusters' stand-in gateways do. ministack's own knows no weights."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ministack.services import alb

from inferfleet.model.base import Json
from inferfleet_sandbox.folder import Folder


def _members(tag: str, members: Iterable[str]) -> str:
    return f"<{tag}>{''.join(f'<member>{one}</member>' for one in members)}</{tag}>"


def _of_kind(arn: str, kind: str) -> str:
    """Each ARN ends in `<kind>/<cluster>/<name>`, and a cluster has one load balancer with one listener."""
    return f"{arn.rpartition(':')[0]}:{kind}/{arn.split('/')[1]}/main"


def _target_groups(arn: str, state: Json) -> str:
    balancers = [_of_kind(arn, "loadbalancer")] if any(arn in rule for rule in state["rules"]) else []
    return _members(
        "TargetGroups", [f"<TargetGroupArn>{arn}</TargetGroupArn>{_members('LoadBalancerArns', balancers)}"]
    )


def _listeners(arn: str, state: Json) -> str:
    return _members("Listeners", [f"<ListenerArn>{_of_kind(arn, 'listener')}</ListenerArn>"])


def _rules(arn: str, state: Json) -> str:
    def actions(rule: dict[str, int]) -> str:
        groups = (f"<TargetGroupArn>{arn}</TargetGroupArn><Weight>{weight}</Weight>" for arn, weight in rule.items())
        forward = f"<Type>forward</Type><ForwardConfig>{_members('TargetGroups', groups)}</ForwardConfig>"
        return _members("Actions", [forward])

    return _members("Rules", [*map(actions, state["rules"]), _members("Actions", ["<Type>fixed-response</Type>"])])


def _health(arn: str, state: Json) -> str:
    healthy = ["<TargetHealth><State>healthy</State></TargetHealth>"]
    return _members("TargetHealthDescriptions", healthy * state["healthy"].get(arn, 0))


def describe_load_balancers(folder: Folder) -> None:
    def serve(action: str, parameter: str, describe: Callable[[str, Json], str]) -> None:
        def answer(parameters: Json) -> Any:
            arn = alb._p(parameters, parameter)
            return alb._xml(200, action, describe(arn, json.loads(folder.ask(arn.split("/")[1], "balancer", "show"))))

        alb._ACTION_MAP[action] = answer

    serve("DescribeTargetGroups", "TargetGroupArns.member.1", _target_groups)
    serve("DescribeListeners", "LoadBalancerArn", _listeners)
    serve("DescribeRules", "ListenerArn", _rules)
    serve("DescribeTargetHealth", "TargetGroupArn", _health)
