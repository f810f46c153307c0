"""The OpenAI SDK, through the real router, on two real servers."""

import random

import openai
import pytest

from inferfleet_sandbox.engine import MODEL
from tests.e2e.harness import US, sandbox

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
SPEC = {"args": ["--enable-prompt-tokens-details"], "env": {"VLLM_API_KEY": "the-engines-own-key"}, "replicas": 2}
HELLO = {"messages": [{"role": "user", "content": "Describe the ocean."}], "max_tokens": 4, "temperature": 0}
# On a CPU, vLLM caches only whole blocks of this size.
BLOCK_TOKENS = 128
WORDS = ["river", "stone", "cloud", "paper", "green", "window", "horse", "music", "bread", "winter"]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("routed"), [US], engine="vllm", overrides={"router": True}) as fleet:
        fleet.key = fleet.cli("keys", "create", "tests").stdout.strip()
        endpoint = fleet.endpoint(model_source=MODEL, **SPEC).write(rollout={"builtin_checks": {"skip": "all"}})
        endpoint.reaches("HEALTHY", 600)
        yield endpoint


@pytest.fixture
def sdk(chat):
    return openai.OpenAI(base_url=f"{chat.fleet.gateway_url(US)}/v1", api_key=chat.fleet.key, max_retries=0)


def test_whole_answers_streams_and_refusals(chat, sdk):
    assert [model.id for model in sdk.models.list()] == [chat.name]
    whole = sdk.chat.completions.create(model=chat.name, **HELLO)
    chunks = list(sdk.chat.completions.create(model=chat.name, stream=True, **HELLO))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    *_, last = sdk.chat.completions.create(
        model=chat.name, stream=True, stream_options={"include_usage": True}, **HELLO
    )
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert sdk.responses.create(model=chat.name, input="Hello", max_output_tokens=16).output_text
    with pytest.raises(openai.BadRequestError, match="context"):
        sdk.chat.completions.create(model=chat.name, messages=[{"role": "user", "content": "word " * 2000}])
    for path in ("/metrics", "/sleep", "/reset_prefix_cache", "/v1/load_lora_adapter"):
        with pytest.raises(openai.NotFoundError, match="not open through the router"):
            sdk.post(chat.fleet.gateway_url(US) + chat.path + path, cast_to=object, body={})


def hits(chat, sdk, seed):
    """For each later turn of eight conversations: whether vLLM itself found the turn before in its cache."""
    chance, found, talks = random.Random(seed), [], [([], []) for _ in range(8)]
    for _ in range(3):
        for messages, lengths in chance.sample(talks, len(talks)):
            messages.append({"role": "user", "content": " ".join(chance.choices(WORDS, k=200))})
            answer = sdk.chat.completions.create(model=chat.name, messages=messages, max_tokens=1)
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
            details = answer.usage.prompt_tokens_details
            found += [bool(details) and details.cached_tokens > lengths[-1] - BLOCK_TOKENS] if lengths else []
            lengths.append(answer.usage.prompt_tokens)
    return found


def test_a_conversation_finds_its_cache(chat, sdk):
    ours = hits(chat, sdk, seed=1)
    chat.write({"routing": {"policy": "round_robin"}}).reaches("HEALTHY")
    in_turn = hits(chat, sdk, seed=2)
    print(f"of {len(ours)} later turns, {sum(ours)} hit by predicted wait, and {sum(in_turn)} by round robin")
    assert (all(ours), all(in_turn)) == (True, False)
