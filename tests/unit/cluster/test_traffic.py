"""The three ways of splitting traffic."""

import pytest

from inferfleet.decide.cluster.objects.changes import starting
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.traffic import traffic_through
from inferfleet.model import kinds
from inferfleet.model.failure import Code
from inferfleet.model.names import REVISION
from tests.unit.cluster.builders import (
    ALB,
    GENERIC,
    NAMESPACE,
    SETTINGS,
    look,
    objects_of,
    only,
    work,
)


@pytest.mark.parametrize(
    ("gateway", "routing", "selects", "drain"),
    [
        (None, set(), None, 15),
        (GENERIC, {kinds.ROUTE}, "a", 15),
        (ALB, {kinds.ROUTE, kinds.TARGET_GROUP}, "a", 60),
    ],
)
def test_objects_and_drain_time(gateway, routing, selects, drain):
    objects, traffic = desired_objects(work(gateway=gateway), "test"), traffic_through(gateway)
    assert {ref.kind for ref in objects} - {kinds.DEPLOYMENT, kinds.SERVICE, kinds.BUDGET} == routing
    assert routing <= set(traffic.owned)
    assert objects[kinds.Ref(kinds.SERVICE, NAMESPACE, "llm")]["spec"]["selector"].get(REVISION) == selects
    assert traffic.drain_seconds(SETTINGS.timings) == drain


def test_only_behind_alb_does_a_workload_wait_for_its_binding():
    new = starting(desired_objects(work(gateway=ALB), "test"), {})
    assert traffic_through(GENERIC).held_back(new, None) == {}
    assert [one.code for one in traffic_through(ALB).held_back(new, lambda *_: []).values()] == [Code.BINDING_PENDING]
    assert traffic_through(ALB).held_back(new, lambda *_: [{"spec": {"serviceRef": {"name": "llm--a"}}}]) == {}


@pytest.mark.parametrize(
    ("status", "generation", "code"),
    [("True", 1, None), ("True", 0, Code.ROUTE_PENDING), ("False", 1, Code.ROUTE_REJECTED)],
)
def test_a_route_is_in_force_once_its_present_generation_is_accepted(status, generation, code):
    objects = objects_of(assigned := work(gateway=GENERIC))
    route, answer = only(objects, kinds.ROUTE), {"type": "Accepted", "status": status, "observedGeneration": generation}
    route["status"] = {"parents": [{"parentRef": route["spec"]["parentRefs"][0], "conditions": [answer]}]}
    observation = look(assigned, objects=objects)
    assert (observation.routed, observation.route_problem and observation.route_problem.failure.code) == (
        not code,
        code,
    )
