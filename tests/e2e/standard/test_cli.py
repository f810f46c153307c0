import json
import re
import subprocess

import yaml

from inferfleet.model import kinds
from tests.e2e.harness import EU, US, V1


def test_an_endpoints_life(fleet, tmp_path):
    endpoint, file = fleet.endpoint([US, EU]), tmp_path / "endpoint.yaml"
    name = endpoint.name
    file.write_text(yaml.safe_dump(endpoint.item))
    applied = fleet.cli_json("apply", "-f", file, "--wait")
    assert (applied["result"], applied["status"]["state"]) == ("created", "HEALTHY")
    assert endpoint.answers_with(EU) == V1
    assert fleet.cli("apply", "-f", "-", stdin=json.dumps(endpoint.item)).stdout == f"{name} unchanged\n"
    assert fleet.cli_json("scale", name, 2, "--wait")["region_status"][US]["replicas_ready"] == 2
    assert [name, "HEALTHY", "4/4"] in [line.split()[:3] for line in fleet.cli("list").stdout.splitlines()]
    assert name in [item["endpoint_name"] for item in fleet.cli_json("list")]
    assert endpoint.path in fleet.cli("status", name).stdout
    fleet.cli("stop", name, "--in", EU, "--wait")
    assert (endpoint.has_ready(0, EU)["region_status"][US]["replicas_ready"], len(endpoint.pods())) == (2, 2)
    assert name in {one["endpoint"] for one in fleet.cli_json("events")}
    fleet.cli("stop", name, "--wait")
    assert endpoint.pods() == []
    assert fleet.cli_json("status", name)["status"]["state"] == "STOPPED"
    fleet.cli("start", name, "--wait")
    assert len(endpoint.pods()) == 2
    fleet.cli("delete", name, "--wait")
    assert (endpoint.stored(), endpoint.leftovers()) == (None, [])


def test_failures_exit_with_1_and_say_why(fleet):
    endpoint = fleet.endpoint(["sa-east-1"])
    assert "no cluster in sa-east-1" in fleet.cli("apply", "-f", "-", stdin=json.dumps(endpoint.item), code=1).stderr
    assert endpoint.stored() is None
    endpoint.write()
    assert "no cluster in sa-east-1" in fleet.cli("scale", endpoint.name, 2, "--wait", code=1).stdout
    assert "there is no endpoint nobody" in fleet.cli("scale", "nobody", 1, code=1).stderr
    assert "spec.replicas" in fleet.cli("scale", endpoint.name, 5000, code=1).stderr
    assert "no such installation" in fleet.cli("list", "--installation", "other", code=1).stderr
    slow = fleet.endpoint(env={"SIM_STARTUP_SECONDS": 600})
    assert (
        "timed out"
        in fleet.cli("apply", "-f", "-", "--wait", "--timeout", 1, stdin=json.dumps(slow.item), code=1).stderr
    )


def test_the_printed_rbac_is_what_the_cluster_has_and_reads_no_secret(fleet):
    manifest = fleet.cli("cluster", "rbac", "--count-gpus", "--settings", fleet.directory / "settings.json").stdout
    kubectl = [fleet.described["kubectl"], "--kubeconfig", fleet.described["clusters"][US]["kubeconfig"]]
    kubectl += ["--cache-dir", fleet.directory / "kubectl"]
    difference = subprocess.run(
        [*kubectl, "diff", "--server-side", "-f", "-"], input=manifest, capture_output=True, text=True
    )
    assert (difference.returncode, difference.stdout) == (0, "")

    def may(handler, verb, resource, namespace="gco-inference"):
        attributes = {"verb": verb, "group": resource[0], "resource": resource[1], "namespace": namespace}
        review = {"spec": {"groups": [f"inferfleet:sandbox:{handler}"], "resourceAttributes": attributes}}
        return fleet.clusters[US].request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)[
            "status"
        ]["allowed"]

    deployments = (kinds.DEPLOYMENT.group, kinds.DEPLOYMENT.plural)
    assert may("reconcile", "patch", deployments)
    assert not may("reconcile", "patch", deployments, "kube-system")
    assert not may("survey", "patch", deployments)
    assert not any(
        may(handler, verb, ("", "secrets")) for handler in ("reconcile", "survey") for verb in ("get", "list")
    )


def test_restart_replaces_the_pods_of_one_region(fleet):
    endpoint = fleet.endpoint([US, EU]).write(
        rollout={"steps": [{"weight": 100, "hold_seconds": 0}], "bake_seconds": 0}
    )
    endpoint.reaches("HEALTHY")
    here, there = endpoint.pod_ids([US]), endpoint.pod_ids([EU])
    assert "is not in ap-northeast-1" in fleet.cli("restart", endpoint.name, "--in", "ap-northeast-1", code=1).stderr
    assert fleet.cli_json("restart", endpoint.name, "--in", EU, "--wait")["status"]["state"] == "HEALTHY"
    assert (endpoint.pod_ids([US]), len(endpoint.pod_ids([EU]) - there)) == (here, 1)


def test_the_read_only_policy_can_look_and_plan_and_change_nothing(fleet):
    endpoint, env = fleet.serving(), fleet.credentials_with("ReadOnlyPolicy")
    before, newer = endpoint.stored()["spec"], endpoint.item | {"spec": endpoint.item["spec"] | {"replicas": 2}}
    planned = fleet.cli("plan", "-f", "-", "--exit-code", stdin=json.dumps(newer), env=env, code=3)
    assert "replicas 1 -> 2" in planned.stdout
    assert endpoint.name in fleet.cli("list", env=env).stdout
    assert V1 in fleet.cli("history", endpoint.name, env=env).stdout
    for line in (f"scale {endpoint.name} 2", f"cluster cordon {US}"):
        assert re.search("AccessDenied|needs the OperatorPolicy", fleet.cli(*line.split(), env=env, code=1).stderr)
    assert endpoint.stored()["spec"] == before
