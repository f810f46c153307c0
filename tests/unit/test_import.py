import copy
import json
import re
from pathlib import Path

import boto3
import moto
import pytest
import yaml
from click.testing import CliRunner

from inferfleet.adapters.store.items import typed
from inferfleet.client import InferfleetError
from inferfleet.client.importing import import_documents
from inferfleet.decide.render.admission import check
from inferfleet.decide.render.pod import render, revision_of
from inferfleet_cli.main import cli
from tests.unit.installation import AP, US, item, settings

EXAMPLE = Path(__file__).parents[2] / "examples/import/deployment.yaml"
DEPLOYMENT, SERVICE, AUTOSCALER = yaml.safe_load_all(EXAMPLE.read_bytes())
VLLM = "vllm/vllm-openai:v0.26.0"


def deployment(server, **pod):
    containers = [*pod.pop("beside", []), {"name": "model", "image": "example.com/model:1"} | server]
    template = {"metadata": {"labels": {"app": "chat"}}, "spec": {"containers": containers, **pod}}
    return {"kind": "Deployment", "metadata": {"name": "chat"}, "spec": {"template": template}}


def imported(*documents):
    (endpoint,) = import_documents(copy.deepcopy(documents), regions=[AP]).endpoints
    return endpoint


def run(*arguments, stdin=None):
    return CliRunner().invoke(cli, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def pod_of(written):
    parsed, problems = check(written, settings())
    assert problems == []
    return render("chat", revision_of("chat", parsed.namespace, parsed.spec), settings(), AP).template["spec"]


def mounted(pod, container):
    """What a container sees at each path, whatever the volumes are called."""
    sources = {volume["name"]: {k: v for k, v in volume.items() if k != "name"} for volume in pod.get("volumes", [])}
    return {m["mountPath"]: m | {"name": sources[m["name"]]} for m in container.get("volumeMounts", [])}


def has(whole, part):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(has(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list) and all(isinstance(one, dict) for one in part):
        return all(any(has(candidate, one) for candidate in whole or []) for one in part)
    return whole == part


GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
PODS = {
    "bare": deployment({}),
    "command": deployment({"image": VLLM, "command": ["sh", "-c"], "args": ["vllm serve m --port 9000"], **GPU}),
    "probes": deployment(
        {
            "ports": [{"containerPort": 9000}, {"containerPort": 9001, "name": "grpc"}],
            "startupProbe": {"exec": {"command": ["true"]}, "failureThreshold": 90, "periodSeconds": 7},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 9000}, "periodSeconds": 3},
            "livenessProbe": {"tcpSocket": {"port": 9001}, "initialDelaySeconds": 60},
            "lifecycle": {"preStop": {"httpGet": {"path": "/drain", "port": 9000}}},
        }
    ),
    "variables": deployment(
        {
            "env": [
                {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
                {"name": "PORT", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "port"}}},
                {"name": "ADDRESS", "value": "$(IP):80"},
                {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k", "optional": True}}},
                {"name": "EMPTY", "value": ""},
            ],
            "envFrom": [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "s"}}],
            "resources": {"limits": {"memory": "1e9", "aws.amazon.com/neuron": "2"}},
        }
    ),
    "volumes": deployment(
        {
            "volumeMounts": [
                {"name": "data", "mountPath": "/a", "subPath": "a"},
                {"name": "data", "mountPath": "/b", "subPath": "b", "readOnly": True},
                {"name": "volume-0", "mountPath": "/c", "subPath": "c"},
                {"name": "volume-0", "mountPath": "/d", "subPath": "d"},
                {"name": "shm", "mountPath": "/scratch"},
                {"name": "shm", "mountPath": "/tmp"},
            ]
        },
        initContainers=[{"name": "fetch", "image": "fetch:1", "volumeMounts": [{"name": "data", "mountPath": "/to"}]}],
        volumes=[
            {"name": "data", "persistentVolumeClaim": {"claimName": "models"}},
            {"name": "volume-0", "configMap": {"name": "c", "defaultMode": 0o755}},
            {"name": "shm", "emptyDir": {}},
        ],
    ),
    "sidecar first": deployment(
        GPU | {"securityContext": {"runAsUser": 1000}, "workingDir": "/srv", "imagePullPolicy": "Always"},
        beside=[{"name": "proxy", "image": "envoy:1", "ports": [{"containerPort": 9901}]}],
        serviceAccountName="model-reader",
        priorityClassName="serving",
        nodeSelector={"pool": "gpu"},
        imagePullSecrets=[{"name": "registry"}],
        tolerations=[{"key": "team", "operator": "Equal", "value": "a", "effect": "NoExecute", "tolerationSeconds": 5}],
        affinity={"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}},
    ),
}


