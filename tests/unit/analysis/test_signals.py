"""Prometheus queries, against a local server, and CloudWatch alarms, against moto."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs

import boto3
import pytest
import urllib3
from moto import mock_aws

from inferfleet.adapters.aws.signals import Prometheus
from tests.unit.analysis.fleet import REGION, Fleet, outcomes


def vector(*values):
    series = [{"metric": {}, "value": [0, str(value)]} for value in values]
    return 200, json.dumps({"status": "success", "data": {"resultType": "vector", "result": series}})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.asked.append((self.path, form["query"][0], self.headers["Authorization"]))
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked, server.answer = f"http://127.0.0.1:{server.server_port}/prom", [], vector(0.5)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def querying(server, allowed=True, **fields):
    query = {"name": "quality", "url": server.url, "query": "up", "min": 0.1, "max": 1} | fields
    installed = {"allowed_prometheus_urls": [f"{server.url}/" if allowed else f"{server.url}/other"]}
    return Fleet({"engine_metrics": False, "prometheus": [query]}, installed=installed, hold_seconds=10)


def test_a_query_is_filled_in_and_passes_within_bounds(server):
    fleet = querying(server, query='a{e="{{endpoint}}",r="{{ revision }}"} + b{n="{{namespace}}",r="{{region}}"}')
    verdict = fleet.run(10)[-1]
    assert (verdict.outcome, verdict.held, verdict.evidence["query_quality"]) == ("passing", 0, 0.5)
    query = 'a{e="chat",r="new"} + b{n="gco-inference",r="eu-west-1"}'
    assert set(server.asked) == {("/prom/api/v1/query", query, None)}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (vector(0.5, 2), "is 2, above 1"),
        (vector("NaN", 0.01), "is 0.01, below 0.1"),
        (vector("+Inf"), "is inf, above 1"),
        ((200, '{"data": {"resultType": "scalar", "result": [0, "3"]}}'), "is 3, above 1"),
    ],
)
def test_a_lasting_breach_fails_and_is_never_held_meanwhile(server, answer, words):
    server.answer = answer
    verdicts = querying(server).run(30)
    assert {(verdict.outcome, verdict.held) for verdict in verdicts[:-1]} == {("passing", None)}
    assert (verdicts[-1].outcome, verdicts[-1].message) == ("failing", f"query quality {words}")


@pytest.mark.parametrize(("between", "fails"), [(vector(0.5), False), (vector(), True)])
def test_only_a_good_value_ends_a_breach(server, between, fails):
    fleet, verdicts = querying(server), []
    for server.answer in (vector(2), between, vector(2)):
        verdicts += fleet.run(15)
    assert ("failing" in outcomes(verdicts)) == fails


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (vector(), "returned nothing"),
        (vector("NaN"), "returned NaN"),
        (vector(0.5, "NaN"), "NaN for some"),
        ((400, '{"status": "error", "error": "parse error"}'), "HTTP 400: parse error"),
        ((307, ""), "HTTP 307"),
        ((200, "<html>"), "not a Prometheus result"),
        ((200, '{"data": {"resultType": "matrix", "result": []}}'), "instant vector"),
        ((200, " " * (1 << 20) + "{}"), "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_query_without_a_number_is_missing_data_until_it_has_one(server, answer, cause):
    server.answer, fleet = answer, querying(server)
    verdict = fleet.look()
    assert (verdict.outcome, cause in verdict.message, len(server.asked)) == ("no_data", True, 1)
    server.answer = vector(0.5)
    assert fleet.look(5).outcome == "passing"


def test_a_server_that_is_down_is_missing_data(server):
    server.shutdown()
    server.server_close()
    assert querying(server).look().outcome == "no_data"


def test_a_url_off_the_allow_list_or_for_another_region_is_not_called(server):
    assert "allowed_prometheus_urls" in querying(server, allowed=False).look().message
    assert querying(server, regions=["us-east-1"]).look().outcome == "no_metrics"
    assert server.asked == []


@pytest.mark.parametrize(
    ("host", "scope"),
    [
        ("aps-workspaces.us-west-2.amazonaws.com", "/us-west-2/aps/aws4_request"),
        ("vpce-0a-b1.aps-workspaces.eu-west-1.vpce.amazonaws.com", "/eu-west-1/aps/aws4_request"),
        ("aps-workspaces.us-west-2.amazonaws.com.example.org", None),
    ],
)
def test_only_the_managed_service_gets_a_signature(host, scope):
    sent = {}

    def request(method, url, *, headers, **_):
        sent.update(headers)
        return urllib3.HTTPResponse(io.BytesIO(vector(1)[1].encode()), status=200, preload_content=False)

    assert Prometheus(SimpleNamespace(request=request)).query(f"https://{host}/workspaces/ws-1", "up") == [1]
    assert scope in sent["Authorization"] if scope else "Authorization" not in sent


@mock_aws
def test_an_alarm_in_the_clusters_region_pauses_passes_and_fails():
    def put(region, state):
        cloudwatch = boto3.client("cloudwatch", region_name=region)
        cloudwatch.put_metric_alarm(
            AlarmName="ml-chat-5xx",
            Namespace="app",
            MetricName="errors",
            Statistic="Sum",
            Period=60,
            EvaluationPeriods=1,
            Threshold=1,
            ComparisonOperator="GreaterThanThreshold",
        )
        cloudwatch.set_alarm_state(AlarmName="ml-chat-5xx", StateValue=state, StateReason="test")

    fleet = Fleet({"alarms": ["ml-{{endpoint}}-5xx"]}, installed={"allowed_alarm_prefixes": ["ml-"]})
    seen = []
    for region, state in [("us-east-1", "OK"), (REGION, "INSUFFICIENT_DATA"), (REGION, "OK"), (REGION, "ALARM")]:
        put(region, state)
        verdict = fleet.run(5)[-1]
        seen.append((verdict.outcome, verdict.message))
    assert seen == [
        ("no_data", "alarm ml-chat-5xx is not a metric alarm in this region"),
        ("no_data", "alarm ml-chat-5xx is in INSUFFICIENT_DATA"),
        ("passing", "no regression found against stable"),
        ("failing", "alarm ml-chat-5xx is in ALARM"),
    ]
    assert "allowed_alarm_prefixes" in Fleet({"alarms": ["ml-chat-5xx"]}).look().message
