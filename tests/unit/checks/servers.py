"""Model servers on loopback that behave as a test says, and the checks' program run against them."""

import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from inferfleet.checks.judge import judge
from inferfleet.checks.plan import Arm, Plan
from inferfleet.model.api.checks import BuiltinChecks, Check
from inferfleet_sandbox.standins import language


@dataclass
class Model:
    says: object = None
    """A function from the prompt to the answer's tokens. By default it stays on the subject."""
    drift: float = 0
    garbage: bool = False
    routes: tuple = ("/v1/chat/completions", "/v1/completions")
    names: tuple = ("llm",)
    stops: bool = True
    logprobs: bool = True
    breaks_streams: bool = False
    key: str | None = None
    fails_every: int = 0
    status: int = 500
    pages: dict = field(default_factory=dict)
    """By path, the status and text of any other answer."""
    asked: list = field(default_factory=list)

    def answer(self, method, path, headers, body):
        self.asked.append((method, path, headers, body))
        if self.key and headers.get("authorization") != f"Bearer {self.key}":
            return 401, f"{headers.get('authorization')} is wrong"
        if path in self.pages:
            return self.pages[path]
        if path == "/v1/models" and self.routes:
            return 200, json.dumps({"data": [{"id": name, "max_model_len": 1024} for name in self.names]})
        if path not in self.routes or (body := json.loads(body)).get("model", self.names[0]) not in self.names:
            return 404, "{}"
        if self.fails_every and len(self.asked) % self.fails_every == 0:
            return self.status, "{}"
        if "input" in body:
            vectors = [language.embedding(text, self.drift, garbage=self.garbage) for text in body["input"]]
            return 200, json.dumps({"data": [{"embedding": vector} for vector in vectors]})
        return (400, "{}") if {"tools", "response_format"} & body.keys() else (200, self._generate(body))

    def _generate(self, body):
        prompt, most = body["messages"][0]["content"] if "messages" in body else body["prompt"], body["max_tokens"]
        tokens = self.says(prompt)[:most] if self.says else language.tokens(prompt, min(most, 20), garbage=self.garbage)
        choice = {"text": "".join(tokens), "finish_reason": "stop" if self.stops else "length"}
        if body.get("logprobs") and self.logprobs:
            tops = [language.logprobs(token, 5, self.drift) for token in tokens]
            choice["logprobs"] = {"tokens": tokens, "top_logprobs": tops}
        if not body.get("stream"):
            return json.dumps({"choices": [choice]})
        event = {"error": {"message": "queue is full"}} if self.breaks_streams else {"choices": [choice]}
        return f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"


@contextmanager
def serving(model, address):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, text = model.answer(self.command, self.path, self.headers, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@contextmanager
def arm(*models):
    """As pods do, the servers share a port and differ in address."""
    with ExitStack() as running:
        hosts, port = [f"127.0.0.{number}" for number, _ in zip(count(1), models)], 0
        for host, model in zip(hosts, models, strict=True):
            port = running.enter_context(serving(model, (host, port)))
        yield Arm(hosts, port, ["TEST_KEY"], True, ["org/weights"])


def plan(candidate, stable=None, *, same_weights=True, every_pod=False, own=(), **builtin):
    settings = BuiltinChecks.model_validate(builtin).model_dump(exclude={"api_key"})
    requests = [Check.model_validate({"name": "mine"} | one).model_dump(mode="json") for one in own]
    return Plan(candidate, stable, every_pod, same_weights, requests=requests, **settings)


def verdict(candidate, stable=None, **options):
    with ExitStack() as running:
        arms = [running.enter_context(arm(model)) for model in (candidate, stable) if model]
        return judge(plan(*arms, **options))[0]
