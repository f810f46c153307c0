import json
import subprocess

from inferfleet.model import kinds
from inferfleet.model.kinds import BUDGET, DEPLOYMENT, ROUTE, SERVICE
from inferfleet_sandbox.load import repeating
from inferfleet_sandbox.remote import NAMESPACE, until
from tests.e2e.harness import EU, US, V1, V2
from tests.e2e.webhook import mutating

SERVER, POD = "/spec/template/spec/containers/0", "spec.template.spec"
BACKEND = {"name": "other", "port": 80}


def put(path, value, op="add"):
    return [{"op": op, "path": path, "value": value}]


# The kind, the edit, and what is to be found.
EDITS = [
    (DEPLOYMENT, put(f"{SERVER}/image", "example.com/missing:1"), f"{POD}.containers[server].image", "changed"),
    (DEPLOYMENT, put("/spec/replicas", 3), "spec.replicas", "changed"),
    (
        DEPLOYMENT,
        put(f"{SERVER}/env/-", {"name": "X", "value": "hunter2"}),
        f"{POD}.containers[server].env[X]",
        "added",
    ),
    (DEPLOYMENT, put(f"{SERVER}/args/-", "--x"), f"{POD}.containers[server].args", "changed"),
    (DEPLOYMENT, put("/spec/template/spec/containers/-", {"name": "x", "image": "x"}), f"{POD}.containers[x]", "added"),
    (
        DEPLOYMENT,
        put(f"{SERVER}/resources/limits/memory", "9Gi"),
        f"{POD}.containers[server].resources.limits.memory",
        "added",
    ),
    (DEPLOYMENT, put(f"{SERVER}/livenessProbe", None, "remove"), f"{POD}.containers[server].livenessProbe", "removed"),
    (
        DEPLOYMENT,
        put(f"{SERVER}/readinessProbe", {"exec": {"command": ["true"]}}),
        f"{POD}.containers[server].readinessProbe.exec",
        "added",
    ),
    (DEPLOYMENT, put("/spec/paused", True), "spec.paused", "added"),
    (DEPLOYMENT, put("/metadata/labels/team", "b"), "metadata.labels.team", "changed"),
    (SERVICE, put("/spec/selector/tier", "x"), "spec.selector", "changed"),
    (SERVICE, put("/spec/ports/-", {"name": "x", "port": 9}), "spec.ports[9]", "added"),
    (SERVICE, put("/spec/type", "NodePort"), "spec.type", "added"),
    (BUDGET, put("/spec/minAvailable", 0), "spec.minAvailable", "changed"),
    (ROUTE, put("/spec/rules/0/backendRefs/-", BACKEND), "spec.rules", "changed"),
    (ROUTE, put("/spec/hostnames", ["example.com"]), "spec.hostnames", "added"),
]


def name_of(endpoint, kind):
    return endpoint.objects(kind)[0]["metadata"]["name"]


def specs(endpoint):
    found = (one for kind in (DEPLOYMENT, SERVICE, BUDGET, ROUTE) for one in endpoint.objects(kind))
    return [(one["spec"], one["metadata"]["labels"]) for one in found]


def findings(fleet, endpoint):
    return [one for one in fleet.cli_json("drift", "check")["findings"] if one["endpoint"] == endpoint.name]


def test_changes_additions_and_removals_are_named_and_repaired(fleet):
    endpoints = [fleet.endpoint(gpu_count=0, env={"A": 1}, resources={"limits": {"cpu": 1}}) for _ in EDITS]
    for endpoint in endpoints:
        endpoint.write(labels={"team": "a"})
    before = [endpoint.reaches("HEALTHY") and specs(endpoint) for endpoint in endpoints]
    with fleet.bus() as sent:
        for endpoint, (kind, edit, _, _) in zip(endpoints, EDITS, strict=True):
            fleet.clusters[US].patch(kind, name_of(endpoint, kind), edit)
        for endpoint, original, (kind, _, field, change) in zip(endpoints, before, EDITS, strict=True):
            until(lambda endpoint=endpoint, original=original: specs(endpoint) == original, every=0.3)
            events = until(lambda endpoint=endpoint: sent(endpoint, "Drift Found"))
            manager = None if change == "removed" else "kubectl-edit"
            expected = (f"{kind.name} gco-inference/{name_of(endpoint, kind)}", field, change, manager)
            assert expected in [(one["object"], one["field"], one["change"], one["manager"]) for one in events]
            assert "hunter2" not in json.dumps(events)
    for endpoint in endpoints:
        endpoint.until(lambda status, regions: status["state"] == "HEALTHY" and "drift" not in regions[US])


