import contextlib

import pytest

from inferfleet.adapters.store.records import key
from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2

BOTH, STATE = [US, EU], "inferfleet-sandbox-state"
QUICK = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0}


def states(*wanted):
    return lambda _, regions: [regions.get(region, {}).get("state") for region in BOTH] == list(wanted)


@contextlib.contextmanager
def losing_the_stream(fleet):
    """Records written meanwhile never reach `intake`."""
    functions = fleet.aws("lambda")
    (mapping,) = functions.list_event_source_mappings(FunctionName="inferfleet-sandbox-intake")["EventSourceMappings"]
    functions.delete_event_source_mapping(UUID=mapping["UUID"])
    try:
        yield
    finally:
        kept = {name: mapping[name] for name in ("EventSourceArn", "BatchSize", "FunctionResponseTypes")}
        functions.create_event_source_mapping(
            FunctionName="inferfleet-sandbox-intake", StartingPosition="LATEST", **kept
        )


def test_a_region_that_is_down_holds_up_no_other_and_catches_up_alone(fleet):
    endpoint = fleet.endpoint(BOTH)
    with fleet.fault(EU):
        endpoint.write(rollout=QUICK).until(lambda _, regions: regions[US]["state"] == "running")
        item = endpoint.until(states("running", "error"))
        assert (item["status"]["state"], item["status"]["failure"]["code"]) == ("UNHEALTHY", "CLUSTER_UNREACHABLE")
        assert EU in fleet.cli_json("drift", "check", code=1)["unreachable"]
    first = endpoint.pod_ids([US])
    endpoint.reaches("HEALTHY")
    assert endpoint.pod_ids([US]) == first
    with fleet.fault(EU):
        assert EU in endpoint.write({"image": V2}).reaches_phase("paused")["status"]["rollout"]["message"]
        assert (endpoint.answers_with(US), endpoint.answers_with(EU)) == (V2, V1)
        assert "not known to be" in fleet.cli("rollout", "skip", endpoint.name, "--in", US, code=1).stderr
        assert f"going on without {EU}" in fleet.cli("rollout", "skip", endpoint.name, "--in", EU).stdout
        endpoint.until(lambda status, _: status["revision"] == status["rollout"]["revision"])
    endpoint.reaches("HEALTHY")
    assert endpoint.images(EU) == [V2]
    with fleet.fault(EU):
        endpoint.write(desired_state="deleted").until(lambda _, regions: regions[US]["state"] == "deleted")
        assert endpoint.images(EU) == [V2]
    endpoint.is_gone()
    assert endpoint.leftovers(EU) == []


def test_a_cluster_that_is_gone_for_good_is_abandoned(fleet):
    endpoint = fleet.serving(BOTH)
    with fleet.fault(EU):
        fleet.cli("delete", endpoint.name, "--abandon", EU, "--wait")
    assert endpoint.leftovers(US) == []
    until(lambda: fleet.cli_json("drift", "prune") == [{"endpoint": endpoint.name, "region": EU}])
    until(lambda: not endpoint.leftovers(EU))


@pytest.mark.slow
@pytest.mark.parametrize("state", ["throttle", "hang"])
def test_an_api_that_throttles_or_hangs(fleet, state):
    endpoint = fleet.endpoint(BOTH)
    with fleet.fault(EU, state):
        endpoint.write().until(lambda _, regions: regions[US]["state"] == "running")
        if state == "throttle":
            until(lambda: endpoint.pods(EU), 180)
        else:
            endpoint.until(lambda _, regions: "timed out" in (regions[EU]["error"] or ""), 180)
    endpoint.reaches("HEALTHY")


@pytest.mark.slow
def test_dynamodb_throttling_slows_a_rollout_and_loses_nothing(fleet):
    with fleet.aws_fault(throttled=0.15):
        endpoint = fleet.serving(BOTH)
        endpoint.write({"image": V2}, rollout=QUICK).reaches("HEALTHY", 180)
    assert endpoint.images(US) == endpoint.images(EU) == [V2]


def test_far_regions_cold_functions_and_many_batches_lose_nothing(fleet):
    endpoints = [fleet.endpoint([EU], gpu_count=0) for _ in range(4)]
    with fleet.aws_fault(latency=0.15, cold=True, batches=8):
        for replicas in (3, 1, 2):
            for endpoint in endpoints:
                endpoint.write({"replicas": replicas})
        until(lambda: all(len(endpoint.pods(EU)) == 2 for endpoint in endpoints))
    for endpoint in endpoints:
        endpoint.has_ready(2, EU)


@pytest.mark.slow
def test_with_the_stream_lost_writes_still_arrive_and_a_missing_row_keeps_serving(fleet):
    vanishing = fleet.serving()
    with losing_the_stream(fleet):
        fleet.delete_row(vanishing.name)
        fleet.endpoint(BOTH).write().reaches("HEALTHY")
    until(lambda: '"MissingItems":[1.0]' in fleet.logs().replace(" ", ""))
    assert fleet.cli_json("drift", "prune") == []
    assert vanishing.answers_with() == V1
    fleet.cli("drift", "prune", vanishing.name)
    until(lambda: not vanishing.leftovers())


