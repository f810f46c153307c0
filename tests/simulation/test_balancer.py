"""Behind AWS's load balancer, old pods stop only once AWS shows the new weights and healthy targets."""

import pytest

from tests.simulation.stories import NEW, OLD, change, command, sample, serving, waiting_at
from tests.simulation.world import EU


def half_way():
    world, endpoint = serving([EU], waiting_at(50), replicas=2)
    change(endpoint, image=NEW)
    return world, endpoint, world.clusters[EU].balancer


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda balancer: balancer.stall(), "the load balancer still sends 50% to"),
        (lambda balancer: setattr(balancer, "unhealthy", True), "finds 0 of the 2 ready pods"),
        (lambda balancer: setattr(balancer, "readable", False), "cannot read the load balancer: AccessDenied"),
    ],
)
def test_the_old_pod_stays_and_status_says_why_until_aws_shows_the_change(harm, said):
    world, endpoint, balancer = half_way()
    harm(balancer)
    endpoint.command("approve")
    world.run(300)
    assert (endpoint.ready(EU), endpoint.phase) == ([OLD, NEW, NEW], "progressing")
    assert said in endpoint.status["message"]
    world.clusters[EU].heal()
    world.settle()
    assert (endpoint.ready(EU), endpoint.phase) == ([NEW, NEW], "completed")


def test_a_change_that_never_arrives_fails_the_rollout_and_no_request_goes_to_no_pod():
    world, endpoint = serving([EU], waiting_at(50), replicas=2, startup_timeout_seconds=60)
    world.clusters[EU].balancer.stall()
    served = sample(world, lambda: endpoint.share(EU, OLD))
    change(endpoint, image=NEW)
    world.run(600)
    assert (endpoint.phase, endpoint.failure, min(served)) == ("rolled_back", "BALANCER_PENDING", 100)


def test_a_load_balancer_that_cannot_be_read_rolls_nothing_back():
    world, endpoint, balancer = half_way()
    balancer.readable = False
    command(endpoint, "approve")
    world.run(7200)
    assert endpoint.phase == "progressing"


def test_a_failed_revision_loses_its_weight_while_the_load_balancer_is_stuck():
    world, endpoint, balancer = half_way()
    balancer.stall()
    endpoint.command("approve")
    world.run_until(lambda: endpoint.phase == "rolling_back")
    world.run(300)
    (route,) = endpoint.objects(EU, "HTTPRoute")
    assert [backend["weight"] for backend in route["spec"]["rules"][0]["backendRefs"]] == [100, 0]
    assert (endpoint.share(EU, OLD), endpoint.share(EU, NEW)) == (50, 50)
    world.clusters[EU].heal()
    world.settle()
    assert (endpoint.phase, endpoint.ready(EU)) == ("rolled_back", [OLD, OLD])
