import base64
import json

import pytest

from inferfleet.model import kinds
from inferfleet.model.kinds import Kind
from inferfleet_sandbox.load import repeating
from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2

SECRET = Kind("Secret", "", "v1", "secrets")
QUICK = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0}
LONG = {"steps": [{"weight": 50, "hold_seconds": 120}]}
TOOLS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
GREETS = {
    "name": "greets",
    "request": {"path": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "Hello $(HOME)"}]}},
    "expect": {"contains": "Hello HOME"},
}
EVALUATION = """\
import json, os, sys, urllib.request
def ask(arm):
    asked = urllib.request.Request(os.environ[f"INFERFLEET_{arm}_URL"] + "/v1/completions", b'{"prompt": "Hello"}')
    return json.load(urllib.request.urlopen(asked))["choices"][0]["text"]
same = ask("CANDIDATE") == ask("STABLE")
open("/dev/termination-log", "w").write(f"score {int(same)}")
sys.exit(not same)
"""


def secret(fleet, name, key):
    fleet.clusters[US].create(SECRET, name, data={"key": base64.b64encode(key.encode()).decode()})
    return {"secret": name, "key": "key"}


def failure_of(endpoint):
    return endpoint.reaches_phase("rolled_back")["status"]["failure"]


def test_nonsense_is_rolled_back_before_any_request_reaches_it_and_everything_says_so(fleet):
    endpoint = fleet.serving([US, EU])
    with fleet.bus() as sent, endpoint.load() as counts:
        item = endpoint.write({"image": V2, "env": {"SIM_GARBAGE": 1}}).reaches_phase("rolled_back")
        event = until(lambda: [one for one in sent(endpoint, "Checks Finished") if one["outcome"] == "failed"])[0]
    assert counts.keys() == {(US, V1, 200)}
    assert (item["status"]["trigger"], item["status"]["failure"]["code"]) == ("ANALYSIS_FAILED", "CHECK_FAILED")
    said = item["region_status"][US]["checks"]["message"]
    assert "answers are nonsense" in said
    assert (event["message"], fleet.cli_json("history", endpoint.name)[-1]["checks"][US]["message"]) == (said, said)
    assert "answers are nonsense" in fleet.cli("status", endpoint.name).stdout


def test_a_revision_that_fails_every_request_does_not_ship_to_an_idle_endpoint(fleet):
    endpoint = fleet.serving().write({"env": {"SIM_ERROR_RATE": 1}})
    assert "check chat failed: HTTP 500" in failure_of(endpoint)["message"]


def test_other_probabilities_fail_with_the_same_weights_until_the_item_says_that_they_are_meant(fleet):
    endpoint = fleet.serving(model_source="org/model").write({"env": {"SIM_DRIFT": 0.2}}, rollout=QUICK)
    assert "add probabilities to rollout.builtin_checks.skip" in failure_of(endpoint)["message"]
    endpoint.write(rollout=QUICK | {"builtin_checks": {"skip": ["probabilities", "similarity"]}}).reaches("HEALTHY")


def test_new_weights_may_answer_differently_and_keep_the_models_name(fleet):
    endpoint = fleet.serving(model_source="org/model", model_name="support")
    item = endpoint.write({"model_source": "org/next", "env": {"SIM_DRIFT": 0.2}}, rollout=QUICK).reaches("HEALTHY")
    assert item["region_status"][US]["checks"]["outcome"] == "passed"
    statuses = [fleet.complete(US, endpoint.path, {"model": name}).status for name in ("support", "org/next", "other")]
    assert statuses == [200, 200, 404]


def test_what_stable_can_do_is_required_of_the_candidate(fleet):
    endpoint = fleet.serving(args=TOOLS).write({"args": []})
    assert "check tools failed" in failure_of(endpoint)["message"]