@pytest.mark.parametrize("name", PODS)
def test_the_item_renders_all_that_the_pod_had(name):
    original = PODS[name]["spec"]["template"]["spec"]
    printed = run("import", "-f", "-", "--regions", AP, stdin=json.dumps(PODS[name]))
    assert (printed.exit_code, "not carried over" in printed.stderr) == (0, False), printed.stderr
    (written,) = json.loads(run("validate", "-o", "json", "-f", "-", stdin=printed.stdout).stdout)
    pod = pod_of(written)
    for kind in ("containers", "initContainers"):
        ours = {one["name"]: one for one in pod.get(kind, [])}
        for theirs in original.get(kind, []):
            own = ours["server" if theirs["name"] == "model" else theirs["name"]]
            assert has(own, {key: value for key, value in theirs.items() if key not in ("name", "volumeMounts")})
            assert mounted(pod, own) | mounted(original, theirs) == mounted(pod, own)
            assert all(("value" in one) != ("valueFrom" in one) for one in own.get("env", []))
            handlers = [own.get(f"{probe}Probe", {}) for probe in ("startup", "readiness", "liveness")]
            for handler in (*handlers, own.get("lifecycle", {}).get("preStop", {})):
                assert len(handler.keys() & {"exec", "httpGet", "tcpSocket", "sleep"}) <= 1
    assert has(pod, {k: v for k, v in original.items() if k not in ("containers", "initContainers", "volumes")})


def test_a_variable_still_comes_after_the_one_that_it_uses():
    names = [one["name"] for one in pod_of(imported(PODS["variables"]).item)["containers"][0]["env"]]
    assert names.index("IP") < names.index("ADDRESS")


def test_a_server_of_unknown_health_gets_no_probe_and_no_gpu():
    endpoint = imported(PODS["bare"])
    server = pod_of(endpoint.item)["containers"][0]
    assert [key for key in server if key.endswith("Probe")] == []
    assert "limits" not in server["resources"]
    assert "no readiness probe" in "".join(endpoint.notes)


def test_a_preset_does_not_change_what_the_engine_does():
    two = imported(deployment({"image": VLLM, "args": ["m"], "resources": {"limits": {"nvidia.com/gpu": 2}}}))
    arguments = pod_of(two.item)["containers"][0]["args"]
    assert (arguments[:3], arguments.count("--tensor-parallel-size")) == (["m", "--tensor-parallel-size", "1"], 1)
    own_entrypoint = imported(deployment({"image": "example.com/our-triton:1", "args": ["--fast"]}))
    server = pod_of(own_entrypoint.item)["containers"][0]
    assert (server.get("command"), server["args"]) == (None, ["--fast"])


def test_the_service_tells_the_serving_port():
    ports = [{"name": "http", "containerPort": 9090}, {"name": "api", "containerPort": 8080}]
    spec = imported(deployment({"ports": ports}), SERVICE).item["spec"]
    assert (spec["port"], spec["extra_ports"]) == (8080, [{"name": "tcp-9090", "port": 9090}])


def scaler(**spec):
    return AUTOSCALER | {"spec": {"scaleTargetRef": AUTOSCALER["spec"]["scaleTargetRef"], "maxReplicas": 4, **spec}}


MEMORY = {"type": "Resource", "resource": {"name": "memory", "target": {"averageUtilization": 60}}}
QUEUE = {"type": "External", "external": {"metric": {"name": "queue"}}}


@pytest.mark.parametrize(
    ("autoscaler", "least", "most", "metric", "lost"),
    [
        (AUTOSCALER, 2, 6, {"type": "cpu", "target": 70}, 0),
        (scaler(targetCPUUtilizationPercentage=50), 1, 4, {"type": "cpu", "target": 50}, 0),
        (scaler(), 1, 4, {"type": "cpu", "target": 80}, 0),
        (scaler(metrics=[QUEUE, MEMORY], behavior={"scaleUp": {}}), 1, 4, {"type": "memory", "target": 60}, 2),
    ],
)
def test_an_autoscaler(autoscaler, least, most, metric, lost):
    endpoint = imported(DEPLOYMENT, autoscaler)
    expected = {"enabled": True, "min_replicas": least, "max_replicas": most, "metrics": [metric]}
    assert (endpoint.item["spec"]["autoscaling"], len(endpoint.lost)) == (expected, lost)


