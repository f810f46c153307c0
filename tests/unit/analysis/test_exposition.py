"""Each engine's metrics, as it writes them. `scrapes/` is from vLLM 0.26.0 and SGLang 0.5.19, less the buckets."""

from pathlib import Path

import pytest

from inferfleet.decide.cluster.analysis.counters import Counters, Timed, counters_in

VLLM = """\
# TYPE vllm:request_success_total counter
vllm:request_success_total{engine="0",finished_reason="stop",model_name="a \\"b\\", c"} 70.0
vllm:request_success_total{engine="1",finished_reason="length",model_name="m"} 20.0
vllm:request_success_total{engine="0",finished_reason="abort",model_name="m"} 9.0
vllm:request_success_total{engine="0",finished_reason="error",model_name="m"} 4.0
vllm:request_success_created{engine="0",finished_reason="stop",model_name="m"} 1.8e+09
vllm:num_requests_running{engine="0"} 3.0
vllm:num_requests_waiting{engine="0"} 2.0
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 2.0
vllm:e2e_request_latency_seconds_bucket{le="+Inf"} 90.0
vllm:e2e_request_latency_seconds_count 90.0
vllm:e2e_request_latency_seconds_sum 180.0
vllm:time_to_first_token_seconds_count 93.0
vllm:time_to_first_token_seconds_sum 9.3
http_requests_total{handler="/v1/completions",method="POST",status="5xx"} 5.0
http_requests_total{handler="/v1/completions",method="POST",status="4xx"} 11.0
http_requests_total{handler="/health",method="GET",status="5xx"} 40.0
"""
SGLANG = """\
sglang:http_responses_total{endpoint="/generate",method="POST",status_code="200"} 90.0
sglang:http_responses_total{endpoint="/generate",method="POST",status_code="503"} 5.0
sglang:http_responses_total{endpoint="/health",method="GET",status_code="200"} 400.0
sglang:http_responses_total{endpoint="/health",method="GET",status_code="503"} 30.0
sglang:http_responses_total{endpoint="/metrics",method="GET",status_code="200"} 80.0
sglang:num_requests_total{model_name="m"} 95.0
sglang:num_queue_reqs{model_name="m"} 5.0
sglang:e2e_request_latency_seconds_sum 180.0
sglang:e2e_request_latency_seconds_count 90.0
"""
TRITON = """\
# TYPE nv_inference_request_success counter
nv_inference_request_success{model="m",version="1"} 90
nv_inference_request_failure{model="m",reason="BACKEND",version="1"} 5
nv_inference_request_failure{model="m",reason="CANCELED",version="1"} 8
nv_inference_request_duration_us{model="m",version="1"} 180000000
nv_inference_first_response_histogram_ms_count{model="m",version="1"} 90
nv_inference_first_response_histogram_ms_sum{model="m",version="1"} 9000
"""
TGI = """\
# TYPE tgi_request_success counter
tgi_request_success 90
tgi_request_failure{err="overloaded"} 5
tgi_request_failure{err="validation"} 30
tgi_request_duration_sum 180
tgi_request_duration_count 90
"""
TEI = TGI.replace("tgi_", "te_")


def recorded(scrape):
    return counters_in((Path(__file__).with_name("scrapes") / f"{scrape}.txt").read_text(), scrape.partition("-")[0])


@pytest.mark.parametrize(
    ("framework", "text", "counters"),
    [
        ("vllm", VLLM, (90, (4, 5), 5, Timed(180, 90), Timed(9.3, 93), 11)),
        ("sglang", SGLANG, (90, (5,), 5, Timed(180, 90), Timed(), 0)),
        ("sglang", "sglang:num_requests_total 12.0\n", (12, (0,), 0, Timed(), Timed(), 0)),
        ("triton", TRITON, (90, (5,), 0, Timed(180, 90), Timed(9, 90), 0)),
        ("tgi", TGI, (90, (5,), 0, Timed(180, 90), Timed(), 30)),
        ("tei", TEI, (90, (5,), 0, Timed(180, 90), Timed(), 30)),
    ],
    ids=["vllm", "sglang", "older sglang", "triton", "tgi", "tei"],
)
def test_only_inference_and_the_servers_own_failures_are_counted(framework, text, counters):
    found = counters_in(text, framework)
    assert (*found[:5], found.refused) == counters
    assert counters_in(text, "generic") == found


@pytest.mark.parametrize(
    ("scrape", "expected"),
    [
        ("vllm-2-two-ok", (2, 0, 0, 0, 0)),
        ("vllm-3-after-4xx", (2, 0, 3, 0, 0)),
        ("vllm-5-busy", (4, 0, 3, 0, 1)),
        ("vllm-7-after-client-timeout", (12, 0, 3, 1, 0)),
        ("vllm-8-after-stream-errors", (12, 0, 5, 3, 0)),
        ("sglang-2-two-ok", (4, 0, 0, 0, 0)),
        ("sglang-3-after-4xx", (5, 0, 2, 0, 0)),
        ("sglang-5-busy", (7, 0, 2, 0, 0)),
        ("sglang-6-after-burst", (13, 0, 2, 4, 0)),
        ("sglang-9-after-nonstream-burst", (17, 6, 4, 6, 0)),
    ],
)
def test_recorded_scrapes_give_what_had_happened(scrape, expected):
    found = recorded(scrape)
    assert (found.succeeded, max(found.failed), found.refused, found.unfinished, found.in_flight) == expected


@pytest.mark.parametrize(
    ("scrape", "timed"), [("vllm-2-two-ok", (6.454014, 12)), ("sglang-6-after-burst", (11.674621, 10))]
)
def test_recorded_scrapes_time_the_tokens(scrape, timed):
    assert recorded(scrape).per_token == timed


def test_silence_means_no_requests_only_for_an_engine_that_starts_silent():
    assert counters_in("", "tgi") == Counters(0, (0,), per_token=Timed(), refused=0, unfinished=0)
    assert counters_in('http_requests_total{status="2xx"} 3\n', "vllm") is None


@pytest.mark.parametrize("rest", [" NaN", " +Inf", " -1", " many", '{engine="0', "{", ""])
def test_a_malformed_counter_is_an_error(rest):
    with pytest.raises(ValueError):  # noqa: PT011
        counters_in(f"vllm:request_success_total{rest}\n", "vllm")