def test_a_key_from_a_secret_is_used_and_never_shown(fleet):
    endpoint, key = fleet.endpoint(), "sk-never-to-be-shown"
    endpoint.write({"env": {"VLLM_API_KEY": secret(fleet, endpoint.name, key)}}).reaches("HEALTHY")
    item = endpoint.write({"image": V2}, rollout=QUICK).reaches("HEALTHY")
    assert item["region_status"][US]["checks"]["outcome"] == "passed"
    assert key not in json.dumps(item, default=str) + fleet.logs()
    asked = [one["objectRef"] | {"verb": one["verb"]} for one in fleet.audit(US) if "objectRef" in one]
    assert not [one for one in asked if one["resource"] == "secrets" or ("subresource" in one and one["verb"] != "get")]


def test_checks_that_cannot_run_pause_the_rollout_and_name_the_cause(fleet):
    endpoint = fleet.serving(args=["--api-key", "the-right-key"])
    wrong = {"api_key": secret(fleet, endpoint.name, "a-wrong-key")}
    item = endpoint.write({"image": V2}, rollout=QUICK | {"builtin_checks": wrong}).reaches_phase("paused")
    assert "refuses the API key" in item["status"]["rollout"]["message"]
    assert endpoint.weights() == [100, 0]
    endpoint.write(rollout=QUICK).reaches("HEALTHY")


def test_a_queue_worker_goes_on_by_health_and_status_says_so(fleet):
    endpoint = fleet.serving(image="example.com/worker:1", env={"SIM_NO_API": 1})
    item = endpoint.write({"image": "example.com/worker:2"}, rollout=QUICK).reaches("HEALTHY")
    assert "judged by its health" in item["region_status"][US]["checks"]["message"]


def test_the_items_own_checks_keep_a_first_revision_from_serving(fleet):
    endpoint = fleet.endpoint(env={"SIM_GARBAGE": 1})
    with endpoint.load() as counts:
        item = endpoint.write(rollout={"checks": [GREETS]}).reaches("DEPLOY_FAILED")
    assert "check greets failed: the answer does not contain" in item["status"]["failure"]["message"]
    assert {image for _, image, _ in counts} == {None}
    endpoint.write({"env": {}}).reaches("HEALTHY")
    assert endpoint.answers_with() == V1


def test_a_container_of_the_users_gets_both_revisions_and_decides(fleet):
    endpoint = fleet.serving()
    fleet.clusters[US].create(kinds.CONFIG_MAP, f"{endpoint.name}-suite", data={"run.py": EVALUATION})
    container = {
        "image": "python:3.13-slim",
        "command": ["python3", "/suite/run.py"],
        "volumes": [{"config_map": f"{endpoint.name}-suite", "mount_path": "/suite"}],
    }
    rollout = QUICK | {"builtin_checks": {"skip": "all"}, "checks": [GREETS, {"name": "suite", "container": container}]}
    item = endpoint.write({"image": V2}, rollout=rollout).reaches("HEALTHY")
    assert item["region_status"][US]["checks"]["message"] == "passed suite (score 1); passed greets"
    endpoint.write({"env": {"SIM_GARBAGE": 1}}, rollout=rollout | {"checks": rollout["checks"][1:]})
    assert "check suite failed with exit code 1: score 0" in failure_of(endpoint)["message"]


def test_check_finds_the_pod_with_a_bad_gpu(fleet):
    endpoint = fleet.serving(replicas=3)
    assert [one["outcome"] for one in fleet.cli_json("check", endpoint.name)] == ["passed"] * 3
    endpoint.steer(bad := endpoint.pods()[0], SIM_DRIFT=0.2)
    results = fleet.cli_json("check", endpoint.name, code=1)
    assert [one["pod"] for one in results if one["outcome"] != "passed"] == [bad["metadata"]["name"]]


@pytest.mark.parametrize(("fault", "words"), [("SIM_REFUSE_RATE", "4xx"), ("SIM_STREAM_ERROR_RATE", "200")])
def test_the_analysis_sees_refusals_and_failed_streams(fleet, fault, words):
    endpoint = fleet.serving()
    with repeating([lambda: fleet.complete(US, endpoint.path, {"stream": True})], 0.02):
        endpoint.write({"env": {fault: 0.9}}, rollout=LONG | {"builtin_checks": {"skip": "all"}})
        failure = failure_of(endpoint)
    assert (failure["code"], words in failure["message"]) == ("ANALYSIS_FAILED", True)
