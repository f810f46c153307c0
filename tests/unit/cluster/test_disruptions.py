"""The disruption budget, and the eviction that waits for a standby."""

import pytest

from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.attention import is_moving
from inferfleet.decide.cluster.observation.eviction import is_draining
from inferfleet.model import kinds
from inferfleet.model.failure import Code
from inferfleet.model.names import REVISION, owner_labels
from inferfleet.model.state.observation import PendingEviction
from tests.unit.cluster.builders import (
    NAMESPACE,
    NOW,
    STARTUP,
    SURGE_WAIT,
    budget,
    group,
    look,
    objects_of,
    only,
    pod,
    rendering,
    revision,
    spot_pod,
    work,
)

PROTECTS, LETS_GO = "IfHealthyBudget", "AlwaysAllow"
BUDGETS = {
    "a lone replica": (work(), 1, PROTECTS),
    "three replicas": (work(revision(replicas=3)), 2, PROTECTS),
    "one pod of each of two revisions": (work(revision(), revision("b")), 1, PROTECTS),
    "a revision that is being removed": (work(revision(), revision("b", 2, removing=True)), 1, PROTECTS),
    "a standby": (work(revision(standby=1)), 1, PROTECTS),
    "a standby that came too late": (work(revision(standby=1), evictable=True), 0, LETS_GO),
    "evictable, but scaled up since": (work(revision(replicas=3), evictable=True), 2, PROTECTS),
    "stopped": (work(revision(replicas=0)), 0, LETS_GO),
    "a lone replica that failed for good": (work(revision(lost=1)), 0, LETS_GO),
    "one of two failed for good": (work(revision(replicas=2, lost=1)), 1, LETS_GO),
    "covered spot": (work(revision(replicas=3, mixed=True, on_demand=3, spot=2)), 2, PROTECTS),
    "a lone gang": (work(size=4), 4, PROTECTS),
    "a lone gang and its standby": (work(revision(standby=1), size=4), 7, PROTECTS),
    "an evictable gang": (work(revision(standby=1), size=4, evictable=True), 0, LETS_GO),
    "two gangs": (work(revision(replicas=2), size=4), 7, PROTECTS),
    "a vacancy": (work(revision(vacancies={"": 1}), size=2), 2, PROTECTS),
    "a parked group": (work(revision(replicas=3, limits={"": 2}), size=2), 3, PROTECTS),
    "a parked group that is lost": (work(revision(replicas=3, limits={"": 2}, lost=1), size=2), 3, LETS_GO),
}


@pytest.mark.parametrize("case", BUDGETS)
def test_the_budget(case):
    assigned, least, policy = BUDGETS[case]
    selector = {
        "matchLabels": owner_labels("test", "llm"),
        "matchExpressions": [{"key": REVISION, "operator": "Exists"}],
    }
    assert budget(assigned) == {"selector": selector, "minAvailable": least, "unhealthyPodEvictionPolicy": policy}


def test_each_namespace_of_a_moving_endpoint_has_a_budget_whose_wait_is_reported():
    moving = work(revision(), revision("b"), renderings={"b": rendering(namespace="team-b")})
    budgets = [(ref.namespace, ref.name) for ref in desired_objects(moving, "test") if ref.kind is kinds.BUDGET]
    assert budgets == [(NAMESPACE, "llm"), ("team-b", "llm")]
    assert look(moving, [pod("p")], draining_nodes={"n1"}).eviction


@pytest.mark.parametrize(
    ("spec", "draining"),
    [
        ({}, False),
        ({"unschedulable": True}, True),
        ({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}, True),
        ({"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}, False),
    ],
)
def test_which_nodes_are_draining(spec, draining):
    assert is_draining({"spec": spec}) is draining


def test_an_eviction_is_watched_until_it_is_overdue_and_ends_when_the_pod_goes():
    first = look(work(), [pod("p", "loading")], draining_nodes={"n1"})
    assert first.eviction == PendingEviction(since=NOW)
    standby, pods = work(revision(standby=1)), [pod("p"), pod("q", "pending")]
    waiting = look(standby, pods, first, 1, draining_nodes={"n1"})
    assert look(standby, pods, waiting, SURGE_WAIT + STARTUP - 1, draining_nodes={"n1"}) is waiting
    assert is_moving(standby, waiting, NOW + SURGE_WAIT + STARTUP - 1)
    late = look(standby, pods, waiting, SURGE_WAIT + STARTUP, draining_nodes={"n1"})
    assert late.eviction == PendingEviction(since=NOW, overdue=True)
    assert not is_moving(standby, late, NOW + 86400)
    assert look(standby, [pod("p", "ready,terminating")], late, draining_nodes={"n1"}).eviction is None


@pytest.mark.parametrize(
    "assigned", [work(revision(replicas=2)), work(revision(), revision("b")), work(revision(lost=1))]
)
def test_a_pod_that_its_budget_lets_go_needs_no_standby(assigned):
    assert look(assigned, [pod("p")], draining_nodes={"n1"}).eviction is None


@pytest.mark.parametrize("state", ["pending", "loading", "ready"])
def test_a_standby_runs_and_does_not_show(state):
    assigned = work(revision(standby=1))
    assert only(objects_of(assigned), kinds.DEPLOYMENT)["spec"]["replicas"] == 2
    status = look(assigned, [pod("p"), pod("q", state)]).of("a")
    assert (status.replicas, status.ready, status.pods, status.problem) == (1, 1, 1, None)


def test_a_standby_with_no_node_is_not_blamed_on_a_replica_that_loads():
    problem = look(work(revision(standby=1)), [pod("p", "pending"), pod("q", "loading")]).of("a").problem
    assert (problem.failure.code, problem.contended) == (Code.NOT_READY, False)


def test_a_standby_on_spot_does_not_show():
    assigned = work(revision(standby=1, mixed=True, on_demand=1, spot=1))
    status = look(assigned, [spot_pod("p", "ready", "on-demand"), spot_pod("q", "pending")]).of("a")
    assert (status.replicas, status.ready, status.pods, status.problem, status.spot.waiting) == (1, 1, 1, None, 1)


def test_a_gangs_standby_stays_until_the_first_group_serves_again():
    standby = work(revision(standby=1), size=2)
    before = look(standby, group(0) + group(1, node="n2"), draining_nodes={"n1"})
    evicted = look(standby, group(0, "loading", node="n3") + group(1, node="n2"), before, draining_nodes={"n1"})
    assert evicted.eviction == before.eviction == PendingEviction(since=NOW)
    assert look(standby, group(0, node="n3") + group(1, node="n2"), evicted, draining_nodes={"n1"}).eviction is None


def test_a_standby_that_is_yet_to_be_applied_does_not_make_a_lost_replica_look_new():
    plain, pods = work(revision(replicas=2)), [pod("p"), pod("q", "pending")]
    before = look(plain, pods)
    status = look(work(revision(replicas=2, lost=1, standby=1)), pods, before, 60, objects_of(plain)).of("a")
    assert (status.replicas, status.problem.since) == (2, NOW)
