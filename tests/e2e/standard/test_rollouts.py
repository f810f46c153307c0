import pytest

from inferfleet.model import kinds
from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.harness import ALL, AP, EU, US, V1, V2, V3

GATED = {"steps": [{"weight": 50, "hold_seconds": 1, "approve": True}], "bake_seconds": 0}
QUICK = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0}
# These revisions would not get as far as the analysis.
UNCHECKED = {"builtin_checks": {"skip": "all"}}


def executions(fleet, endpoint):
    machine = fleet.aws("stepfunctions").list_state_machines()["stateMachines"][0]["stateMachineArn"]
    found = fleet.aws("stepfunctions").list_executions(stateMachineArn=machine, maxResults=1000)["executions"]
    return [one for one in found if one["name"].startswith(endpoint.name)]


def test_a_good_revision_arrives_in_waves_with_one_spare_pod_and_no_failed_request(fleet):
    endpoint = fleet.serving(ALL, replicas=2)
    with fleet.bus() as sent, endpoint.load(ALL, per_second=25) as counts, endpoint.pod_history(EU) as eu:
        endpoint.write({"image": V2}).reaches_phase("baking", wave=[US])
        assert endpoint.images(EU) == endpoint.images(AP) == [V1, V1]
        item = endpoint.reaches("HEALTHY")
        until(lambda: sent(endpoint, "Rollout Changed")[-1]["phase"] == "completed")
        steps = [(event["wave"], event["weight"]) for event in sent(endpoint, "Rollout Changed") if event["wave"]]
    assert failures(counts) == {}
    assert [step for index, step in enumerate(steps) if step not in steps[:index]] == [
        (wave, weight) for wave in ([US], [EU, AP]) for weight in (10, 50, 100)
    ]
    assert (eu.most, eu.count(V2)) == (3, 2)
    assert all(endpoint.images(region) == [V2, V2] for region in ALL)
    assert {one["revision"] for one in item["region_status"].values()} == {item["status"]["revision"]}
    until(lambda: [one["status"] for one in executions(fleet, endpoint)] == ["SUCCEEDED"])


def test_a_failing_canary_is_rolled_back_and_stays_so_until_retried(fleet):
    endpoint = fleet.serving([US, EU], replicas=2)
    untouched = endpoint.pod_ids([EU])
    with endpoint.load(per_second=100) as counts:
        endpoint.write(
            {"image": V2, "env": {"SIM_ERROR_RATE": 1}},
            rollout=UNCHECKED | {"steps": [{"weight": 10, "hold_seconds": 60}]},
        )
        item = endpoint.reaches_phase("rolled_back")
    assert (item["status"]["state"], item["status"]["trigger"]) == ("DEPLOY_FAILED", "ANALYSIS_FAILED")
    assert failures(counts).keys() == {(US, V2, 500)}
    assert (endpoint.images(US), endpoint.pod_ids([EU])) == ([V1, V1], untouched)
    with endpoint.pod_history() as pods:
        endpoint.write({"replicas": 3}, labels={"a": "b"}).until(lambda _, regions: regions[US]["replicas_ready"] == 3)
        fleet.sweeps_pass(1)
    assert pods.count(V2) == 0
    assert endpoint.stored()["status"]["state"] == "DEPLOY_FAILED"
    failed = fleet.cli_json("history", endpoint.name)[-1]
    assert (failed["outcome"], failed["image"]) == ("failed", V2)
    assert failed["evidence"][US]
    fleet.cli("rollout", "retry", endpoint.name)
    until(lambda: V2 in endpoint.images())


@pytest.mark.slow
def test_a_slow_canary_is_rolled_back(fleet):
    endpoint = fleet.serving(replicas=2, env={"SIM_TOKEN_MS": 2})
    with endpoint.load(per_second=200, workers=16):
        endpoint.write(
            {"env": {"SIM_TOKEN_MS": 200}}, rollout=UNCHECKED | {"steps": [{"weight": 50, "hold_seconds": 120}]}
        )
        status = endpoint.reaches("DEPLOY_FAILED")["status"]
    assert (status["trigger"], "per output token" in status["failure"]["message"]) == ("ANALYSIS_FAILED", True)


def test_a_revision_that_does_not_start_never_gets_traffic(fleet):
    endpoint = fleet.serving([US, EU])
    pods = endpoint.pod_ids([US, EU])
    with endpoint.load() as counts:
        item = endpoint.write({"image": "example.com/missing:1"}).reaches_phase("rolled_back")
    assert (item["status"]["trigger"], item["status"]["failure"]["code"]) == ("REPLICA_STARTUP_FAILED", "IMAGE_PULL")
    assert counts.keys() == {(US, V1, 200)}
    assert endpoint.write({"image": V1}).reaches("HEALTHY")["status"]["failure"] is None
    assert endpoint.pod_ids([US, EU]) == pods


