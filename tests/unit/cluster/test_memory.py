"""What objects remember, and what is done about objects of another history or of an earlier release."""

import json

import pytest

from inferfleet.decide.cluster.objects.changes import changes
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.decide.cluster.observation.attention import is_moving, needs_reconcile
from inferfleet.model import kinds
from inferfleet.model.kinds import Ref
from inferfleet.model.names import ASSIGNED, GENERATION, RENDERING, SOURCE
from inferfleet.model.state.assignment import RevisionSource, ScaledCount
from tests.unit.cluster.builders import (
    NAMESPACE,
    NOW,
    look,
    objects_of,
    only,
    pod,
    rendering,
    revision,
    work,
)

MADE_FROM, COUNT = RevisionSource(spec={"image": "i"}, pinned_source="s3://b/m"), ScaledCount(replicas=4, written=1)
AFTER_A_LOSS = work(generation=9, issued=[9])


def due(assigned, objects, observation=None, after=0):
    return changes(assigned.assignment, desired_objects(assigned, "test"), objects, observation, [], {}, NOW + after)


def annotations(objects):
    return only(objects, kinds.DEPLOYMENT)["metadata"]["annotations"]


def test_the_source_the_count_and_vacancies_are_found_again():
    assigned = work(revision(vacancies={"": 1}), scaled=COUNT, size=2).but(sources={"a": MADE_FROM})
    (found,) = look(AFTER_A_LOSS, objects=objects_of(assigned)).found
    assert (found.source, found.scaled, found.assigned.vacancies) == (MADE_FROM, COUNT, {"": 1})


def test_what_is_unset_is_written_as_format_1_wrote_it():
    written = annotations(objects_of(work()))
    assert written.keys() == {GENERATION, RENDERING, ASSIGNED}
    slot = {"revision": "a", "replicas": 1, "weight": 100, "served": True, "on_demand": 0, "spot": 0}
    assert json.loads(written["inferfleet.io/slot"]) == {"slot": slot, "promoted": True, "gateway": None}
    (found,) = look(AFTER_A_LOSS, objects=objects_of(work())).found
    assert (found.assigned, found.source, found.scaled) == (revision(), None, None)


def test_a_source_that_is_too_large_or_damaged_costs_only_the_source():
    large = work().but(sources={"a": RevisionSource(spec={"env": "é" * (128 << 10)})})
    objects = objects_of(large)
    assert SOURCE not in annotations(objects)
    annotations(objects)[SOURCE] = "{"
    (found,) = look(AFTER_A_LOSS, objects=objects).found
    assert (found.rendering, found.source) == (rendering(), None)


def test_a_source_that_comes_without_a_new_generation_is_written_and_is_no_drift():
    objects, before = objects_of(work()), look(work(), [pod("p")])
    assigned = work(scaled=COUNT).but(sources={"a": MADE_FROM})
    observation = look(assigned, [pod("p")], before, objects=objects)
    assert (observation.applied, observation.drift.findings) == (False, [])
    assert [ref.kind for ref in due(assigned, objects, before).apply] == [kinds.DEPLOYMENT]


@pytest.mark.parametrize("mode", ["repair", "report"])
def test_an_upgrade_swaps_the_budgets_and_touches_nothing_else(mode):
    assigned = work(revision(), revision("b"), start_by=0, drift={"mode": mode})
    objects, pods = objects_of(assigned), [pod("p"), pod("q", of="b")]
    before, new = look(assigned, pods), Ref(kinds.BUDGET, NAMESPACE, "llm")
    old = [Ref(kinds.BUDGET, NAMESPACE, f"llm--{name}") for name in "ab"]
    objects |= dict.fromkeys(old, objects.pop(new))
    noticed = look(assigned, pods, before, objects=objects)
    assert (noticed.drift.recent, noticed.absent, needs_reconcile(noticed)) == ([], False, True)
    for stored in (before, noticed):
        swap = due(assigned, objects, stored)
        assert (list(swap.apply), swap.delete) == ([new], old)
    assert look(assigned, pods, noticed).but(changed_at=before.changed_at) == before


def test_nothing_is_created_after_start_by():
    assigned = work(start_by=NOW + 300)
    assert due(assigned, {}, after=300).apply
    assert not look(assigned, objects={}, after=300).absent
    observation = look(assigned, objects={}, after=301)
    assert (observation.absent, observation.drift.findings, due(assigned, {}, after=301).apply) == (True, [], {})
    assert (needs_reconcile(observation), is_moving(assigned, observation, NOW + 301)) == (False, False)


def test_an_endpoint_whose_objects_all_went_is_absent_until_a_new_generation():
    observation = look(work(), objects={}, previous=look(work()))
    assert (observation.absent, [one.change for one in observation.drift.findings]) == (True, ["deleted"] * 4)
    assert look(work(), objects={}, previous=observation, after=60) is observation
    assert (needs_reconcile(observation), due(work(), {}, observation).apply) == (False, {})
    assert len(due(work(generation=8, issued=[7, 8]), {}, observation).apply) == 4


def test_an_assignment_that_wants_nothing_is_not_absent():
    observation = look(work(revision(replicas=0, removing=True), start_by=0), objects={})
    assert (observation.absent, observation.applied) == (False, True)
