"""What inferfleet relies on in vLLM. The stand-in and the real server both have to pass, given an `engine` fixture."""

import json
import math

import pytest
import urllib3

from inferfleet.decide.cluster.analysis.counters import counters_in
from inferfleet_sandbox.remote import until
from tests.e2e.harness import US

KEY = "the-engines-own-key"
SPEC = {"args": ["--served-model-name", "legacy", "--max-model-len", 512], "env": {"VLLM_API_KEY": KEY}}
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = {"messages": [{"role": "user", "content": "Describe the ocean."}], "max_tokens": 3, "temperature": 0}
PROMPT = {"prompt": "The ocean is", "max_tokens": 3, "temperature": 0}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}


def call(engine, path, body=None, key=KEY, **options):
    url = engine.stored()["region_status"][US]["endpoint_url"] + path
    headers = {"Authorization": f"Bearer {key}"}
    return urllib3.request("GET" if body is None else "POST", url, json=body, headers=headers, timeout=60, **options)


def counters(engine):
    return counters_in(call(engine, "/metrics").data.decode(), "vllm")


class Contract:
    def test_it_lists_its_names_and_context_and_answers_to_each(self, engine):
        listed = call(engine, "/v1/models").json()["data"]
        assert [(one["id"], one["max_model_len"]) for one in listed] == [("legacy", 512), (engine.name, 512)]
        for name in ("legacy", engine.name):
            assert call(engine, CHAT, HELLO | {"model": name}).json()["model"] == "legacy"

    def test_only_the_api_wants_the_key(self, engine):
        paths = ("/v1/models", "/health", "/metrics")
        assert [call(engine, path, key="wrong").status for path in paths] == [401, 200, 200]

    @pytest.mark.parametrize(
        ("path", "body", "status"),
        [
            (CHAT, HELLO | {"model": "unknown"}, 404),
            (CHAT, {}, 400),
            (COMPLETIONS, {"prompt": "word " * 600, "max_tokens": 1}, 400),
            (CHAT, HELLO | {"tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "auto"}, 400),
        ],
        ids=["unknown model", "no messages", "past the context", "tools without a parser"],
    )
    def test_a_refusal_has_openais_shape_and_counts_as_one(self, engine, path, body, status):
        before, response = counters(engine), call(engine, path, body)
        assert (response.status, response.json()["error"]["code"]) == (status, status)
        after = until(lambda: (found := counters(engine)).refused > before.refused and found)
        assert (after.refused - before.refused, after.succeeded, after.failed) == (1, before.succeeded, before.failed)

    def test_a_route_that_takes_posts_says_so(self, engine):
        assert (call(engine, CHAT).status, call(engine, "/v1/nothing").status) == (405, 404)

    def test_a_chat_gives_the_same_probabilities_each_time(self, engine):
        first, second = (call(engine, CHAT, HELLO | {"logprobs": True, "top_logprobs": 5}).json() for _ in range(2))
        (choice,), (again,) = first["choices"], second["choices"]
        assert (choice["finish_reason"], first["usage"]["completion_tokens"]) == ("length", 3)
        assert "".join(place["token"] for place in choice["logprobs"]["content"]) == choice["message"]["content"]
        for place, same in zip(choice["logprobs"]["content"], again["logprobs"]["content"], strict=True):
            assert (len(place["top_logprobs"]), place["top_logprobs"][0]["token"]) == (5, place["token"])
            assert sum(math.exp(one["logprob"]) for one in place["top_logprobs"]) <= 1.001
            assert place["logprob"] == pytest.approx(same["logprob"], abs=0.01)

    def test_a_completion_gives_probabilities_in_the_older_shape(self, engine):
        (choice,) = call(engine, COMPLETIONS, PROMPT | {"logprobs": 5}).json()["choices"]
        scored = choice["logprobs"]
        assert ("".join(scored["tokens"]), list(map(len, scored["top_logprobs"]))) == (choice["text"], [5] * 3)

    def test_a_stream_says_what_the_whole_answer_says_and_is_timed_by_token(self, engine):
        whole, before = call(engine, CHAT, HELLO).json()["choices"][0], counters(engine)
        response = call(engine, CHAT, HELLO | {"stream": True, "stream_options": {"include_usage": True}})
        *events, usage, done = (line[6:] for line in response.data.decode().splitlines() if line)
        choices = [json.loads(event)["choices"][0] for event in events]
        assert response.headers["Content-Type"].startswith("text/event-stream")
        assert "".join(choice["delta"]["content"] for choice in choices) == whole["message"]["content"]
        assert (choices[-1]["finish_reason"], json.loads(usage)["choices"], done) == ("length", [], "[DONE]")
        after = until(lambda: (found := counters(engine)).succeeded > before.succeeded and found)
        assert (after.per_token.requests - before.per_token.requests, after.unfinished) == (2, before.unfinished)

    def test_a_stream_that_is_abandoned_counts_as_unfinished(self, engine):
        before = counters(engine)
        url = engine.stored()["region_status"][US]["endpoint_url"] + COMPLETIONS
        body = PROMPT | {"stream": True, "max_tokens": 400, "ignore_eos": True}
        headers = {"Authorization": f"Bearer {KEY}", "x-sim-token-ms": "100"}
        stream = urllib3.request("POST", url, json=body, headers=headers, preload_content=False, timeout=60)
        stream.read1()
        stream.close()
        after = until(lambda: (found := counters(engine)).unfinished > before.unfinished and found)
        assert (after.unfinished - before.unfinished, after.succeeded) == (1, before.succeeded)

    def test_a_schema_shapes_the_answer(self, engine):
        shape = {
            "type": "json_schema",
            "json_schema": {"name": "city", "schema": CITY | {"additionalProperties": False}},
        }
        (choice,) = call(engine, CHAT, HELLO | {"max_tokens": 48, "response_format": shape}).json()["choices"]
        assert json.loads(choice["message"]["content"]) == {"city": "Paris"}
