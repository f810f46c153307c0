import http.server
import subprocess
import sys
import threading

import pytest

from inferfleet.decide.render.pod import render, revision_of
from inferfleet.model.api.spec import Spec
from tests.unit.installation import AP, EU, US, settings

SETTINGS = settings()
VLLM, SGLANG = "vllm/vllm-openai:v0.26.0", "lmsysorg/sglang:v0.5.19"
TRITON, TGI = "nvcr.io/nvidia/tritonserver:25.01-vllm-python-py3", "ghcr.io/huggingface/text-generation-inference:3"
TEI = "ghcr.io/huggingface/text-embeddings-inference:1.8"


def pod(image=VLLM, region=US, **spec):
    revision = revision_of("llm", "gco-inference", Spec.model_validate({"image": image, **spec}))
    return render("llm", revision, SETTINGS, region).template["spec"]


def server(image=VLLM, **spec):
    return pod(image, **spec)["containers"][0]


@pytest.mark.parametrize(
    ("image", "spec", "line", "port", "health"),
    [
        (
            VLLM,
            {"model_source": "org/m@v2", "gpu_count": 4},
            "--model org/m --revision v2 --port 8000 --tensor-parallel-size 4 --shutdown-timeout 120 "
            "--served-model-name llm org/m",
            8000,
            "/health",
        ),
        (
            VLLM,
            {"model_source": "org/m", "gpu_count": 4, "args": ["other/m", "--tensor_parallel_size=2", "--port", 9000]},
            "other/m --tensor_parallel_size=2 --port 9000 --shutdown-timeout 120 --served-model-name llm other/m",
            9000,
            "/health",
        ),
        (
            VLLM,
            {"gpu_count": 4, "args": ["-pp", 2], "port": 81},
            "-pp 2 --port 81 --shutdown-timeout 120 --served-model-name llm",
            81,
            "/health",
        ),
        (VLLM, {"command": ["sh", "-c"], "args": ["serve"], "model_source": "org/m"}, "sh -c serve", 8000, "/health"),
        (
            SGLANG,
            {"model_path": "llama", "gpu_count": 2},
            "python3 -m sglang.launch_server --model-path /models/llama --host 0.0.0.0 --enable-metrics --port 30000 "
            "--tp-size 2 --served-model-name llm",
            30000,
            "/health",
        ),
        (
            SGLANG,
            {"args": ["sglang", "serve", "--host", "::"], "port": 8000},
            "sglang serve --host :: --enable-metrics --port 8000 --served-model-name llm",
            8000,
            "/health",
        ),
        (SGLANG, {"args": ["bash", "-c", "run sglang"]}, "bash -c run sglang", 30000, "/health"),
        (
            TRITON,
            {"model_source": "s3://bucket/repo", "health_check_path": "/health"},
            "tritonserver --model-repository s3://bucket/repo --http-port 8000 --exit-timeout-secs 120",
            8000,
            "/v2/health/ready",
        ),
        (TGI, {"model_source": "org/m", "gpu_count": 2}, "--model-id org/m --port 80 --num-shard 2", 80, "/health"),
        (TEI, {"model_source": "org/m"}, "--model-id org/m --port 80", 80, "/health"),
        ("example.com/app:1", {"health_check_path": "/ping", "port": 5000}, "", 5000, "/ping"),
    ],
)
def test_each_engine_gets_its_command_line_and_probes(image, spec, line, port, health):
    container = server(image, **spec)
    assert " ".join(container.get("command", []) + container.get("args", [])) == line
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert (container[probe]["httpGet"], container[probe]["timeoutSeconds"]) == ({"path": health, "port": port}, 5)


def test_an_engine_without_flags_gets_its_port_and_model_in_the_environment():
    env = server("example.com/app:1", port=5000, model_source="org/m", env={"A": "$(Z)", "Z": 1})["env"]
    assert [(one["name"], one["value"]) for one in env] == [
        ("INFERFLEET_MODEL", "org/m"),
        ("INFERFLEET_MODEL_NAME", "llm"),
        ("PORT", "5000"),
        ("Z", "1"),
        ("A", "$(Z)"),
    ]


