from inferfleet.model import kinds
from inferfleet.model.names import REVISION
from inferfleet_sandbox import control
from inferfleet_sandbox.load import failures, repeating
from inferfleet_sandbox.remote import until
from tests.e2e.harness import ALL, AP, EU, US, V1, V2

GATED = {"steps": [{"weight": 10, "hold_seconds": 0, "approve": True}], "bake_seconds": 0}


def test_one_item_fits_every_way_of_running_nodes(fleet):
    endpoint = fleet.serving(ALL, capacity_type="on-demand")
    selectors = [endpoint.pods(region)[0]["spec"]["nodeSelector"] for region in ALL]
    assert selectors == [
        {"eks.amazonaws.com/instance-gpu-manufacturer": "nvidia", "karpenter.sh/capacity-type": "on-demand"},
        {"karpenter.k8s.aws/instance-gpu-manufacturer": "nvidia", "karpenter.sh/capacity-type": "on-demand"},
        {"eks.amazonaws.com/capacityType": "ON_DEMAND"},
    ]


def test_behind_aws_load_balancers_pods_wait_for_their_binding(fleet):
    endpoint = fleet.serving([EU], image="nvcr.io/nvidia/tritonserver:25.01-py3")
    (group,), (route,) = endpoint.objects(kinds.TARGET_GROUP, EU), endpoint.objects(kinds.ROUTE, EU)
    configured = group["spec"]["defaultConfiguration"]
    assert (configured["targetType"], configured["healthCheckConfig"]["healthCheckPath"]) == ("ip", "/v2/health/ready")
    assert "timeouts" not in route["spec"]["rules"][0]
    with endpoint.load([EU]) as counts:
        endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    assert failures(counts) == {}
    bindings = {one["spec"]["serviceRef"]["name"]: one for one in fleet.clusters[EU].list(kinds.BINDING)}
    assert len(endpoint.objects(kinds.DEPLOYMENT, EU)) == 2
    writes = [one for one in fleet.audit(EU) if one["verb"] == "patch" and endpoint.name in one["objectRef"]["name"]]
    for deployment in endpoint.objects(kinds.DEPLOYMENT, EU):
        name = deployment["metadata"]["name"]
        order = [one["objectRef"]["resource"] for one in writes if one["objectRef"]["name"] in (name, endpoint.name)]
        since_service = order[order.index("targetgroupconfigurations") :]
        assert since_service.index("httproutes") < since_service.index("deployments")
        assert bindings[name]["metadata"]["creationTimestamp"] <= deployment["metadata"]["creationTimestamp"]


def test_old_pods_stay_until_the_load_balancer_itself_has_changed(fleet):
    endpoint = fleet.serving([EU])
    half = {"steps": [{"weight": 50, "hold_seconds": 0, "approve": True}], "bake_seconds": 0}
    endpoint.write({"image": V2}, rollout=half).reaches_phase("awaiting_approval")
    with endpoint.load([EU], per_second=20) as counts, fleet.fault(EU, "balancer-refuses"):
        fleet.cli("rollout", "approve", endpoint.name)
        until(lambda: "the load balancer still sends 50% to" in endpoint.stored()["status"]["message"])
        assert (endpoint.weights(EU), endpoint.images(EU)) == ([0, 100], [V1, V2])
        control.fault(fleet.directory, EU, "balancer-lags")
        until(lambda: endpoint.images(EU) == [V2])
    assert failures(counts) == {}


def test_full_load_balancers_refuse_an_endpoint_until_there_is_room(fleet):
    first, second = fleet.serving([EU]), fleet.serving([EU])
    parents = [one.objects(kinds.ROUTE, EU)[0]["spec"]["parentRefs"][0]["name"] for one in (first, second)]
    assert parents == ["one", "two"]
    third = fleet.endpoint([EU]).write()
    assert third.reaches("DEPLOY_FAILED")["status"]["failure"]["code"] == "GATEWAY_FULL"
    first.write(desired_state="deleted")
    third.reaches("HEALTHY")


def test_with_no_gateway_there_is_only_the_service_and_the_share_follows_the_replicas(fleet):
    endpoint = fleet.serving([AP], replicas=3)
    assert endpoint.objects(kinds.ROUTE, AP) == []
    item = endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
    status = item["region_status"][AP]
    assert status["endpoint_url"] == f"http://{endpoint.name}.gco-inference.svc.cluster.local"
    assert status["canary"]["weight"] == 25
    (front,) = (one for one in endpoint.objects(kinds.SERVICE, AP) if one["metadata"]["name"] == endpoint.name)
    assert all(front["spec"]["selector"].items() <= pod["metadata"]["labels"].items() for pod in endpoint.pods(AP))
    endpoint.write({"image": V1, "canary": {"image": V2, "weight": 0}}).reaches("HEALTHY")
    assert endpoint.images(AP) == [V1] * 3


def test_with_no_gateway_the_service_leaves_a_revision_out_until_it_has_passed_its_checks(fleet):
    endpoint = fleet.serving([AP], env={"SIM_LATENCY_MS": 100})
    stable, selected = endpoint.stored()["status"]["revision"], set()

    def look():
        pods = endpoint.pods(AP)
        (front,) = (one for one in endpoint.objects(kinds.SERVICE, AP) if one["metadata"]["name"] == endpoint.name)
        if any(V2 in str(pod["spec"]) and "deletionTimestamp" not in pod["metadata"] for pod in endpoint.pods(AP)):
            labels = (pod["metadata"]["labels"] for pod in pods)
            selected.update(one[REVISION] for one in labels if front["spec"]["selector"].items() <= one.items())

    with repeating([look], 0.05):
        item = endpoint.write({"image": V2, "env": {"SIM_GARBAGE": 1}}).reaches_phase("rolled_back")
    assert (item["status"]["failure"]["code"], selected) == ("CHECK_FAILED", {stable})


def test_with_the_watch_kept_open_drift_is_repaired_between_sweeps(fleet):
    endpoint = fleet.serving()

    def repaired_with_no_sweep():
        fleet.sweeps_pass(0)
        fleet.clusters[US].patch(kinds.SERVICE, endpoint.name, {"spec": {"selector": {"a": "b"}}})
        requests = len(fleet.audit(US))
        until(lambda: "a" not in endpoint.objects(kinds.SERVICE)[0]["spec"]["selector"])
        since = fleet.audit(US)[requests:]
        return not any(one["verb"] == "list" and one["objectRef"]["resource"] == "pods" for one in since)

    fleet.sweeps_pass(1)
    until(repaired_with_no_sweep)