def test_a_poison_item_holds_up_no_other(fleet):
    poison, good = fleet.endpoint(), [fleet.endpoint(gpu_count=0) for _ in range(3)]
    # A record that this release cannot read makes every decision about its endpoint fail.
    record = key("endpoint#", poison.name)
    fleet.aws("dynamodb").put_item(TableName=STATE, Item=record | {"format": {"N": "99"}, "body": {"B": b"?"}})
    for endpoint in (good[0], poison, *good[1:]):
        endpoint.write()
    for endpoint in good:
        endpoint.reaches("HEALTHY")
    assert until(lambda: poison.stored().get("status"))["trigger"] == "INTERNAL_ERROR"
    fleet.aws("dynamodb").delete_item(TableName=STATE, Key=record)
    poison.reaches("HEALTHY")


def test_a_cluster_cut_off_from_home_serves_on_and_dead_letters_need_no_replay(fleet):
    endpoint = fleet.serving(BOTH)
    with fleet.aws_fault(cut_off=[EU]):
        endpoint.write({"replicas": 2}).until(states("running", "error"))
        assert endpoint.answers_with(EU) == V1
        sqs = fleet.aws("sqs", EU)
        sqs.purge_queue(QueueUrl=sqs.get_queue_url(QueueName="inferfleet-sandbox-reconcile.fifo")["QueueUrl"])
    endpoint.reaches("HEALTHY")
    assert len(endpoint.pods(EU)) == 2


def test_an_empty_state_table_is_refilled_from_the_items_and_the_clusters(fleet):
    same, changed = fleet.serving(BOTH), fleet.serving(BOTH)
    pods, old = same.pod_ids(BOTH), changed.pod_ids(BOTH)
    dynamodb = fleet.aws("dynamodb")
    with fleet.aws_fault(throttled=1):
        for page in dynamodb.get_paginator("scan").paginate(TableName=STATE):
            for row in page["Items"]:
                dynamodb.delete_item(TableName=STATE, Key={"pk": row["pk"], "sk": row["sk"]})
        same.write()
        changed.write({"image": V2}, rollout={"steps": [{"weight": 10, "hold_seconds": 0, "approve": True}]})
    same.reaches("HEALTHY")
    changed.reaches_phase("awaiting_approval")
    assert same.pod_ids(BOTH) == pods
    assert old < changed.pod_ids(BOTH)


def test_an_empty_endpoints_table_takes_nothing_away(fleet):
    endpoint = fleet.serving(BOTH)
    pods = endpoint.pod_ids(BOTH)
    with losing_the_stream(fleet):
        for one in fleet.endpoints:
            fleet.delete_row(one.name)
    fleet.sweeps_pass(2)
    assert fleet.aws("dynamodb").scan(TableName=fleet.table)["Items"] == []
    endpoint.write().reaches("HEALTHY")
    assert endpoint.pod_ids(BOTH) == pods


def test_a_quiet_fleet_writes_nothing_but_heartbeats(fleet):
    def quiet():
        calls, requests = len(fleet.calls.read()), len(fleet.audit(US))
        fleet.sweeps_pass(2)
        written = {call.partition.partition("#")[0] for call in fleet.calls.read()[calls:] if call.writes}
        return written == {"cluster"} and {one["verb"] for one in fleet.audit(US)[requests:]} == {"list"}

    until(quiet, 40)


@pytest.mark.slow
def test_a_stack_update_with_other_pod_defaults_mid_rollout_restarts_nothing(fleet):
    endpoint = fleet.serving(BOTH)
    gated = {"steps": [{"weight": 50, "hold_seconds": 0, "approve": True}], "bake_seconds": 0}
    endpoint.write({"image": V2}, rollout=gated).reaches_phase("awaiting_approval")
    pods, settings = endpoint.pod_ids(BOTH), fleet.settings
    fleet.redeploy(settings.model_copy(update={"timings": settings.timings.model_copy(update={"pre_stop_seconds": 2})}))
    fleet.sweeps_pass(2)
    assert endpoint.pod_ids(BOTH) == pods
    endpoint.write({"replicas": 2}, rollout=QUICK).reaches_phase("awaiting_approval")
    fleet.cli("rollout", "approve", endpoint.name)
    endpoint.reaches("HEALTHY")

    def waits(one):
        return {pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] for pod in one.pods()}

    assert (waits(endpoint), waits(fleet.serving())) == ({1}, {2})


@pytest.mark.slow
def test_a_cluster_leaves_the_settings_and_comes_back(fleet):
    endpoint, settings = fleet.serving(BOTH), fleet.settings
    pods = endpoint.pod_ids(BOTH)
    fleet.redeploy(settings.model_copy(update={"clusters": {US: settings.clusters[US]}}))
    try:
        item = endpoint.until(states("running", None))
        assert f"no cluster in {EU}" in item["status"]["message"]
    finally:
        fleet.redeploy(settings)
    endpoint.until(states("running", "running"))
    assert endpoint.pod_ids(BOTH) == pods
