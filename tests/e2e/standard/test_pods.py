import base64

import pytest

from inferfleet.model import kinds
from inferfleet.model.kinds import Kind
from inferfleet_sandbox.remote import until
from tests.e2e.harness import US, V1

SECRET, CONFIG_MAP = Kind("Secret", "", "v1", "secrets"), Kind("ConfigMap", "", "v1", "configmaps")
QUOTA = Kind("ResourceQuota", "", "v1", "resourcequotas")


def test_every_preset_is_accepted_by_the_api_server_and_becomes_ready(fleet):
    specs = [
        {"image": "vllm/vllm-openai:latest", "model_source": "org/model@abc", "gpu_count": 2, "port": 9000},
        {"image": "lmsysorg/sglang:v0.5.19", "model_source": "org/model", "gpu_type": "g5.48xlarge"},
        {"image": "nvcr.io/nvidia/tritonserver:25.01-py3", "model_path": "repo", "health_check_path": "/health"},
        {"image": "ghcr.io/huggingface/text-generation-inference:3.3", "model_source": "org/model"},
        {"image": "rayproject/ray-llm:2.50.0", "args": ["serve", "run", "app:app"]},
        {"image": "example.com/mine:1", "accelerator": "neuron", "health_check_path": "/ping"},
    ]
    endpoints = [fleet.endpoint(**spec).write() for spec in specs]
    for endpoint, spec in zip(endpoints, specs, strict=True):
        endpoint.reaches("HEALTHY")
        assert endpoint.answers_with() == spec["image"]
    assert endpoints[-1].pods()[0]["spec"]["nodeName"].startswith("neuron")


def test_what_real_manifests_need_reaches_the_pod(fleet):
    endpoint, admin = fleet.endpoint(), fleet.clusters[US]
    name = endpoint.name
    admin.create(SECRET, name, data={"rate": base64.b64encode(b"1").decode()})
    admin.create(CONFIG_MAP, name, data={"template": "x"})
    sidecar = {"name": "shipper", "image": "example.com/shipper:1"}
    spec = {
        "env": {"SIM_ERROR_RATE": {"secret": name, "key": "rate"}},
        "service_account": "model-reader",
        "image_pull_secrets": [name],
        "image_pull_policy": "always",
        "extra_ports": [{"name": "grpc", "port": 8001}],
        "model_path": "llama",
        "volumes": [{"config_map": name, "mount_path": "/etc/chat"}, {"claim": "models", "mount_path": "/cache"}],
        "tolerations": [{"key": "team", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}],
        "pod_annotations": {"prometheus.io/scrape": True},
        "pod_patch": {"spec": {"containers": [sidecar, {"name": "server", "workingDir": "/srv"}]}},
    }
    endpoint.write(spec).reaches("HEALTHY")
    (pod,) = endpoint.pods()
    server = pod["spec"]["containers"][0]
    assert (server["image"], server["workingDir"], server["imagePullPolicy"]) == (V1, "/srv", "Always")
    assert {"/dev/shm", "/models", "/etc/chat", "/cache"} <= {one["mountPath"] for one in server["volumeMounts"]}
    assert (pod["spec"]["serviceAccountName"], pod["metadata"]["annotations"]["prometheus.io/scrape"]) == (
        "model-reader",
        "true",
    )
    assert all(len(service["spec"]["ports"]) == 2 for service in endpoint.objects(kinds.SERVICE))
    assert fleet.complete(US, endpoint.path).status == 500


def test_the_real_cause_is_reported(fleet):
    cases = [
        ({"image": "example.com/missing:1"}, "IMAGE_PULL", "example.com/missing:1"),
        ({"env": {"SIM_CRASH": 42}}, "CRASH_LOOP", "exit code 42"),
        ({"env": {"SIM_CRASH": "oom"}}, "OUT_OF_MEMORY", "out of memory"),
        ({"env": {"T": {"secret": "absent", "key": "k"}}}, "MISSING_REFERENCE", '"absent" not found'),
        ({"volumes": [{"secret": "unseen", "mount_path": "/s"}]}, "MISSING_REFERENCE", '"unseen" not found'),
        ({"gpu_count": 9, "startup_timeout_seconds": 2}, "UNSCHEDULABLE", "Insufficient nvidia.com/gpu"),
    ]
    endpoints = [fleet.endpoint(**spec).write(rollout={"surge_wait_seconds": 1}) for spec, _, _ in cases]
    for endpoint, (_, code, cause) in zip(endpoints, cases, strict=True):
        item = endpoint.reaches("DEPLOY_FAILED")
        assert (item["status"]["trigger"], item["status"]["failure"]["code"]) == ("REPLICA_STARTUP_FAILED", code)
        assert item["region_status"][US]["state"] == "error"
        assert cause in item["region_status"][US]["error"]
    assert endpoints[1].pods()[0]["status"]["containerStatuses"][0]["restartCount"] >= 3
    endpoints[0].write({"image": V1}).reaches("HEALTHY")
    assert endpoints[0].images() == [V1]


def test_a_crash_is_no_failure_before_the_retry_count(fleet):
    endpoint = fleet.endpoint(env={"SIM_CRASH": 1}, max_constructor_retry_count=100).write()
    until(
        lambda: any(
            s["restartCount"] > 3 for pod in endpoint.pods() for s in pod["status"].get("containerStatuses", [])
        )
    )
    item = endpoint.until(lambda _, regions: "exit code 1" in (regions[US]["error"] or ""))
    assert item["status"]["state"] == "UPDATING"


@pytest.mark.alone
def test_a_full_quota_is_named_and_the_endpoint_starts_when_there_is_room(fleet):
    admin, endpoint = fleet.clusters[US], fleet.endpoint()
    admin.create(QUOTA, "gpus", "team-b", spec={"hard": {"requests.nvidia.com/gpu": "0"}})
    try:
        until(lambda: admin.list(QUOTA, namespace="team-b")[0].get("status", {}).get("hard"))
        endpoint.write(namespace="team-b").until(
            lambda _, regions: "exceeded quota: gpus" in (regions[US]["error"] or "")
        )
    finally:
        admin.delete(QUOTA, "gpus", "team-b")
    endpoint.reaches("HEALTHY")
