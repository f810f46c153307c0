"""From engines' gauges, PodMetrics and queue attributes to readings."""

import pytest
from prometheus_client import generate_latest

from inferfleet.decide.cluster.autoscaler.readings import Reading, engine_values, queue_reading, resource_values, summed
from inferfleet_sandbox.standins.metrics import Metrics

VLLM = """\
vllm:num_requests_running{engine="0"} 3.0
vllm:num_requests_running{engine="1"} 4.0
vllm:num_requests_waiting{engine="0"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 2.0
vllm:gpu_cache_usage_perc{engine="0"} 0.25
vllm:gpu_cache_usage_perc{engine="1"} 0.75
"""
SGLANG = """\
sglang:num_running_reqs{dp_rank="0",tp_rank="0"} 5
sglang:num_running_reqs{dp_rank="0",tp_rank="1"} 5
sglang:num_running_reqs{dp_rank="1",tp_rank="2"} 1
sglang:num_queue_reqs{dp_rank="0",tp_rank="0"} 1
sglang:token_usage{dp_rank="0",tp_rank="0"} 0.5
"""


@pytest.mark.parametrize(
    ("text", "framework", "values"),
    [
        (VLLM, "vllm", {"ongoing_requests": 9, "queued_requests": 2, "kv_cache": 50}),
        (SGLANG, "sglang", {"ongoing_requests": 7, "queued_requests": 1, "kv_cache": 50}),
        ("tgi_batch_current_size 4\ntgi_queue_size 1\n", "tgi", {"ongoing_requests": 5, "queued_requests": 1}),
        ("tgi_queue_size 1\n", "tgi", {"ongoing_requests": 1, "queued_requests": 1}),
        ("\n", "tgi", {"ongoing_requests": 0, "queued_requests": 0}),
        ('nv_inference_pending_request_count{model="a",version="1"} 6\n', "triton", {"queued_requests": 6}),
        ("", "vllm", {}),
        ("<html>Bad gateway</html>", "tgi", {}),
        ("vllm:num_requests_running NaN\nvllm:num_requests_waiting 1\n", "vllm", {"queued_requests": 1}),
        ('vllm:num_requests_running 1\nvllm:num_requests_waiting{engine="', "vllm", {}),
    ],
)
def test_gauges(text, framework, values):
    assert engine_values(text, framework) == values


@pytest.mark.parametrize("framework", ["vllm", "sglang", "tgi", "triton", "generic"])
def test_the_family_is_recognised_from_the_text(framework):
    metrics = Metrics("model")
    metrics.running.set(3)
    metrics.cache.set(0.25)
    values = engine_values(generate_latest(metrics.registry).decode(), framework)
    assert values == {"ongoing_requests": 3, "queued_requests": 0, "kv_cache": 25}


def test_use_is_a_percentage_of_requests():
    server = {"name": "server", "resources": {"requests": {"cpu": "500m"}, "limits": {"cpu": "4", "memory": "4Gi"}}}
    pod = {"spec": {"containers": [server, {"name": "logs"}]}}
    usage = [
        {"name": "server", "usage": {"cpu": "250000000n", "memory": "1048576Ki"}},
        {"name": "logs", "usage": {"cpu": "1", "memory": "1Gi"}},
    ]
    assert resource_values(pod, {"containers": usage}) == {"cpu": 50, "memory": 25}
    assert resource_values(pod, {"containers": usage[1:]}) == resource_values(pod, None) == {}


def test_a_reading_says_how_many_replicas_gave_it():
    assert summed([{"cpu": 1, "memory": 5}, {"cpu": 2}, {}]) == {
        "cpu": Reading(3, 2, (1, 2)),
        "memory": Reading(5, 1, (5,)),
    }


def test_messages_in_flight_count():
    assert queue_reading({"ApproximateNumberOfMessages": "2", "ApproximateNumberOfMessagesNotVisible": "1"}).total == 3
