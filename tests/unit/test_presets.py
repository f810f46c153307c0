"""Where engines and their releases differ in what they have to be told."""

import json
import subprocess
import sys

import pytest

from inferfleet.decide.render.pod import render, revision_of
from inferfleet.model.api.spec import Spec
from inferfleet.model.state.pins import PinRequest
from tests.unit.checks.servers import Model, serving
from tests.unit.installation import US, settings

VLLM, NEWER_VLLM, SGLANG = "vllm/vllm-openai:v0.26.0", "vllm/vllm-openai:v0.36.0", "lmsysorg/sglang:v0.5.19"
NEURON, RAY = "public.ecr.aws/neuron/pytorch-inference-vllm-neuronx:0.9", "rayproject/ray-llm:2.50.0"
TGI = "ghcr.io/huggingface/text-generation-inference"


def revision(image, **spec):
    return revision_of("llm", "gco-inference", Spec.model_validate({"image": image, **spec}))


def server(one, installed=None):
    return render("llm", one, installed or settings(), US).template["spec"]["containers"][0]


def line(image, **spec):
    container = server(revision(image, **spec))
    return " ".join(container.get("command", []) + container.get("args", [])) + "$"


@pytest.mark.parametrize(
    ("image", "spec", "words"),
    [
        (VLLM, {"model_path": "llama"}, "--served-model-name llm /models/llama$"),
        (VLLM, {"model_source": "org/m", "model_name": "support"}, "--served-model-name support org/m$"),
        (VLLM, {"args": ["--served-model-name", "a", "b", "--seed", 1]}, "--served-model-name a b llm --seed 1"),
        (VLLM, {"args": ["--served_model_name=a"]}, "--served_model_name a llm "),
        (SGLANG, {"model_source": "s3://bucket/m"}, "--served-model-name llm$"),
        (NEWER_VLLM, {"model_source": "org/m"}, "org/m --port 8000"),
        (NEWER_VLLM, {"max_ongoing_requests": 8, "max_queued_requests": 3}, "--max-num-queued-reqs 11"),
        (VLLM, {"model_source": "org/m", "args": ["vllm", "serve"]}, "vllm serve org/m --port"),
        (
            NEURON,
            {"model_source": "org/m", "accelerator": "neuron"},
            "vllm serve org/m --port 8000 --tensor-parallel-size 2",
        ),
        (VLLM, {"gpu_count": 8, "gang": {"size": 2}, "args": ["-tp", 4]}, "--pipeline-parallel-size 4"),
        (f"{TGI}:3.3.6", {"model_source": "org/m"}, "--graceful-termination-timeout 120"),
    ],
)
def test_the_command_line_suits_the_engine(image, spec, words):
    assert words in line(image, **spec)


def test_a_model_that_is_given_by_position_is_not_given_again_by_flag():
    assert "--model " not in line(NEWER_VLLM, model_source="org/m")


def test_naming_the_model_as_it_is_named_already_makes_no_revision():
    assert revision(VLLM, model_name="llm").id == revision(VLLM).id != revision(VLLM, model_name="other").id


@pytest.mark.parametrize(("states", "ready"), [([], False), (["RUNNING", "DEPLOYING"], False), (["RUNNING"], True)])
def test_a_ray_pod_is_ready_only_once_its_applications_run(states, ready, tmp_path):
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray" / "auth_token").write_text("the-token\n")
    container = server(revision(RAY))
    _, *script, _ = container["readinessProbe"]["exec"]["command"]
    page = json.dumps({"applications": {str(index): {"status": state} for index, state in enumerate(states)}})
    with serving(Model(key="the-token", pages={"/api/serve/applications/": (200, page)}), ("127.0.0.1", 0)) as port:
        assert (
            subprocess.run([sys.executable, *script, str(port)], env={"HOME": str(tmp_path)}).returncode == 0
        ) == ready
    assert container["startupProbe"]["exec"] == container["readinessProbe"]["exec"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/-/healthz"


@pytest.mark.parametrize(
    ("claim", "own", "asked"), [(None, {}, "103424Mi"), (None, {"ephemeral-storage": "1Gi"}, "1Gi"), ("m", {}, None)]
)
def test_weights_on_a_nodes_disk_request_it(claim, own, asked):
    installed = settings()
    installed = installed.model_copy(
        update={"clusters": {US: installed.clusters[US].model_copy(update={"model_claim": claim})}}
    )
    one = revision(VLLM, model_source="org/m", resources={"requests": own})
    one = one.but(weights="a" * 64, weights_bytes=100 << 30, pin=PinRequest(source="org/m", files=[], refresh=None))
    assert server(one, installed)["resources"]["requests"].get("ephemeral-storage") == asked