def test_an_earlier_wave_stays_under_watch_and_its_failure_rolls_back_every_region(fleet):
    endpoint = fleet.serving([US, EU], args=["--seed", "1"], env={"A": "old"})
    endpoint.write({"image": V2, "args": ["--seed", "2"], "env": {"A": "new"}}, rollout=GATED)
    endpoint.reaches_phase("awaiting_approval", wave=[US])
    fleet.cli("rollout", "approve", endpoint.name)
    endpoint.reaches_phase("awaiting_approval", wave=[EU])
    (pod,) = until(lambda: len(pods := endpoint.pods(US)) == 1 and pods)
    fleet.clusters[US].patch(
        kinds.POD, pod["metadata"]["name"], {"metadata": {"annotations": {"sandbox.inferfleet.io/SIM_CRASH": "1"}}}
    )
    assert US in endpoint.reaches_phase("rolled_back")["status"]["message"]
    for region in (US, EU):
        (server,) = (pod["spec"]["containers"][0] for pod in endpoint.pods(region))
        assert (server["image"], server["args"][:2], [one for one in server["env"] if "VLLM" not in one["name"]]) == (
            V1,
            ["--seed", "1"],
            [{"name": "A", "value": "old"}],
        )


@pytest.mark.slow
def test_commands_by_item_run_once_and_only_on_the_step_that_they_name(fleet):
    endpoint = fleet.serving([US, EU])
    gated = GATED | {"waves": [[EU], [US]]}
    rollout = endpoint.write({"image": V2}, rollout=gated).reaches_phase("awaiting_approval", wave=[EU])["status"][
        "rollout"
    ]
    assert (endpoint.weights(EU), endpoint.weights(US)) == ([50, 50], [100])
    assert "idle" in rollout["message"]
    order = {"id": "1", "action": "approve", "revision": rollout["revision"], "step": rollout["step"] + 1}
    answer = endpoint.write(rollout=gated | {"command": order}).reaches_phase("awaiting_approval")["status"]["command"]
    assert not answer["accepted"]
    endpoint.write(rollout=gated | {"command": order | {"id": "2", "step": rollout["step"]}})
    endpoint.reaches_phase("awaiting_approval", wave=[US])
    endpoint.write(rollout=gated | {"command": {"id": "3", "action": "pause", "revision": rollout["revision"]}})
    endpoint.reaches_phase("paused")
    endpoint.write(rollout=gated).reaches_phase("paused")
    fleet.cli("rollout", "resume", endpoint.name)
    assert fleet.cli_json("rollout", "status", endpoint.name)["phase"] == "awaiting_approval"
    fleet.cli("rollout", "promote", endpoint.name)
    assert fleet.cli_json("rollout", "watch", endpoint.name)["status"]["state"] == "HEALTHY"
    assert endpoint.images(US) == [V2]
    assert "no rollout is under way" in fleet.cli("rollout", "abort", endpoint.name, code=1).stderr


def test_abort_loses_no_request(fleet):
    endpoint = fleet.serving(replicas=4)
    with endpoint.load(per_second=100) as counts:
        endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
        assert endpoint.stored()["region_status"][US]["canary"]["weight"] == 50
        fleet.cli("rollout", "abort", endpoint.name, "--wait")
    assert failures(counts) == {}
    assert counts[US, V2, 200]
    assert endpoint.images() == [V1] * 4


@pytest.mark.slow
def test_rollback_needs_no_canary(fleet):
    endpoint = fleet.serving()
    first = endpoint.stored()["status"]["revision"]
    second = endpoint.write({"image": V2}, rollout=QUICK).reaches("HEALTHY")["status"]["revision"]
    order = {"id": "back", "action": "rollback", "revision": second}
    item = endpoint.write(rollout=GATED | {"command": order}).until(lambda status, _: status["revision"] == first)
    assert item["status"]["state"] == "DEPLOY_FAILED"
    until(lambda: endpoint.images() == [V1])
    endpoint.write({"image": V3}, rollout=QUICK).reaches("HEALTHY")
    endpoint.write(rollout=GATED).reaches("HEALTHY")
    assert fleet.cli_json("rollback", endpoint.name, "--wait")["status"]["revision"] == first
    assert (endpoint.images(), endpoint.stored()["spec"]["image"]) == ([V1], V1)
    fleet.cli("rollback", endpoint.name, "--to", second)
    until(lambda: V2 in endpoint.images())


