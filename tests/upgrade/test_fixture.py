"""This tree takes over the tables and clusters that the release of format 1 left."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2, Endpoint, sandbox
from tests.upgrade.record import answers_of
from tests.upgrade.recording import FORMAT_1, OVERRIDES, REGIONS, Recording
from tests.upgrade.replay import PATIENCE_SECONDS, replay, running_pods


@dataclass
class Seen:
    pods: dict
    answers: dict

    def of(self, command):
        return {name: answers[command] for name, answers in self.answers.items() if command in answers}


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """The fleet, and how it looked before and after several sweeps. No test has changed anything by then."""
    with sandbox(tmp_path_factory.mktemp("fixture"), REGIONS, overrides=OVERRIDES) as fleet:
        recording, pods = replay(fleet, Recording.read(FORMAT_1))
        fleet.sweeps_pass(2, US)
        fleet.sweeps_pass(0, EU)
        with ThreadPoolExecutor(3) as pool:
            answers = dict(pool.map(lambda name: (name, answers_of(fleet, name)), recording.answers))
        yield fleet, Seen(pods, recording.answers), Seen(running_pods(fleet), answers)


@pytest.fixture
def fleet(upgraded):
    return upgraded[0]


@pytest.fixture
def before(upgraded):
    return upgraded[1]


@pytest.fixture
def after(upgraded):
    return upgraded[2]


def existing(fleet, name):
    return Endpoint(fleet, name, [], {})


def only(fields, records):
    return [{field: record[field] for field in fields} for record in records]


def test_no_pod_is_restarted_removed_or_added(before, after):
    assert after.pods == before.pods


def test_every_status_keeps_its_state_revision_and_counts(before, after):
    def summary(item):
        status, rollout = item["status"], item["status"]["rollout"] or {}
        return {
            "state": status["state"],
            "revision": status["revision"],
            "failure": (status["failure"] or {}).get("code"),
            "rollout": [rollout.get(field) for field in ("revision", "phase", "step", "weight", "wave", "done")],
            "regions": {
                region: [one[field] for field in ("state", "revision", "replicas_desired", "replicas_ready")]
                for region, one in item["region_status"].items()
            },
        }

    def summaries(seen):
        return {name: summary(item) for name, item in seen.of("status").items()}

    assert summaries(after) == summaries(before)


def test_every_history_is_whole(before, after):
    def histories(seen):
        fields = ("revision", "image", "at", "by", "request_id", "outcome", "message")
        return {name: only(fields, entries) for name, entries in seen.of("history").items()}

    expected = histories(before)
    # Format 1 had no outcome for a revision that a command rolled back.
    expected["commanded"][0]["outcome"] = "rolled_back"
    assert histories(after) == expected
    for name, entries in before.of("history").items():
        for old, new in zip(entries, after.of("history")[name], strict=True):
            assert old["evidence"].keys() <= new["evidence"].keys(), name


def test_old_events_are_still_listed(before, after):
    for name, old in before.of("events").items():
        assert only(old[0], after.of("events")[name][: len(old)]) == old, name


def test_nothing_is_taken_for_drift_or_adopted_anew(after):
    unwanted = ("Drift Found", "Revision Adopted")
    assert [event for events in after.of("events").values() for event in events if event["type"] in unwanted] == []


def test_every_endpoint_with_pods_answers(fleet, before):
    for name, item in before.of("status").items():
        for region, status in item["region_status"].items():
            if status["replicas_ready"]:
                assert fleet.complete(region, f"/inference/{name}").status == 200, (name, region)


def test_the_waiting_rollout_finishes_once_approved_though_its_execution_is_gone(fleet, before):
    waiting = existing(fleet, "waiting")
    first_wave = waiting.pod_ids([US])
    fleet.cli("rollout", "approve", "waiting")
    status = waiting.reaches("HEALTHY", PATIENCE_SECONDS)["status"]
    assert status["revision"] == before.of("status")["waiting"]["status"]["rollout"]["revision"]
    until(lambda: waiting.images(EU) == [V2, V2])
    assert waiting.pod_ids([US]) == first_wave
    assert [entry["outcome"] for entry in fleet.cli_json("history", "waiting")] == ["completed", "completed"]


@pytest.mark.parametrize(("name", "region"), [("failed", US), ("commanded", EU)])
def test_a_rolled_back_endpoint_stays_so_when_it_is_scaled(fleet, name, region):
    endpoint = existing(fleet, name)
    fleet.cli("scale", name, 2)
    item = endpoint.until(lambda _, regions: regions[region]["replicas_ready"] == 2)
    assert (item["status"]["state"], endpoint.images(region)) == ("DEPLOY_FAILED", [V1, V1])


def test_the_stopped_endpoint_starts(fleet, before):
    fleet.cli("start", "stopped")
    status = existing(fleet, "stopped").has_ready(2)["status"]
    assert status["revision"] == before.of("status")["stopped"]["status"]["revision"]


def test_the_deleted_endpoint_is_restored(fleet):
    restored = existing(fleet, "deleted")
    assert restored.stored() is None
    fleet.cli("restore", "deleted")
    restored.has_ready(2)
    assert restored.images() == [V1, V1]


@pytest.mark.parametrize("name", ["autoscaled", "kept-count", "held", "pinned", "engine-source", "placed"])
def test_a_write_that_changes_no_revision_keeps_the_count_and_the_pods(fleet, name):
    endpoint, pods = existing(fleet, name), running_pods(fleet, name)
    item = endpoint.stored()
    endpoint.item = {field: item[field] for field in item.keys() - {"status", "region_status"}}
    written = endpoint.write(rollout={"bake_seconds": 7}).reaches("HEALTHY")
    assert sum(one["replicas_desired"] for one in written["region_status"].values()) == sum(
        one["replicas_desired"] for one in item["region_status"].values()
    )
    assert running_pods(fleet, name) == pods
