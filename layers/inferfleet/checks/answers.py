"""What a model said, read from either of OpenAI's two shapes."""

import math
from typing import NamedTuple

from inferfleet.checks.plan import Json
from inferfleet.checks.server import CHAT, COMPLETIONS, Server

TOP = 5


class Answer(NamedTuple):
    text: str
    thought: str
    """What a reasoning model said before its answer."""
    finish_reason: str | None
    calls: list[Json]
    tokens: list[str]
    likeliest: list[dict[str, float]]
    """For each of `tokens`, the probabilities of those that were likeliest in its place."""

    @property
    def said(self) -> str:
        return self.thought + self.text


def read(events: list[Json]) -> Answer:
    text, thought, finish_reason, calls, tokens, logprobs = "", "", None, [], [], []
    for choice in (event["choices"][0] for event in events if event["choices"]):
        message, scored = choice.get("message") or choice.get("delta") or {}, choice.get("logprobs") or {}
        text += choice.get("text") or message.get("content") or ""
        thought += message.get("reasoning") or message.get("reasoning_content") or ""
        calls += [call["function"] for call in message.get("tool_calls") or []]
        finish_reason = choice.get("finish_reason") or finish_reason
        for place in scored.get("content") or []:
            tokens.append(place["token"])
            logprobs.append({one["token"]: one["logprob"] for one in reversed(place["top_logprobs"])})
        tokens += scored.get("tokens") or []
        logprobs += scored.get("top_logprobs") or []
    likeliest = [{token: _probability(value) for token, value in place.items()} for place in logprobs]
    return Answer(text, thought, finish_reason, calls, tokens, likeliest)


def _probability(logprob: float | None) -> float:
    return math.exp(min(logprob, 0)) if logprob is not None and math.isfinite(logprob) else 0.0


def generate(server: Server, path: str, prompt: str, most: int, *, scored: bool = False, **options: object) -> Answer:
    if path == CHAT:
        body: Json = {"messages": [{"role": "user", "content": prompt}]}
        body |= {"logprobs": True, "top_logprobs": TOP} if scored else {}
    else:
        assert path == COMPLETIONS
        body = {"prompt": prompt} | ({"logprobs": TOP} if scored else {})
    return read(server.ask(path, body | {"max_tokens": most, "temperature": 0} | options))
