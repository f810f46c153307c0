import json

import pytest

from inferfleet.model import kinds
from inferfleet_sandbox.remote import until
from tests.e2e.harness import US, V2

BRISK = {"look_back_seconds": 1, "upscale_delay_seconds": 0, "downscale_delay_seconds": 2, "max_replicas": 5}
GATED = {"steps": [{"weight": 50, "hold_seconds": 0, "approve": True}], "bake_seconds": 0}


def queue(fleet, name):
    sqs = fleet.aws("sqs")
    url = sqs.create_queue(QueueName=name)["QueueUrl"]

    def fill(count):
        sqs.purge_queue(QueueUrl=url)
        for _ in range(count):
            sqs.send_message(QueueUrl=url, MessageBody="job")

    return {"type": "sqs_queue_length", "queue_url": url, "target": 2}, fill


def test_it_follows_the_requests_and_missing_metrics_never_scale_down(fleet):
    autoscaling = BRISK | {"metrics": [{"type": "ongoing_requests", "target": 4}]}
    endpoint = fleet.serving(env={"SIM_LATENCY_MS": 2000}, autoscaling=autoscaling)
    with fleet.bus() as sent:
        with endpoint.load(per_second=1000, workers=11):
            assert "ongoing_requests" in endpoint.has_ready(3)["region_status"][US]["scaling"]
            endpoint.steer(blind := endpoint.pods()[0], SIM_NO_METRICS=1)
        endpoint.until(lambda _, regions: "cannot be read" in regions[US].get("scaling", ""))
        fleet.sweeps_pass(1)
        assert len(endpoint.pods()) == 3
        endpoint.steer(blind, SIM_NO_METRICS=0)
        endpoint.has_ready(1)
        assert ("UPSCALING", "AUTOSCALING") in [
            (e["state"], e["trigger"]) for e in sent(endpoint, "Endpoint State Changed")
        ]


def test_the_metric_that_asks_for_most_wins(fleet):
    metrics = [{"type": "cpu", "target": 50}, {"type": "memory", "target": 50}, {"type": "kv_cache"}]
    endpoint = fleet.serving(autoscaling=BRISK | {"metrics": metrics}, env={"SIM_CPU": "1m", "SIM_MEMORY": "1Mi"})
    endpoint.steer(endpoint.pods()[0], SIM_CPU="900m", SIM_MEMORY="5Gi")
    assert "memory" in endpoint.has_ready(3)["region_status"][US]["scaling"]


def test_a_queue_fed_endpoint_scales_to_zero_wakes_and_still_proves_a_new_revision(fleet):
    endpoint = fleet.endpoint()
    metric, fill = queue(fleet, endpoint.name)
    endpoint.write({"autoscaling": BRISK | {"min_replicas": 0, "metrics": [metric]}}).has_ready(0)
    assert endpoint.pods() == []
    fill(4)
    endpoint.has_ready(2)
    fill(0)
    endpoint.has_ready(0)
    assert (
        endpoint.write({"image": "example.com/missing:1"}).reaches_phase("rolled_back")["status"]["failure"]["code"]
        == "IMAGE_PULL"
    )


@pytest.mark.slow
def test_the_count_carries_through_rollouts_rollbacks_and_switching_off(fleet):
    endpoint = fleet.serving(replicas=2)
    metric, fill = queue(fleet, endpoint.name)
    fill(6)
    autoscaling = BRISK | {"metrics": [metric], "downscale_delay_seconds": 600}
    endpoint.write({"autoscaling": autoscaling}).has_ready(3)
    endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    fill(8)
    endpoint.until(lambda _, regions: regions[US]["replicas_desired"] == 4)
    fleet.cli("rollout", "abort", endpoint.name, "--wait")
    assert len(endpoint.pods()) == 4
    item = endpoint.write({"image": endpoint.images()[0], "autoscaling": autoscaling | {"enabled": False}}).has_ready(4)
    assert "until replicas is changed" in item["region_status"][US]["scaling"]
    endpoint.write({"replicas": 1}).has_ready(1)
    endpoint.write({"replicas": "auto", "autoscaling": None}).has_ready(1)


@pytest.mark.slow
def test_a_rollouts_surge_pod_is_no_load(fleet):
    autoscaling = BRISK | {"min_replicas": 2, "metrics": [{"type": "memory", "target": 60}]}
    endpoint = fleet.serving(
        env={"SIM_MEMORY": "2250Mi"}, resources={"requests": {"memory": "4Gi"}}, autoscaling=autoscaling
    )
    steps = [{"weight": 10, "hold_seconds": 0, "approve": True}]
    endpoint.write({"image": V2}, rollout={"steps": steps, "bake_seconds": 0}).reaches_phase("awaiting_approval")
    fleet.sweeps_pass()
    assert len(endpoint.pods()) == 3
    fleet.cli("rollout", "approve", endpoint.name, "--wait")
    assert endpoint.has_ready(2)["region_status"][US]["replicas_desired"] == 2


def test_a_queue_that_cannot_be_read_is_named_and_wakes_one_replica(fleet):
    endpoint = fleet.endpoint()
    metric, _ = queue(fleet, endpoint.name)
    endpoint.write({"autoscaling": BRISK | {"min_replicas": 0, "metrics": [metric]}}).has_ready(0)
    fleet.aws("sqs").delete_queue(QueueUrl=metric["queue_url"])
    endpoint.until(lambda _, regions: regions[US]["replicas_ready"] == 1)
    message = endpoint.reaches("UNHEALTHY")["status"]["message"]
    assert f"cannot read the queue {endpoint.name}" in message
    assert "NonExistentQueue" in message
    queue(fleet, endpoint.name)
    endpoint.has_ready(0)


def test_max_replicas_per_node(fleet):
    endpoint = fleet.endpoint(replicas=3, max_replicas_per_node=2, node_selector={"kubernetes.io/hostname": "gpu-6"})
    endpoint.write().until(
        lambda _, regions: regions[US]["replicas_ready"] == 2 and "topology spread" in (regions[US]["error"] or "")
    )


def test_user_config_changes_live_and_returns_with_a_rollback(fleet):
    endpoint = fleet.serving()
    pods = endpoint.pod_ids()

    def mounted():
        (pod,) = endpoint.pods()
        path = f"{kinds.POD.path('gco-inference')}/{pod['metadata']['name']}:8000/proxy/sim/files"
        return fleet.clusters[US].request("GET", f"{path}?path=/etc/inferfleet/user_config.json")

    for config in ({"threshold": 0.5, "grüße": ["a"]}, {"threshold": 1}):
        endpoint.write({"user_config": config}).reaches("HEALTHY")
        until(lambda config=config: mounted() == config)
    assert endpoint.pod_ids() == pods
    endpoint.write({"image": "example.com/missing:1", "user_config": {"threshold": 2}}).reaches_phase("rolled_back")
    assert [json.loads(one["data"]["user_config.json"]) for one in endpoint.objects(kinds.CONFIG_MAP)] == [
        {"threshold": 1}
    ]
    fleet.cli("rollback", endpoint.name, "--wait")
    assert (endpoint.stored()["spec"]["user_config"], endpoint.pod_ids()) == ({"threshold": 1}, pods)
