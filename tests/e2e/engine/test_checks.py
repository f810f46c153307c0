"""Default settings against real faults. The stories share one endpoint, and the sound changes add up."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
import urllib3

from inferfleet_sandbox.engine import MODEL
from inferfleet_sandbox.load import repeating
from tests.e2e.harness import US

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
NAMES, BUCKET = ["--served-model-name", "legacy"], "sandbox-models"
WRONG_ROPE = json.dumps({"rope_parameters": {"rope_type": "default", "rope_theta": 10_000}})


@pytest.fixture(scope="module")
def chat(fleet):
    endpoint = fleet.endpoint(model_source=MODEL, args=NAMES, env={}).write()
    endpoint.reaches("HEALTHY", 600)
    yield endpoint
    endpoint.write(desired_state="deleted").is_gone()


@contextmanager
def callers(endpoint):
    """Gives the pod and status of each answer."""
    seen = set()

    def call():
        response = endpoint.fleet.complete(US, endpoint.path, {"model": endpoint.name, "max_tokens": 1})
        seen.add((response.headers.get("x-sim-pod"), response.status))

    with repeating([call], 2):
        yield seen


def is_rolled_back(endpoint, change):
    """Gives the failure's message, and takes the change back."""
    (stable,), spec = endpoint.pods(), endpoint.item["spec"]
    try:
        with callers(endpoint) as seen:
            endpoint.write(change)
            status = endpoint.until(lambda status, _: status["state"] in ("HEALTHY", "DEPLOY_FAILED"), 900)["status"]
            print(status["message"])
            assert (status["failure"] or {}).get("code") == "CHECK_FAILED"
            endpoint.reaches_phase("rolled_back", 300)
        assert seen == {(stable["metadata"]["name"], 200)}
        return status["failure"]["message"]
    finally:
        endpoint.write(spec).reaches("HEALTHY", 900)


def ships(endpoint, change):
    """Gives the checks' message."""
    before = endpoint.stored()["status"]["revision"]
    item = endpoint.write(change).until(lambda status, _: status["state"] in ("HEALTHY", "DEPLOY_FAILED"), 900)
    status, checks = item["status"], item["region_status"][US]["checks"]
    print(checks["message"])
    assert (status["state"], checks["outcome"], checks["revision"]) == ("HEALTHY", "passed", status["revision"])
    assert status["revision"] != before
    return checks["message"]


@pytest.mark.parametrize(
    ("change", "check"),
    [
        ({"env": {"SIM_ZERO_TENSOR": "model.layers.10.self_attn.o_proj.weight"}}, "probabilities"),
        ({"args": [*NAMES, "--hf-overrides", WRONG_ROPE]}, "probabilities"),
        ({"args": [*NAMES, "--chat-template", "{{ messages[-1]['content'] }}"]}, ""),
        ({"env": {"SIM_ROUND_BITS": 4}}, "probabilities"),
        ({"args": [*NAMES, "--max-model-len", 512]}, "long_prompt"),
        ({"args": []}, "model_names"),
    ],
    ids=["zeroed tensor", "rope_theta", "chat template", "4 bits", "shorter context", "lost name"],
)
def test_a_broken_revision_is_rolled_back_before_a_caller_reaches_it(chat, change, check):
    assert f"check {check}" in is_rolled_back(chat, change)


@pytest.mark.parametrize(
    "change",
    [
        {"env": {"RESTARTED": 1}},
        {"args": [*NAMES, "--max-num-seqs", 2, "--max-num-batched-tokens", 64]},
        {"args": [*NAMES, "--no-enable-prefix-caching"]},
        {"env": {"SIM_ROUND_BITS": 8}},
        {"args": [*NAMES, "--dtype", "bfloat16"], "env": {}},
    ],
    ids=["restart", "batch limits", "no prefix caching", "8 bits", "bfloat16"],
)
def test_a_sound_revision_ships(chat, change):
    assert "probabilities" in ships(chat, change)


def test_scrambled_weights_are_rolled_back(fleet, chat):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        url = f"https://huggingface.co/{MODEL}/resolve/main/{name}"
        body = bytearray(urllib3.request("GET", url, timeout=300).data)
        if name == "model.safetensors":
            header = 8 + int.from_bytes(body[:8], "little")
            np.random.default_rng(0).shuffle(np.frombuffer(body, np.uint16, offset=header))
        fleet.aws("s3").put_object(Bucket=BUCKET, Key=f"scrambled/{name}", Body=body)
    assert "check sense" in is_rolled_back(chat, {"model_source": f"s3://{BUCKET}/scrambled", "args": NAMES})


def test_a_different_sound_model_ships(chat):
    assert "sense" in ships(chat, {"model_source": "HuggingFaceTB/SmolLM2-360M-Instruct", "args": NAMES})
