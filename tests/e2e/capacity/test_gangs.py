from inferfleet.model import kinds
from inferfleet.model.names import GROUP_INDEX, SERVES
from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.harness import AP, US, V1, V2

GATED = {"steps": [{"weight": 50, "hold_seconds": 1, "approve": True}], "bake_seconds": 0}


def groups(endpoint):
    found = {}
    for pod in endpoint.pods():
        found.setdefault(pod["metadata"]["labels"][GROUP_INDEX], []).append(pod)
    return found


def test_a_group_serves_restarts_rolls_and_scales_as_one(fleet):
    endpoint = fleet.serving(replicas=2, gpu_count=2, gang={"size": 2, "placement": "spread"})
    assert endpoint.stored()["region_status"][US]["replicas_ready"] == 2
    assert [len({pod["spec"]["nodeName"] for pod in group}) for group in groups(endpoint).values()] == [2, 2]
    leaders = {pod["metadata"]["name"] for pod in endpoint.pods() if SERVES in pod["metadata"]["labels"]}
    assert {fleet.complete(US, endpoint.path).headers["x-sim-pod"] for _ in range(30)} == leaders
    assert [one for one in fleet.cli_json("drift", "check")["findings"] if one["endpoint"] == endpoint.name] == []

    before, (worker,) = endpoint.pod_ids(), (p for p in groups(endpoint)["0"] if p["metadata"]["name"] not in leaders)
    fleet.clusters[US].delete(kinds.POD, worker["metadata"]["name"])
    until(lambda: len(ids := endpoint.pod_ids()) == 4 and len(ids - before) == 2)
    until(lambda: {fleet.complete(US, endpoint.path).headers.get("x-sim-pod") for _ in range(20)} == leaders)
    with endpoint.load() as counts:
        endpoint.write({"image": V2}, rollout=GATED).reaches_phase("awaiting_approval")
        until(lambda: endpoint.images() == [V1, V1, V2, V2])
        fleet.cli("rollout", "approve", endpoint.name, "--wait")
    assert (failures(counts), endpoint.images()) == ({}, [V2] * 4)
    endpoint.write({"replicas": 1}).has_ready(1)
    assert len(endpoint.pods()) == 2
    endpoint.write(desired_state="deleted").is_gone()
    assert endpoint.leftovers() == endpoint.objects(kinds.GANG) == []


def test_a_group_that_cannot_be_placed_whole_gives_its_gpus_back(fleet):
    one_node = {"kubernetes.io/hostname": "gpu-0"}
    endpoint = fleet.endpoint(gpu_count=8, node_selector=one_node, gang={"size": 2, "timeout_seconds": 6}).write()
    until(lambda: any(pod["spec"].get("nodeName") for pod in endpoint.pods()))
    failure = endpoint.reaches("DEPLOY_FAILED")["status"]["failure"]
    assert failure["code"] == "GANG_INCOMPLETE"
    assert "Insufficient nvidia.com/gpu" in failure["message"]
    until(lambda: not endpoint.pods())
    fleet.serving(gpu_count=8, node_selector=one_node)
    until(endpoint.pods)


def test_a_group_that_keeps_crashing_is_rolled_back_long_before_the_startup_deadline(fleet):
    endpoint = fleet.serving(gang={"size": 2})
    crashing = {"env": {"SIM_CRASH": 3, "SIM_PULL_SECONDS": 1}, "max_constructor_retry_count": 2}
    item = endpoint.write(crashing).reaches_phase("rolled_back")
    assert item["status"]["failure"]["code"] == "CRASH_LOOP"
    assert endpoint.answers_with() == V1


def test_with_no_spare_gpu_a_sick_first_group_is_freed_and_the_healthy_one_serves_on(fleet):
    endpoint = fleet.serving(
        replicas=2, gpu_count=2, node_selector={"kubernetes.io/hostname": "gpu-0"}, gang={"size": 2}
    )
    (leader,) = (pod for pod in groups(endpoint)["0"] if SERVES in pod["metadata"]["labels"])
    endpoint.steer(leader, SIM_UNREADY=1)
    endpoint.until(lambda _, regions: regions[US]["replicas_ready"] == 1)
    until(lambda: all(fleet.complete(US, endpoint.path).status == 200 for _ in range(20)))
    with endpoint.load() as counts:
        rollout = {"steps": [{"weight": 50, "hold_seconds": 0}], "bake_seconds": 0, "surge_wait_seconds": 1}
        endpoint.write({"image": V2}, rollout=rollout).has_ready(2)
    assert (failures(counts), endpoint.images()) == ({}, [V2] * 4)


def test_a_cluster_without_the_api_says_so_and_serves_the_rest(fleet):
    admin, path = fleet.clusters[AP], "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    name = f"{kinds.GANG.plural}.{kinds.GANG.group}"
    definition = admin.request("DELETE", f"{path}/{name}")
    try:
        until(
            lambda: name not in str([one["metadata"]["name"] for one in admin.request("GET", path)["items"]]), every=0.5
        )
        failure = fleet.endpoint([AP], gang={"size": 2}).write().reaches("DEPLOY_FAILED")["status"]["failure"]
        assert (failure["code"], "install LeaderWorkerSet" in failure["message"]) == ("GANG_API_MISSING", True)
        fleet.serving([AP])
    finally:
        annotations = definition["metadata"].get("annotations", {})
        admin.request(
            "POST", path, {"metadata": {"name": name, "annotations": annotations}, "spec": definition["spec"]}
        )