def test_a_pod_has_time_to_load_and_to_drain():
    spec = pod()
    probe, wait = (
        spec["containers"][0]["startupProbe"],
        spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"],
    )
    assert probe["periodSeconds"] * probe["failureThreshold"] == 1800
    assert spec["terminationGracePeriodSeconds"] > wait + 120 > 120
    assert (spec["enableServiceLinks"], spec["volumes"][0]) == (
        False,
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    )
    assert spec["topologySpreadConstraints"][0]["topologyKey"] == "topology.kubernetes.io/zone"


@pytest.mark.parametrize("image", ["vllm/vllm-openai:v0.17.1", "vllm/vllm-openai:latest", "example.com/my-vllm:v2.0.0"])
def test_a_vllm_that_may_not_know_the_drain_flag_is_held_until_it_is_idle(image):
    running = [0, 1]

    class Metrics(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'vllm:num_requests_running{model_name="a b"} %d.0\nother 5\n' % running.pop())

    with http.server.HTTPServer(("127.0.0.1", 0), Metrics) as engine:
        threading.Thread(target=engine.serve_forever, args=(0.01,)).start()
        container = server(image, port=engine.server_port)
        _, flag, script, _, *arguments = container["lifecycle"]["preStop"]["exec"]["command"]
        done = subprocess.run([sys.executable, flag, script, "0", *arguments], timeout=30)
        engine.shutdown()
    assert (done.returncode, running) == (0, [])
    assert "--shutdown-timeout" not in container["args"]


def test_a_pod_with_no_gpu_asks_for_nothing_of_one():
    spec = pod(gpu_count=0)
    assert not {"nodeSelector", "tolerations", "affinity"} & spec.keys()
    assert "gpu" not in str(spec["containers"][0]["resources"])


@pytest.mark.parametrize(("accelerator", "device"), [("nvidia", "nvidia.com/gpu"), ("neuron", "aws.amazon.com/neuron")])
def test_accelerators_are_requested_and_tolerated(accelerator, device):
    spec = pod(accelerator=accelerator, gpu_count=2, resources={"limits": {"memory": "1Gi"}})
    assert spec["containers"][0]["resources"] == {
        "requests": {"cpu": "1", device: "2"},
        "limits": {"memory": "1Gi", device: "2"},
    }
    assert spec["tolerations"] == [{"key": device, "operator": "Exists", "effect": "NoSchedule"}]


def test_instance_labels_are_translated_for_each_cluster():
    selector = pod(region=EU, node_selector={"eks.amazonaws.com/instance-family": "g6"}, capacity_type="spot")[
        "nodeSelector"
    ]
    assert (selector["karpenter.k8s.aws/instance-family"], selector["karpenter.sh/capacity-type"]) == ("g6", "spot")
    assert not any(label.startswith("eks.") for label in selector)


@pytest.mark.parametrize(
    ("region", "label", "old"),
    [
        (US, "eks.amazonaws.com/instance-gpu-name", {"k80", "m60", "v100", "t4"}),
        (EU, "karpenter.k8s.aws/instance-family", {"p2", "g3", "g3s", "p3", "p3dn", "g4dn", "g5g"}),
        (AP, "node.kubernetes.io/instance-type", {"g4dn.metal", "p3dn.24xlarge"}),
    ],
)
def test_sglang_is_kept_off_old_gpus(region, label, old):
    required = pod(SGLANG, region)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    (term,) = required["nodeSelectorTerms"]
    assert old <= {
        v
        for one in term["matchExpressions"]
        if (one["key"], one["operator"]) == (label, "NotIn")
        for v in one["values"]
    }


