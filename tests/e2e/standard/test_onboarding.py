"""What a new user does: check the clusters, try the examples, import, and look at what runs."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from inferfleet.model import kinds
from inferfleet_sandbox.eks_proxy.tokens import ADMIN_ROLE
from inferfleet_sandbox.remote import NAMESPACE, until
from inferfleet_sandbox.standins.crds import GATEWAY
from tests.e2e.harness import EU, US, V1, V2

EXAMPLES = Path(__file__).parents[3] / "examples"
ROLE = kinds.Kind("Role", "rbac.authorization.k8s.io", "v1", "roles")


def environment(fleet, **more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return fleet.environment() | {"PATH": path} | more


@contextlib.contextmanager
def running(fleet, output, *command, **env):
    with output.open("w") as file:
        process = subprocess.Popen(command, env=environment(fleet, **env), stdout=file, stderr=subprocess.STDOUT)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def kubeconfig(fleet, region=US):
    return "--kubeconfig", fleet.described["clusters"][region]["kubeconfig"]


@contextlib.contextmanager
def edited(fleet, kind, name, namespace, path, value):
    cluster = fleet.clusters[US]
    before = cluster.request("GET", f"{kind.path(namespace)}/{name}")
    cluster.patch(kind, name, [{"op": "replace", "path": f"/{path}", "value": value}], namespace)
    try:
        yield
    finally:
        top = path.partition("/")[0]
        cluster.patch(kind, name, [{"op": "replace", "path": f"/{top}", "value": before[top]}], namespace)


@pytest.mark.alone
def test_doctor_passes_a_sound_cluster_and_gives_the_fix_for_each_fault(fleet):
    def doctor(*arguments, code):
        checks = fleet.cli_json("doctor", *arguments, code=code)
        return {(one["region"], one["function"], one["check"]): one for one in checks if one["outcome"] != "pass"}

    fleet.serving()
    sound = doctor("--regions", US, code=0)
    assert {key: one["outcome"] for key, one in sound.items()} == {
        (US, "reconcile", "idle timeout"): "unknown",
        (US, "reconcile", "pod identity"): "unused",
        (US, "survey", "router"): "unused",
    }

    admitted = "spec/listeners/0/allowedRoutes/namespaces/from"
    with (
        edited(fleet, ROLE, "inferfleet-sandbox-survey", "team-b", "rules/0/verbs", ["list"]),
        edited(fleet, GATEWAY, "inference", "gateway", admitted, "Same"),
        fleet.fault(EU),
    ):
        found = doctor(code=1)
    failures = {key: one for key, one in found.items() if one["outcome"] == "fail"}
    unreachable = {(EU, function, "reach") for function in ("reconcile", "survey")}
    assert failures.keys() == {(US, "survey", "rbac"), (US, "reconcile", "gateway"), *unreachable}
    assert failures[US, "survey", "rbac"]["message"] == "it may not watch deployments in team-b"
    assert all(one["fix"] for one in failures.values())
    assert found[EU, "reconcile", "gpu pools"]["outcome"] == "unknown"


@pytest.mark.alone
def test_the_examples_run(fleet, tmp_path):
    items = fleet.cli_json("validate", "-f", EXAMPLES / "endpoints")
    assert len(items) >= len(list(EXAMPLES.glob("endpoints/*.yaml"))) > 0
    for item in items:
        fleet.endpoint(name=item["endpoint_name"])
    fleet.aws("sqs").create_queue(QueueName="transcriptions")
    by_shell, by_python = fleet.endpoint(), fleet.endpoint()
    with (
        running(fleet, tmp_path / "sh", EXAMPLES / "aws-cli/deploy.sh", fleet.table, by_shell.name, V1, US) as shell,
        running(
            fleet, tmp_path / "py", sys.executable, EXAMPLES / "python/try_canary.py", by_python.name, US
        ) as script,
    ):
        applied = fleet.cli_json("apply", "-f", EXAMPLES / "endpoints", "--wait", "--timeout", 200)
        assert {one["status"]["state"] for one in applied} <= {"HEALTHY", "STOPPED"}
        assert shell.wait(90) == 0, (tmp_path / "sh").read_text()
        assert script.wait(90) == 0, (tmp_path / "py").read_text()
    assert by_shell.answers_with() == V1
    assert all(words in (tmp_path / "py").read_text() for words in ("the model answers", f"It runs {V2}", "completed"))


def test_a_live_deployment_imports_as_its_file_does_and_serves(fleet, tmp_path):
    deployment, service, _ = yaml.safe_load_all((EXAMPLES / "import/deployment.yaml").read_bytes())
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    ]
    service["spec"]["type"] = "ClusterIP"
    file, endpoint = tmp_path / "chat.yaml", fleet.endpoint()
    file.write_text(yaml.safe_dump_all([deployment, service]))
    kubectl = [fleet.described["kubectl"], *kubeconfig(fleet), "--cache-dir", tmp_path / "cache"]
    subprocess.run([*kubectl, "apply", "-f", file], check=True)
    try:
        live = subprocess.check_output([*kubectl, "get", "-f", file, "-o", "yaml", "--show-managed-fields"], text=True)
    finally:
        subprocess.run([*kubectl, "delete", "-f", file], check=True)
    options = ("--regions", US, "--name", endpoint.name)
    imported = fleet.cli("import", "-f", "-", *options, stdin=live)
    assert imported.stdout == fleet.cli("import", "-f", file, *options).stdout
    assert "not carried over" not in imported.stderr
    fleet.cli("apply", "-f", "-", "--wait", "--timeout", 200, stdin=imported.stdout)
    assert endpoint.answers_with() == V1


def test_deploy_call_and_follow_a_rollout(fleet, tmp_path):
    endpoint, events, logs = fleet.endpoint(), tmp_path / "events", tmp_path / "logs"
    name = endpoint.name
    fleet.cli("deploy", name, "--image", V1, "--regions", US, "--wait")
    assert fleet.cli("apply", "-f", "-", stdin=fleet.cli("get", name, "-o", "yaml").stdout).stdout.endswith(
        "unchanged\n"
    )
    with (
        running(fleet, events, "inferfleet", "events", name, "--follow", "-o", "json"),
        running(fleet, logs, "inferfleet", "logs", name, "--follow", *kubeconfig(fleet)),
    ):
        until(lambda: "listening" in logs.read_text())
        assert fleet.cli("invoke", name, "Hello", "--stream", "--max-tokens", 3).stdout == " Hello the model\n"
        assert fleet.cli_json("invoke", name, "-d", "@-", stdin='{"max_tokens": 2}')["usage"]["completion_tokens"] == 2
        assert "answered 404" in fleet.cli("invoke", name, "--path", "/nowhere", "--in", US, code=1).stderr
        until(lambda: "POST /v1/chat/completions 200" in logs.read_text())
        fleet.cli("set-image", name, V2)
        revision = fleet.cli_json("wait", name, "--for", "healthy", "--timeout", 200)["status"]["revision"]
        until(lambda: f"starting {V2}" in logs.read_text())
        listed = fleet.cli_json("events", name)
        until(lambda: events.read_text().count("\n") >= len(listed))
    assert [json.loads(line) for line in events.read_text().splitlines()][: len(listed)] == listed
    assert ("Rollout Changed", "completed") in [(one["type"], one["detail"].get("phase")) for one in listed]
    assert {one["revision"] for one in fleet.cli_json("logs", name, "--revision", revision, *kubeconfig(fleet))} == {
        revision
    }


def test_logs_take_the_users_own_access(fleet, tmp_path):
    endpoint = fleet.serving()
    assert "your own access" in fleet.cli("logs", endpoint.name, code=1).stderr
    fleet.clusters[US].patch(
        kinds.POD,
        endpoint.pods()[0]["metadata"]["name"],
        {"metadata": {"annotations": {"sandbox.inferfleet.io/SIM_KILL": "1"}}},
    )
    until(lambda: endpoint.pods(US, NAMESPACE)[0]["status"]["containerStatuses"][0]["restartCount"])
    previous = fleet.cli_json("logs", endpoint.name, "--previous", "--tail", 1, *kubeconfig(fleet))
    assert [line["text"] for line in previous] == ["exiting with code 137"]

    def policy(**statement):
        return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **statement}]})

    iam, trust = fleet.aws("iam"), policy(Principal={"AWS": "*"}, Action="sts:AssumeRole")
    with contextlib.suppress(iam.exceptions.EntityAlreadyExistsException):
        iam.create_role(RoleName=ADMIN_ROLE, AssumeRolePolicyDocument=trust)
    (operator,) = (
        one["Arn"] for one in iam.list_policies(Scope="Local")["Policies"] if "Operator" in one["PolicyName"]
    )
    iam.attach_role_policy(RoleName=ADMIN_ROLE, PolicyArn=operator)
    role = iam.get_role(RoleName=ADMIN_ROLE)["Role"]["Arn"]
    keys = fleet.aws("sts").assume_role(RoleArn=role, RoleSessionName="person")["Credentials"]
    as_role = {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
    }
    with running(fleet, tmp_path / "logs", "inferfleet", "logs", endpoint.name, **as_role) as process:
        assert process.wait(60) == 0, (tmp_path / "logs").read_text()
    assert f"starting {V1} (restarts: 1)" in (tmp_path / "logs").read_text()
    assert [one for one in fleet.audit(US) if one.get("objectRef", {}).get("subresource") == "log"] == []


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("terraform"), reason="needs terraform")
def test_terraform_sees_no_change_in_what_inferfleet_writes(fleet, tmp_path):
    endpoint = fleet.endpoint(name="qwen-terraform")
    shutil.copy(EXAMPLES / "terraform/main.tf", tmp_path)

    def terraform(*arguments):
        env = environment(fleet, CHECKPOINT_DISABLE="1", TF_VAR_installation="sandbox", TF_INPUT="0")
        done = subprocess.run(["terraform", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    terraform("init")
    terraform("apply", "-auto-approve")
    created = until(lambda: (item := endpoint.stored())["desired_state"] == "running" and item["created_at"])
    terraform("plan", "-detailed-exitcode")
    terraform("apply", "-auto-approve", "-var", f"image={V2}")
    assert (endpoint.answers_with(), endpoint.stored()["created_at"]) == (V2, created)
    terraform("destroy", "-auto-approve")
    assert endpoint.stored() is None
