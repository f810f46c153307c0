import http.client
import json
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner

from inferfleet.client import Client
from inferfleet_cli.main import cli
from inferfleet_sandbox.remote import until
from tests.unit.dashboard.account import ENDPOINTS, SECRET, STATE, awaiting_approval, listed, serving, updated
from tests.unit.installation import US


def request(server, path, method="GET", root=None, **headers):
    path = (server.root if root is None else root) + path
    connection = http.client.HTTPConnection(*server.server_address, timeout=30)
    try:
        connection.request(method, path, headers={name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def data(server, name=None):
    path = f"/api/endpoint?{urlencode({'name': name})}" if name else "/api/fleet"
    return until(lambda: json.loads(request(server, path)[2]).get("data"), 30)


def test_it_listens_on_loopback_and_serves_a_page_that_may_load_nothing_from_outside(server):
    status, headers, _ = request(server, "/")
    policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
    assert (server.socket.getsockname()[0], status, policy["default-src"]) == ("127.0.0.1", 200, "'none'")
    assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:{port}", "Origin": "http://localhost:{port}"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example:{port}"}, 403),
        ({"Host": "127.0.0.1.other.example:{port}"}, 403),
        ({"Host": "127.0.0.1"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_only_its_own_host_and_origin_are_answered(server, headers, status):
    sent = {name: value.format(port=server.server_address[1]) for name, value in headers.items()}
    assert request(server, "/api/fleet", **sent)[0] == status


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/fleet"])
def test_nothing_is_answered_without_this_runs_secret(server, client, path):
    with serving(client) as other:
        for root in ("", other.root, server.root[:-1], server.root + "x"):
            status, headers, body = request(server, path, root=root)
            assert (status, server.root[1:] in f"{headers}{body}") == (403, False)
    assert request(server, path)[1]["Referrer-Policy"] == "no-referrer"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD", "BREW"])
def test_only_get_is_allowed(server, method):
    assert request(server, "/api/fleet", method)[0] == 405


@pytest.mark.parametrize(
    ("path", "status"),
    [("/server.py", 404), ("/../server.py", 404), ("/api/endpoint", 400), (f"/api/endpoint?name={'x' * 3000}", 400)],
    ids=lambda value: str(value)[:20],
)
def test_other_paths_are_refused(server, path, status):
    assert request(server, path)[0] == status


def test_it_only_reads_and_no_env_value_leaves_it(account, client, server):
    patch = {"spec": {"containers": [{"name": "server", "env": [{"name": "PATCHED", "value": SECRET}]}]}}
    account.store(awaiting_approval(pod_patch=patch))
    calls = set()
    client._dynamodb.meta.events.register("before-call", lambda model, **_: calls.add(model.name))
    sent = json.dumps([data(server), data(server, "llm")])
    assert [name in sent for name in ("env.TOKEN", "env.GONE", "PATCHED", "SAME", SECRET)] == [True] * 3 + [False] * 2
    assert calls == {"Scan", "GetItem", "BatchGetItem", "Query"}


def test_an_unknown_price_is_not_zero(account, server):
    account.put(listed("a", cost_per_hour=None), listed("b", cost_per_hour=0), listed("c", cost_per_hour=1.006))
    assert [row["regions"][0]["cost_per_hour"] for row in data(server)["endpoints"]] == [None, 0, 1.006]


def test_an_endpoint_that_holds_no_gpu_has_none_and_not_an_unknown_number(account, server):
    account.store(updated({"image": "repo/good:1", "gpu_count": 0}))
    account.put(listed("terse", gpus=None))
    assert [row["regions"][0]["gpus"] for row in data(server)["endpoints"]] == [0, None]


@pytest.mark.parametrize("junk", [None, "text", 7, b"bytes", [1], {"a", "b"}, {"state": {"x": b""}, "placement": [3]}])
def test_an_item_of_any_shape_is_listed_and_opens(account, server, junk):
    account.put({"endpoint_name": "odd", "spec": junk, "status": junk, "region_status": {US: junk}}, listed("well"))
    assert [row["state"] for row in data(server)["endpoints"]] == ["PENDING", "HEALTHY"]
    assert data(server, "odd")["endpoint"]["regions"][0]["state"] is None


def test_without_the_state_table_an_endpoint_still_has_its_status(account):
    account.put(listed("llm"))
    account.dynamodb.delete_table(TableName=STATE)
    with serving(Client(table=ENDPOINTS)) as server:
        shown = data(server, "llm")
    assert (shown["endpoint"]["state"], shown["inspection"]) == ("HEALTHY", None)
    assert "ResourceNotFoundException" in shown["uninspected"]


def test_a_port_in_use_is_explained(server):
    result = CliRunner().invoke(cli, ["dashboard", "--no-browser", "--port", str(server.server_address[1])])
    assert (result.exit_code, "choose another --port" in result.output) == (1, True)


def test_help_imports_neither_the_server_nor_the_sdk():
    script = "import sys, inferfleet_cli.main; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "inferfleet_cli.dashboard" in modules
    assert not modules & {"http.server", "webbrowser", "botocore", "pydantic"}