def test_a_patch_merges_by_name_and_null_removes():
    patch = {"name": "server", "livenessProbe": None, "env": [{"name": "B", "value": "2"}]}
    container = server(env={"A": 1, "B": 1}, pod_patch={"spec": {"containers": [patch]}})
    assert container["env"][:2] == [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    assert "livenessProbe" not in container


@pytest.mark.parametrize(
    ("image", "leader", "worker"),
    [
        (
            VLLM,
            "--tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2 "
            "--node-rank $(LWS_WORKER_INDEX) --master-addr",
            {"--headless"},
        ),
        (SGLANG, "--tp-size 16 --nnodes 2 --node-rank $(LWS_WORKER_INDEX) --dist-init-addr", set()),
    ],
)
def test_a_gang_is_wired_to_its_leader(image, leader, worker):
    spec = Spec.model_validate({"image": image, "gpu_count": 8, "gang": {"size": 2}})
    rendering = render("llm", revision_of("llm", "ns", spec), SETTINGS, US)
    first, other = (template["spec"]["containers"][0] for template in (rendering.template, rendering.gang.worker))
    assert f"{leader} $(LWS_LEADER_ADDRESS)" in " ".join(first["args"])
    assert set(other["args"]) - set(first["args"]) == worker
    assert (rendering.gpus, "readinessProbe" in other) == (16, False)


def test_request_limits_become_the_engines_own_flags():
    assert "--max-num-seqs 8" in " ".join(server(max_ongoing_requests=8)["args"])
    line = " ".join(server(SGLANG, max_ongoing_requests=8, max_queued_requests=3)["args"])
    assert "--max-running-requests 8 --max-queued-requests 3" in line


def test_tuning_a_gangs_probe_gives_its_workers_none():
    patch = {"spec": {"containers": [{"name": "server", "readinessProbe": {"periodSeconds": 5}}]}}
    spec = Spec.model_validate({"image": VLLM, "gang": {"size": 2}, "pod_patch": patch})
    rendering = render("llm", revision_of("llm", "gco-inference", spec), SETTINGS, US)
    assert rendering.template["spec"]["containers"][0]["readinessProbe"]["periodSeconds"] == 5
    assert "readinessProbe" not in rendering.gang.worker["spec"]["containers"][0]


SECRET_REF = {"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
FIELD_REF = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


@pytest.mark.parametrize(
    ("written", "patched", "result"),
    [
        ("text", SECRET_REF, SECRET_REF),
        ({"secret": "s", "key": "k"}, {"value": "text"}, {"value": "text"}),
        ({"secret": "s", "key": "k"}, FIELD_REF, FIELD_REF),
        ({"secret": "s", "key": "old"}, {"valueFrom": {"secretKeyRef": {"key": "k"}}}, SECRET_REF),
        ("text", {"valueFrom": None}, {"value": "text"}),
    ],
)
def test_a_patched_variable_has_only_the_patchs_source(written, patched, result):
    patch = {"spec": {"containers": [{"name": "server", "env": [{"name": "A"} | patched]}]}}
    assert server(env={"A": written}, pod_patch=patch)["env"][0] == {"name": "A"} | result


def test_a_patched_probe_hook_volume_or_mount_has_only_the_patchs_alternative():
    command, claim = {"exec": {"command": ["true"]}}, {"name": "shm", "persistentVolumeClaim": {"claimName": "a"}}
    mount = {"name": "volume-0", "subPathExpr": "$(A)"}
    container = {
        "name": "server",
        "readinessProbe": command,
        "lifecycle": {"preStop": command},
        "volumeMounts": [mount],
    }
    patch = {"spec": {"containers": [container | {"livenessProbe": {"periodSeconds": 1}}], "volumes": [claim]}}
    patched = pod(volumes=[{"claim": "b", "mount_path": "/b", "sub_path": "b"}], pod_patch=patch)
    (container,) = patched["containers"]
    assert container["readinessProbe"] == command | {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 3}
    assert (container["lifecycle"], patched["volumes"][0]) == ({"preStop": command}, claim)
    assert container["volumeMounts"][-1] == mount | {"mountPath": "/b"}
    assert "httpGet" in container["livenessProbe"]