def test_deleted_objects_come_back(fleet):
    endpoint = fleet.serving()
    for kind in (DEPLOYMENT, SERVICE, BUDGET, ROUTE):
        fleet.clusters[US].delete(kind, name_of(endpoint, kind))
    until(lambda: len(specs(endpoint)) == 5 and fleet.complete(US, endpoint.path).status == 200)


def test_what_is_no_drift(fleet):
    admin, config = fleet.clusters[US], fleet.described["clusters"][US]["kubeconfig"]
    endpoint = fleet.serving(
        resources={"requests": {"cpu": "0.5", "memory": "1024Mi"}}, env={"EMPTY": ""}, drift="report"
    )
    name = name_of(endpoint, DEPLOYMENT)
    theirs = {"metadata": {"labels": {"cost-centre": "7"}, "annotations": {"argocd.argoproj.io/x": "y"}}}
    for kind in (DEPLOYMENT, SERVICE, ROUTE):
        admin.patch(kind, name_of(endpoint, kind), theirs)
    for cpu in ("2", "500m"):
        admin.patch(DEPLOYMENT, name, put(f"{SERVER}/resources/requests/cpu", cpu))
    for rules in (put("/spec/rules/0/backendRefs/-", BACKEND), put("/spec/rules/0/backendRefs/1", None, "remove")):
        admin.patch(ROUTE, endpoint.name, rules)
    kubectl = [fleet.described["kubectl"], "--kubeconfig", config, "--cache-dir", fleet.directory / "kubectl"]
    subprocess.run([*kubectl, "-n", "gco-inference", "rollout", "restart", f"deployment/{name}"], check=True)
    assert findings(fleet, endpoint) == []
    # As a restore from backup leaves it: another manager owns everything, the server's defaults too.
    service = endpoint.objects(SERVICE)[0]
    admin.delete(SERVICE, endpoint.name)
    kept = {key: service["metadata"][key] for key in ("name", "labels", "annotations")}
    admin.request("POST", SERVICE.path("gco-inference"), {"metadata": kept, "spec": service["spec"]})
    assert findings(fleet, endpoint) == []


def test_what_an_admission_webhook_injects_is_no_drift(fleet):
    endpoint = fleet.endpoint()
    injected = [
        {"op": "add", "path": "/spec/template/spec/containers/-", "value": {"name": "mesh", "image": "mesh:1"}},
        {"op": "replace", "path": f"{SERVER}/image", "value": f"mirror.example.com/{V1}"},
    ]
    with mutating(fleet.clusters[US], endpoint.name, injected):
        endpoint.write().reaches("HEALTHY")
        assert [one["name"] for one in endpoint.pods()[0]["spec"]["containers"]] == ["server", "mesh"]
        assert findings(fleet, endpoint) == []


def test_report_and_ignore_leave_things_alone_also_when_the_item_changes(fleet):
    modes = ["report", "ignore", {"ignore": ["Deployment:spec.minReadySeconds", "spec.revision*"]}]
    endpoints = [fleet.serving(drift=mode) for mode in modes]
    edit = {"spec": {"minReadySeconds": 1, "revisionHistoryLimit": 9}}
    for endpoint in endpoints:
        fleet.clusters[US].patch(DEPLOYMENT, name_of(endpoint, DEPLOYMENT), edit)
    assert [len(findings(fleet, endpoint)) for endpoint in endpoints] == [2, 0, 0]
    reported = endpoints[0].until(lambda _, regions: "drift" in regions[US])["region_status"][US]["drift"]
    assert "spec.revisionHistoryLimit was changed by kubectl-edit" in reported[0]
    for endpoint in endpoints:
        endpoint.write({"replicas": 2})
    for endpoint in endpoints:
        endpoint.reaches("HEALTHY")
        assert (edit["spec"] | {"replicas": 2}).items() <= endpoint.objects(DEPLOYMENT)[0]["spec"].items()
    endpoints[0].write({"drift": "repair"})
    until(lambda: "minReadySeconds" not in endpoints[0].objects(DEPLOYMENT)[0]["spec"])


def test_a_controller_that_keeps_fighting_is_backed_off_from(fleet):
    endpoint = fleet.serving()
    name = name_of(endpoint, BUDGET)
    fight = lambda: fleet.clusters[US].patch(BUDGET, name, {"spec": {"minAvailable": 2}}, manager="rival")  # noqa: E731
    with fleet.bus() as sent, repeating([fight], 0.3):
        item = endpoint.until(lambda status, _: "backing off" in status["message"])
        assert "rival keeps undoing repairs" in item["region_status"][US]["drift"][0]
        until(lambda: sent(endpoint, "Drift Repair Backed Off"))
        version = endpoint.objects(BUDGET)[0]["metadata"]["generation"]
        fleet.sweeps_pass(0)
        assert endpoint.objects(BUDGET)[0]["metadata"]["generation"] == version
    until(lambda: endpoint.objects(BUDGET)[0]["spec"]["minAvailable"] == 1)


