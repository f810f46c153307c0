"""What counts as drift, whose it is, and when it is repaired."""

import pytest

from inferfleet.decide.cluster.drift.findings import findings, track
from inferfleet.decide.cluster.drift.ownership import differences, taking_over
from inferfleet.decide.cluster.objects.changes import changes
from inferfleet.decide.cluster.objects.desired import desired_objects
from inferfleet.model import kinds
from inferfleet.model.state.drift import Drift, DriftFinding
from tests.unit.cluster.builders import (
    NOW,
    applied,
    fields_of,
    look,
    objects_of,
    only,
    revision,
    work,
)

WANTED = only(desired_objects(work(), "test"), kinds.DEPLOYMENT)


def edit(live, manager="kubectl", subresource=None, **spec):
    """Another manager takes the fields that it sets. A value of None removes the field."""
    entries = live["metadata"]["managedFields"]
    for name in spec:
        entries[0]["fieldsV1"]["f:spec"].pop(f"f:{name}", None)
    live["spec"] = {name: value for name, value in (live["spec"] | spec).items() if value is not None}
    theirs = fields_of({"spec": {name: value for name, value in spec.items() if value is not None}})
    entries.append(
        {"manager": manager, "operation": "Update", "fieldsV1": theirs, "subresource": subresource, "time": "t"}
    )
    return live


@pytest.mark.parametrize(
    ("spec", "found"),
    [
        ({"replicas": 3}, [("spec.replicas", "changed", "kubectl")]),
        ({"paused": True}, [("spec.paused", "added", "kubectl")]),
        ({"revisionHistoryLimit": None}, [("spec.revisionHistoryLimit", "removed", None)]),
        ({"replicas": 1}, []),
        ({"dnsPolicy": "ClusterFirst"}, []),
    ],
)
def test_edits(spec, found):
    assert [(one.field, one.change, one.manager) for one in differences(WANTED, edit(applied(WANTED), **spec))] == found


def test_what_the_server_or_a_webhook_made_of_our_apply_is_no_drift():
    live = applied(WANTED)
    live["spec"] |= {"revisionHistoryLimit": 5, "minReadySeconds": 1}
    assert differences(WANTED, live) == []


def test_an_addition_is_taken_over_so_that_the_next_apply_removes_it():
    live = edit(applied(WANTED), paused=True)
    ours, theirs = taking_over(live, differences(WANTED, live))
    assert ("f:paused" in ours["fieldsV1"]["f:spec"], theirs["fieldsV1"]) == (True, {"f:spec": {}})


@pytest.mark.parametrize(
    ("policy", "reported", "repaired"),
    [
        ({"mode": "repair"}, True, True),
        ({"mode": "report"}, True, False),
        ({"mode": "ignore"}, False, False),
        ({"ignore": ["Deployment:spec.revision*"]}, False, False),
    ],
)
def test_a_repair_follows_the_policy_and_waits_for_the_surveys_word(policy, reported, repaired):
    assigned = work(drift=policy)
    objects, desired, before = objects_of(assigned), desired_objects(assigned, "test"), look(assigned)
    edit(only(objects, kinds.DEPLOYMENT), revisionHistoryLimit=9)
    assert changes(assigned.assignment, desired, objects, before, [], {}, NOW).apply == {}
    observation = look(assigned, objects=objects, previous=before)
    finding = "Deployment gco-inference/llm--a: spec.revisionHistoryLimit was changed by kubectl (2 -> 9)"
    assert list(map(str, observation.drift.findings)) == [finding] * reported
    assert bool(changes(assigned.assignment, desired, objects, observation, [], {}, NOW).apply) is repaired


def test_in_report_mode_a_new_generation_sets_the_count_and_leaves_other_changes():
    objects, assigned = (
        objects_of(work()),
        work(revision(replicas=2), generation=8, issued=[7, 8], drift={"mode": "report"}),
    )
    edit(only(objects, kinds.DEPLOYMENT), replicas=5, revisionHistoryLimit=9)
    due = changes(assigned.assignment, desired_objects(assigned, "test"), objects, None, [], {}, NOW)
    spec = only(due.apply, kinds.DEPLOYMENT).body["spec"]
    assert (spec["replicas"], "revisionHistoryLimit" in spec) == (2, False)


def test_a_field_that_keeps_coming_back_is_repaired_ever_more_seldom():
    finding, drift, now, holds = (
        DriftFinding(object="o", field="f", change="changed", manager="rival"),
        Drift(),
        NOW,
        [],
    )
    for _ in range(7):
        drift = track(work().assignment, [finding], drift, 60, now)
        holds.append(max(drift.held_until - now, 0))
        assert drift.repair is not bool(holds[-1])
        now += holds[-1] + 1
        drift = track(work().assignment, [], drift, 60, now)
    assert holds == [0, 0, 0, 120, 240, 480, 960]
    assert track(work().assignment, [finding], drift, 60, now + 3600).strikes == 0


def test_a_finding_has_its_values_unless_they_may_be_secret():
    given = work()
    [ref] = (ref for ref in desired_objects(given, "test") if ref.kind is kinds.DEPLOYMENT)
    live = edit(applied(WANTED), replicas=3, paused=True, token="s3cr3t")
    found = findings(given.assignment, {ref: WANTED}, {ref: live})
    assert {one.field: (one.wanted, one.found) for one in found} == {
        "spec.replicas": ("1", "3"),
        "spec.paused": (None, "true"),
        "spec.token": (None, None),
    }
