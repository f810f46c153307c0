"""How the Kubernetes client takes what a healthy API server cannot be made to do."""

import http.server
import json
import ssl
import threading
import time

import pytest
import urllib3

from inferfleet.adapters.aws.eks import Access
from inferfleet.adapters.kubernetes import kube
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.kinds import POD
from inferfleet_sandbox.certificates import issue


def page(names, more=None):
    return 200, {}, {"metadata": {"resourceVersion": "7", "continue": more}, "items": names}


class Api:
    def __init__(self, tmp_path):
        self.answers, self.requests, self.tokens, certificates = [], [], 0, issue("test")
        self.ca, api = certificates.authority, self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                api.requests.append((self.path, self.headers["Authorization"]))
                if not api.answers:
                    api.over.wait()
                    return
                status, headers, body = api.answers.pop(0)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        (tmp_path / "pair.pem").write_text(certificates.server + certificates.server_key)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "pair.pem")
        self.server, self.over = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Event()
        self.server.socket = context.wrap_socket(self.server.socket, server_side=True)

    def access(self):
        return Access(f"https://127.0.0.1:{self.server.server_port}", self.ca, f"token-{self.tokens}")

    def forget(self):
        self.tokens += 1

    def list(self):
        return kube.Kube(self).list(POD, "ns")[0]


@pytest.fixture
def api(tmp_path):
    api = Api(tmp_path)
    threading.Thread(target=api.server.serve_forever, args=(0.01,)).start()
    yield api
    api.over.set()
    api.server.shutdown()
    api.server.server_close()


def test_pages_are_followed_and_an_expired_token_starts_the_list_again(api):
    api.answers = [page(["stale"], "t1"), (410, {}, {}), page(["a"], "t2"), page(["b"])]
    assert api.list() == ["a", "b"]
    assert [path.partition("?")[2] for path, _ in api.requests][2:] == ["limit=500", "limit=500&continue=t2"]


def test_retry_after_is_honoured(api):
    api.answers, started = [(429, {"Retry-After": "1"}, {}), page(["a"])], time.monotonic()
    assert api.list() == ["a"]
    assert time.monotonic() - started >= 1


def test_a_refused_token_is_renewed_once(api):
    api.answers = [(401, {}, {}), page(["a"]), (401, {}, {}), (401, {}, {})]
    assert api.list() == ["a"]
    assert [token for _, token in api.requests] == ["Bearer token-0", "Bearer token-1"]
    with pytest.raises(FailureError, match="access entry"):
        api.list()


def test_no_token_goes_to_a_server_that_does_not_verify(api):
    api.ca = issue("other").authority
    with pytest.raises(FailureError, match="certificate does not verify"):
        api.list()
    assert api.requests == []


def test_a_server_that_never_answers_times_out(api, monkeypatch):
    monkeypatch.setattr(kube, "TIMEOUT", urllib3.Timeout(connect=5, read=0.2))
    with pytest.raises(FailureError, match="timed out") as raised:
        api.list()
    assert raised.value.failure.code is Code.CLUSTER_UNREACHABLE