def test_repair_during_a_rollout_restores_its_present_step(fleet):
    endpoint = fleet.serving()
    steps = [{"weight": 20, "hold_seconds": 0, "approve": True}]
    endpoint.write({"image": V2}, rollout={"steps": steps}).reaches_phase("awaiting_approval")
    fleet.clusters[US].patch(ROUTE, endpoint.name, put("/spec/rules/0/backendRefs/0/weight", 0))
    until(lambda: endpoint.weights() == [80, 20])
    endpoint.reaches_phase("awaiting_approval")


def test_objects_in_a_region_that_the_item_does_not_name_are_removed(fleet):
    endpoint = fleet.serving()
    (original,) = endpoint.objects(DEPLOYMENT)
    copy = {key: original["metadata"][key] for key in ("name", "labels", "annotations")}
    fleet.clusters[EU].request("POST", DEPLOYMENT.path("gco-inference"), {"metadata": copy, "spec": original["spec"]})
    until(lambda: not endpoint.leftovers(EU))
    endpoint.until(lambda status, regions: status["state"] == "HEALTHY" and regions.keys() == {US})
    assert endpoint.objects(DEPLOYMENT)[0]["metadata"]["uid"] == original["metadata"]["uid"]


def test_orphans_with_no_item_are_reported_and_removed_only_by_prune(fleet):
    model, orphan = fleet.serving(), fleet.endpoint()
    (original,) = json.loads(json.dumps(model.objects(DEPLOYMENT)).replace(model.name, orphan.name))
    copy = {key: original["metadata"][key] for key in ("name", "labels", "annotations")}
    fleet.clusters[EU].request("POST", DEPLOYMENT.path("gco-inference"), {"metadata": copy, "spec": original["spec"]})
    assert {"endpoint": orphan.name, "region": EU, "cluster": EU} in fleet.cli_json("drift", "check")["orphans"]
    fleet.sweeps_pass(1, EU)
    assert len(orphan.pods(EU)) == 1
    assert fleet.cli_json("drift", "prune", orphan.name) == [{"endpoint": orphan.name, "region": EU}]
    until(lambda: not orphan.leftovers(EU))


def test_plan_shows_what_a_file_would_do_and_does_nothing(fleet):
    endpoint = fleet.serving(replicas=2, gpu_count=2)
    before = specs(endpoint)

    def plan(spec, code=0, **attributes):
        item = endpoint.item | attributes | {"spec": endpoint.item["spec"] | spec}
        return fleet.cli_json("plan", "-f", "-", stdin=json.dumps(item), code=code)

    assert plan({})["regions"][US]["dry_run"] == {"objects": [], "errors": []}
    scaled = plan({"replicas": 3})["regions"][US]
    assert (scaled["restarts_pods"], scaled["gpus_now"], scaled["gpus_after"]) == (False, 4, 6)
    assert [(one["action"], one["fields"]) for one in scaled["dry_run"]["objects"]] == [
        ("update", ["spec.replicas"]),
        ("update", ["spec.minAvailable"]),
    ]
    regions = plan({"image": V2}, target_regions=[US, EU])["regions"]
    assert (regions[US]["restarts_pods"], regions[US]["gpus_at_peak"]) == (True, 6)
    assert regions[US]["pod_fields"] == ["spec.containers[server].image"]
    assert {one["action"] for one in regions[EU]["dry_run"]["objects"]} == {"create"}
    assert (
        "dnsPolicy" in plan({"pod_patch": {"spec": {"dnsPolicy": "x"}}}, code=1)["regions"][US]["dry_run"]["errors"][0]
    )
    assert "kube-system" in plan({}, code=1, namespace="kube-system")["refusal"]
    assert "no change" in fleet.cli("plan", "-f", "-", "--exit-code", stdin=json.dumps(endpoint.item)).stdout
    newer = json.dumps(endpoint.item | {"spec": endpoint.item["spec"] | {"image": V2}})
    markdown = fleet.cli("plan", "-f", "-", "--exit-code", "-o", "markdown", stdin=newer, code=3).stdout
    assert all(part in markdown for part in ("1 to change", f" -> {V2}", "USD an hour", f"then {US}: "))
    assert (specs(endpoint), endpoint.objects(kinds.DEPLOYMENT, EU)) == (before, [])


def test_an_endpoint_whose_objects_were_all_deleted_comes_back(fleet):
    endpoint = fleet.serving()
    before = endpoint.pod_ids()
    for kind in (ROUTE, SERVICE, BUDGET, DEPLOYMENT):
        for live in endpoint.objects(kind):
            fleet.clusters[US].request("DELETE", f"{kind.path(NAMESPACE)}/{live['metadata']['name']}")
    until(lambda: endpoint.pod_ids() - before)
    endpoint.has_ready(1)