@pytest.mark.slow
def test_a_newer_spec_supersedes_and_scale_and_regions_change_on_the_way(fleet):
    endpoint = fleet.serving(replicas=2)
    with endpoint.load() as counts, endpoint.pod_history() as pods:
        endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
        endpoint.write({"image": V3}).until(lambda *_: endpoint.images() == [V1, V3])
        assert pods.most == 3
        endpoint.write({"replicas": 4}, target_regions=[US, EU]).until(
            lambda _, regions: regions[EU]["state"] == "running"
        )
        until(lambda: endpoint.images() == [V1, V1, V3, V3])
        assert endpoint.images(EU) == [V1] * 4
        endpoint.write(rollout=QUICK).reaches_phase("awaiting_approval")
        fleet.cli("rollout", "approve", endpoint.name)
        endpoint.reaches("HEALTHY")
    assert failures(counts) == {}
    assert endpoint.images(US) == endpoint.images(EU) == [V3] * 4
    assert [entry["outcome"] for entry in fleet.cli_json("history", endpoint.name)] == [
        "completed",
        "superseded",
        "completed",
    ]


def test_stop_and_delete_work_mid_rollout(fleet):
    endpoint = fleet.serving(replicas=2)
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    endpoint.write(desired_state="stopped").reaches("STOPPED")
    assert endpoint.pods() == []
    endpoint.write(desired_state="running").reaches_phase("awaiting_approval")
    until(lambda: endpoint.images() == [V1, V2])
    endpoint.write(desired_state="deleted").is_gone()
    assert endpoint.leftovers() == []
    until(lambda: {one["status"] for one in executions(fleet, endpoint)} == {"SUCCEEDED"})


def test_a_held_canary_is_promoted_warm(fleet):
    endpoint = fleet.serving([US, EU], replicas=2)
    item = endpoint.write({"canary": {"image": V2, "weight": 30, "replicas": 1}}, rollout=QUICK).reaches("HEALTHY")
    assert (item["status"]["rollout"]["phase"], endpoint.weights(EU)) == ("holding", [70, 30])
    endpoint.write({"canary": {"image": V2, "weight": 20, "replicas": 1}}).reaches("HEALTHY")
    assert endpoint.weights(EU) == [80, 20]
    warm = {
        pod["metadata"]["uid"]
        for r in (US, EU)
        for pod in endpoint.pods(r)
        if pod["spec"]["containers"][0]["image"] == V2
    }
    fleet.cli("rollout", "promote", endpoint.name, "--wait")
    assert endpoint.images(US) == endpoint.images(EU) == [V2, V2]
    assert len(warm) == 2
    assert warm < endpoint.pod_ids([US, EU])


def test_a_held_canary_goes_when_removed_and_is_cut_when_it_fails(fleet):
    endpoint = fleet.serving()
    stable = endpoint.pod_ids()
    endpoint.write({"canary": {"image": V2}}).reaches_phase("holding")
    endpoint.write({"canary": None}).reaches("HEALTHY")
    assert endpoint.pod_ids() == stable
    endpoint.write({"canary": {"env": {"SIM_ERROR_RATE": 1}, "weight": 50}}, rollout=UNCHECKED).reaches_phase("holding")
    with endpoint.load(per_second=100):
        assert endpoint.reaches_phase("rolled_back")["status"]["trigger"] == "ANALYSIS_FAILED"
    assert (endpoint.weights(), endpoint.pod_ids()) == ([100], stable)


def test_unreadable_metrics_pause_the_rollout_until_they_return(fleet):
    endpoint = fleet.serving()
    endpoint.write(
        {"image": V2, "env": {"SIM_NO_METRICS": 1}}, rollout=QUICK | {"steps": [{"weight": 50, "hold_seconds": 2}]}
    )
    endpoint.until(lambda status, _: status["rollout"]["phase"] == "paused" and "/metrics" in status["message"])
    (canary,) = (pod for pod in endpoint.pods() if pod["spec"]["containers"][0]["image"] == V2)
    readable = {"metadata": {"annotations": {"sandbox.inferfleet.io/SIM_NO_METRICS": "0"}}}
    fleet.clusters[US].patch(kinds.POD, canary["metadata"]["name"], readable)
    endpoint.reaches("HEALTHY")


def test_a_stopped_execution_rolls_back(fleet):
    endpoint = fleet.serving()
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    (execution,) = executions(fleet, endpoint)

    def history():
        return fleet.aws("stepfunctions").get_execution_history(executionArn=execution["executionArn"])["events"]

    before = len(history())
    fleet.sweeps_pass(1)
    assert len(history()) == before
    fleet.aws("stepfunctions").stop_execution(executionArn=execution["executionArn"])
    assert "execution was stopped" in endpoint.reaches_phase("rolled_back")["status"]["message"]
    assert endpoint.images() == [V1]


@pytest.mark.slow
def test_a_90_second_stream_on_an_old_pod_completes(fleet):
    endpoint = fleet.serving()
    stream = fleet.complete(
        US, endpoint.path, {"stream": True, "max_tokens": 90}, preload_content=False, headers={"x-sim-token-ms": "1000"}
    )
    endpoint.write({"image": V2}, rollout=QUICK).reaches_phase("completed")
    assert endpoint.images() == [V1, V2]
    assert stream.read().count(b"data:") == 91
    endpoint.reaches("HEALTHY")
