"""Checks of a revision's answers, where they meet traffic, commands, faults and the other features."""

import pytest

from tests.simulation.stories import (
    GARBLED,
    NEW,
    NEWER,
    OLD,
    OWN_CONTAINER,
    OWN_REQUEST,
    change,
    command,
    item,
    sample,
    serving,
    start,
    waiting_at,
)
from tests.simulation.world import AP, EU, US, World

EVERY_KIND_OF_CLUSTER = pytest.mark.parametrize("region", [US, EU, AP], ids=["gateway", "alb", "no gateway"])


def reached(llm, region):
    """Gives a function that says which images a request could have reached since now."""
    cluster = llm.world.clusters[region]
    seen = sample(llm.world, lambda: {pod.image for pod in cluster.reached(llm.name)})
    return lambda: set().union(*seen)


def checking(llm, region, **spec):
    """Changes the spec, and stops while the Job runs."""
    llm.world.clusters[region].jobs.seconds = 300
    llm.set(**spec)
    llm.world.run_until(lambda: llm.world.clusters[region].jobs.pods)


@EVERY_KIND_OF_CLUSTER
def test_a_garbled_revision_is_rolled_back_before_any_request_can_reach_it(region):
    _, llm = serving([region], replicas=2)
    images = reached(llm, region)
    change(llm, image=GARBLED)
    assert (images(), llm.failure, llm.ready(region)) == ({OLD}, "CHECK_FAILED", [OLD] * 2)
    assert (llm.regions[region]["checks"]["outcome"], llm.history[-1]["checks"][region]["outcome"]) == ("failed",) * 2
    assert [event["outcome"] for event in llm.events("Checks Finished")] == ["reported", "failed"]


def test_each_wave_checks_its_own_pod_and_leaves_no_job():
    _, llm = serving([US, EU, AP], {"waves": [[US], [EU], [AP]]})
    change(llm, image=NEW)
    assert [(one["region"], one["outcome"]) for one in llm.events("Checks Finished")[1:]] == [
        (region, "passed") for region in (US, EU, AP)
    ]
    assert not any(llm.objects(region, "Job") for region in (US, EU, AP))


def test_skipping_the_check_that_failed_lets_the_same_revision_ship():
    world, llm = serving()
    change(llm, image=GARBLED)
    llm.set_rollout(builtin_checks={"skip": ["sense"]})
    world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [GARBLED])


@pytest.mark.parametrize(("obstacle", "cause"), [("network", "cannot connect"), ("admission", "jobs.example.com")])
def test_checks_that_cannot_run_pause_the_rollout_until_they_can(obstacle, cause):
    world, llm = serving()
    world.clusters[US].jobs.obstacle = obstacle
    llm.set(image=NEW)
    world.run(3600)
    assert (llm.phase, llm.share(US, NEW)) == ("paused", 0)
    assert cause in llm.rollout["message"]
    world.clusters[US].heal()
    world.run_until(lambda: llm.state == "HEALTHY")
    assert llm.ready(US) == [NEW]


def test_stable_scales_in_full_while_the_checks_are_blocked():
    world, llm = serving(rollout=waiting_at(50))
    world.clusters[US].jobs.obstacle = "network"
    llm.set(image=NEW)
    world.run_until(lambda: llm.phase == "paused")
    llm.set(replicas=6)
    world.run(600)
    assert llm.ready(US) == [OLD] * 6 + [NEW]


def test_promote_goes_on_without_the_checks():
    world, llm = serving()
    world.clusters[US].jobs.obstacle = "network"
    llm.set(image=NEW)
    world.run_until(lambda: llm.phase == "paused")
    command(llm, "promote")
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])


def test_checks_that_pass_during_a_pause_move_no_traffic():
    _, llm = serving()
    checking(llm, US, image=NEW)
    command(llm, "pause")
    assert (llm.regions[US]["checks"]["outcome"], llm.share(US, NEW)) == ("passed", 0)
    command(llm, "resume")
    assert llm.ready(US) == [NEW]


def test_a_candidate_that_is_killed_under_its_checks_is_checked_again():
    world, llm = serving()
    checking(llm, US, image=NEW)
    world.clusters[US].kill(next(pod for pod in llm.pods(US) if pod.image == NEW))
    world.settle()
    assert (llm.state, llm.ready(US)) == ("HEALTHY", [NEW])


@EVERY_KIND_OF_CLUSTER
def test_a_lost_table_lets_no_unchecked_revision_serve(region):
    world, llm = serving([region])
    images = reached(llm, region)
    checking(llm, region, image=GARBLED)
    world.lose_table()
    world.settle()
    assert (images(), llm.failure) == ({OLD}, "CHECK_FAILED")


@EVERY_KIND_OF_CLUSTER
def test_a_revision_that_is_superseded_under_its_checks_never_serves(region):
    _, llm = serving([region])
    images = reached(llm, region)
    checking(llm, region, image=GARBLED)
    change(llm, image=NEWER)
    assert (images(), llm.ready(region)) == ({OLD, NEWER}, [NEWER])


def test_a_held_canary_is_checked_before_it_is_held():
    _, llm = serving(replicas=2)
    images = reached(llm, US)
    change(llm, canary={"image": GARBLED})
    assert (images(), llm.failure) == ({OLD}, "CHECK_FAILED")


def test_with_no_spare_gpu_a_replica_is_freed_for_the_checks_and_given_back():
    _, llm = serving(gpus=2, replicas=2)
    images = reached(llm, US)
    change(llm, image=GARBLED)
    assert (images(), llm.failure, llm.ready(US)) == ({OLD}, "CHECK_FAILED", [OLD] * 2)


def test_the_built_in_checks_only_report_on_a_first_revision_and_in_one_cluster():
    _, llm = serving([US, EU], image=GARBLED)
    assert (llm.state, [one["outcome"] for one in llm.events("Checks Finished")]) == ("HEALTHY", ["reported"])


@EVERY_KIND_OF_CLUSTER
@pytest.mark.parametrize("check", [OWN_REQUEST, OWN_CONTAINER], ids=["request", "container"])
def test_a_first_revision_serves_only_once_it_passes_the_items_checks(region, check):
    world = World()
    images = reached(world.endpoint(), region)
    llm = start(world, item([region], {"checks": [check]}, image=GARBLED))
    assert (images(), llm.state, llm.failure) == (set(), "DEPLOY_FAILED", "CHECK_FAILED")
    change(llm, image=NEW)
    assert (images(), llm.state) == ({NEW}, "HEALTHY")


def test_a_pod_that_is_asked_for_by_name_is_checked_now():
    world, llm = serving(replicas=2)
    world.run_until(lambda: world.product.check("llm", "asked")[US]["answered"] or world.step() is None)
    pods = world.product.check("llm", "asked")[US]["pods"]
    assert {pod["pod"]: pod["outcome"] for pod in pods} == {pod.name: "reported" for pod in llm.pods(US)}