def test_what_is_not_carried_over_is_listed():
    mounts = [{"name": "tmp", "mountPath": path} for path in ("/dev/shm", "/b")]
    written = deployment(
        {"ports": [{"containerPort": 8000, "hostPort": 80}], "volumeMounts": mounts},
        volumes=[{"name": "tmp", "emptyDir": {}}],
        hostIPC=True,
    )
    written["spec"] |= {"strategy": {"type": "Recreate"}, "minReadySeconds": 9}
    written["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/instance"] = "release"
    others = [SERVICE, scaler(metrics=[QUEUE]), {"kind": "Ingress", "metadata": {"name": "edge"}}]
    printed = run("import", "-f", "-", "--name", "chat-api", stdin=json.dumps([written, *others]))
    for words in (
        *("spec.strategy", "minReadySeconds", "hostPort", "volumeMounts[/dev/shm]", "app.kubernetes.io/instance"),
        *("spec.type: LoadBalancer", "(External)", "fixed count", "Ingress edge", "host_namespaces"),
        *("give --regions", "its own Service chat-api"),
    ):
        assert words in printed.stderr
    assert "autoscaling" not in yaml.safe_load(printed.stdout)["spec"]


def test_only_a_name_that_kubernetes_allows_is_adapted():
    adapted, wrong = (imported(deployment({}) | {"metadata": {"name": name}}) for name in ("7b.chat", "Grüße"))
    assert (adapted.item["endpoint_name"], adapted.problems) == ("m-7b-chat", [])
    assert "endpoint_name: may contain only" in wrong.problems[0]


def test_lists_and_kubectls_spelling_give_the_same_item():
    text = EXAMPLE.read_text().replace("/huggingface}", "/huggingface, readOnly: True}")
    documents = list(yaml.safe_load_all(text))
    typed_list = {"kind": "DeploymentList", "items": [{k: v for k, v in documents[0].items() if k != "kind"}]}
    forms = [text, json.dumps({"kind": "List", "items": documents}), json.dumps([typed_list, *documents[1:]])]
    forms += [re.sub(r"(?<=: )(8000|5|2|1|70)\b", spelling, text) for spelling in (r'"\1"', r"\1.0")]
    (printed,) = {run("import", "-f", "-", stdin=form).stdout for form in forms}
    assert yaml.safe_load(printed)["spec"]["volumes"][0]["read_only"] is True


@pytest.mark.parametrize(
    ("document", "says"),
    [
        (SERVICE, "no Deployment and no row"),
        ({"a": 1}, "neither a Kubernetes object"),
        ({"kind": "Deployment"}, "has no metadata.name"),
        (DEPLOYMENT | {"spec": {}}, "'template' is missing"),
        (deployment({"env": "A=1"}), "wrong type"),
        (deployment({"image": "${IMAGE}"}), "must be an image reference"),
    ],
)
def test_what_cannot_be_imported_says_why(document, says):
    with pytest.raises(InferfleetError, match=says):
        imported(document)


def test_a_gco_table_by_name_or_from_a_scan():
    spec = {"env": {}, "mooncake": {"mode": "store"}, "canary": {"image": "a:2", "weight": 5, "state": "up"}}
    rows = [
        item(spec, desired_state="running", region_status={US: {"state": "running"}}, lifecycle_id="a", labels={}),
        item(endpoint_name="old", desired_state="deleted"),
        item({"replicas": "many"}, endpoint_name="wrong", desired_state="stopped"),
    ]
    with moto.mock_aws():
        table = boto3.resource("dynamodb", AP).create_table(
            TableName="gco",
            KeySchema=[{"AttributeName": "endpoint_name", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "endpoint_name", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        for row in rows:
            table.put_item(Item=row)
        printed = run("import", "--from-table", "gco", "--region", AP)
        with pytest.raises(InferfleetError, match=f"there is no table gco in {US}"):
            run("import", "--from-table", "gco")
    assert list(yaml.safe_load_all(printed.stdout)) == [item({"canary": {"image": "a:2", "weight": 5}}), rows[2]]
    for words in ("spec.mooncake", "spec.canary.state", "lifecycle_id", "row old", "wrong: error: spec.replicas"):
        assert words in printed.stderr
    assert printed.exit_code == 1
    assert run("import", "-f", "-", stdin=json.dumps({"Items": list(map(typed, rows))})).stdout == printed.stdout
