"""Vacancies, and groups that keep crashing."""

from inferfleet.decide.cluster.observation.attention import needs_reconcile
from inferfleet.model import kinds
from inferfleet.model.failure import Code
from tests.unit.cluster.builders import (
    group,
    look,
    objects_of,
    only,
    revision,
    work,
)

SICK_FIRST = group(0, "loading") + group(1)


def test_ready_groups_are_named():
    status = look(work(revision(replicas=3), size=2), SICK_FIRST + group(2)).of("a")
    assert (status.ready, status.ready_groups) == (2, {"": [1, 2]})


def test_a_vacancy_keeps_the_ready_group_and_is_no_problem():
    assigned = work(revision(vacancies={"": 1}), size=2)
    assert only(objects_of(assigned), kinds.GANG)["spec"]["replicas"] == 2
    status = look(assigned, SICK_FIRST).of("a")
    assert (status.replicas, status.ready, status.pods, status.problem, status.restart) == (1, 1, 1, None, [])


def test_only_the_first_unready_group_is_the_vacancy():
    status = look(work(revision(vacancies={"": 1}), size=2), group(0, "crashed") + group(1, "pending")).of("a")
    assert (status.pods, status.problem.failure.code) == (1, Code.UNSCHEDULABLE)


def test_a_vacancy_gives_its_gpus_to_a_revision_that_waits_for_room():
    assigned = work(revision(vacancies={"": 1}), revision("b"), size=2)
    crowded = look(assigned, SICK_FIRST + group(0, "pending", "b"))
    assert (crowded.of("a").pods, crowded.of("a").restart) == (2, [("a-0-0", "a-0-0")])
    assert needs_reconcile(crowded)
    freed = look(assigned, group(0, "pending", life=1) + group(1) + group(0, "pending", "b"), crowded, 10_000).of("a")
    assert (freed.pods, freed.restart, freed.limits, freed.problem) == (1, [], {}, None)
    nowhere = "0/2 nodes are available: 2 node(s) were unschedulable."
    assert look(assigned, SICK_FIRST + group(0, "pending", "b", why=nowhere)).of("a").restart == []


def test_a_crashing_gang_is_final_after_max_restarts_recreations():
    assigned, observation, finals = work(size=2), None, []
    for life in range(5):
        for state in ("loading", "crashed,terminating"):
            observation = look(assigned, group(0, state, life=life), observation, life)
        finals.append(observation.of("a").problem.final)
    assert finals == [False, False, False, True, True]
    assert observation.of("a").problem.failure.code is Code.CRASH_LOOP
    assert look(assigned, group(0, "loading", life=9), observation, 9) is observation
    assert look(assigned, group(0, life=9), observation, 9).of("a").crashed == []


def test_a_group_that_is_evicted_has_not_crashed():
    assigned, observation = work(size=2), None
    for life in range(5):
        observation = look(assigned, group(0, "loading", life=life), observation, life)
    assert (observation.of("a").problem.final, observation.of("a").crashed) == (False, [])
