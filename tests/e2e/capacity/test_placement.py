import json

import pytest

from inferfleet.model import kinds
from inferfleet_sandbox.load import repeating
from inferfleet_sandbox.remote import until
from tests.e2e.harness import ALL, AP, EU, US, V1

A10G_ONLY = {"minimum_vram_gb": 20}


def clusters(fleet):
    return {one["region"]: one for one in fleet.cli_json("cluster", "list")}


def free(cluster):
    stocks = (cluster["inventory"] or {"types": {}})["types"].values()
    offers = (
        offer for stock in stocks if stock["machine"]["accelerator"] == "nvidia" for offer in stock["offers"].values()
    )
    return sum(sum(group["free"]) for offer in offers for group in offer["nodes"])


@pytest.fixture(autouse=True)
def all_free(fleet):
    until(lambda: [(one["health"], free(one)) for one in clusters(fleet).values()] == [("ready", 64)] * 3)


def placed(fleet, placement, **spec):
    return fleet.endpoint([], **spec).write(placement=placement)


def is_only_in(endpoint, region):
    return endpoint.until(lambda status, regions: status["state"] == "HEALTHY" and regions.keys() == {region})


def test_the_cheapest_capacity_that_fits_is_chosen_with_the_reasons(fleet):
    cases = [
        ({"regions": 1}, {}, EU, "g4dn"),
        (A10G_ONLY, {}, US, "g5"),
        ({"regions": 1}, {"image": "lmsysorg/sglang:v0.5.19"}, US, "g5"),
        ({"minimum_vram_gb": 80}, {}, AP, "p5"),
        (A10G_ONLY | {"required_tags": {"residency": "eu"}}, {}, EU, "g5"),
        (A10G_ONLY | {"preferred_regions": [AP]}, {}, AP, "g5"),
    ]
    endpoints = [placed(fleet, placement, capacity_type="on-demand", **spec) for placement, spec, _, _ in cases]
    for endpoint, (_, _, region, family) in zip(endpoints, cases, strict=True):
        candidates = is_only_in(endpoint, region)["status"]["placement"]
        assert {one["region"] for one in candidates} == set(ALL)
        assert all(one["cost_per_hour"] or one["reason"] for one in candidates)
        status = endpoint.until(lambda _, regions, region=region: "cost_per_hour" in regions[region])["region_status"][
            region
        ]
        assert (status["instance_types"][0].partition(".")[0], status["gpus"]) == (family, 1)
        assert float(status["cost_per_hour"]) == pytest.approx(float(candidates[0]["cost_per_hour"]), abs=0.001)
    assert "too little VRAM" in str(endpoints[3].stored()["status"]["placement"])


def test_when_nothing_fits_every_region_says_why_and_a_new_pool_changes_that(fleet):
    endpoint = placed(fleet, {"minimum_vram_gb": 100})
    failure = endpoint.reaches("DEPLOY_FAILED")["status"]["failure"]
    assert failure["code"] == "NO_CAPACITY"
    assert all(f"{region}: no instance type suits" in failure["message"] for region in ALL)
    assert not fleet.cli_json("place", "-f", "-", stdin=json.dumps(endpoint.item), code=1)["fits"]
    modest = endpoint.item | {"placement": A10G_ONLY | {"regions": 2}}
    answer = fleet.cli_json("place", "-f", "-", stdin=json.dumps(modest))["placement"]
    assert [(one["region"], one["chosen"]) for one in answer] == [(US, True), (EU, True), (AP, False)]
    assert "chosen" in fleet.cli("place", "-f", "-", stdin=json.dumps(modest)).stdout
    labels = {"node.kubernetes.io/instance-type": "big.1", "eks.amazonaws.com/instance-gpu-memory": "144384"}
    labels |= {"eks.amazonaws.com/instance-gpu-manufacturer": "nvidia", "kubernetes.io/arch": "amd64"}
    size = {"cpu": "8", "memory": "64Gi", "pods": "9", "nvidia.com/gpu": "1"}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    fleet.clusters[EU].request(
        "POST", "/api/v1/nodes", {"metadata": {"name": "big", "labels": labels}, "status": status}
    )
    try:
        assert is_only_in(endpoint, EU)["status"]["placement"][0]["cost_per_hour"] is None
        endpoint.write(desired_state="deleted").is_gone()
    finally:
        fleet.clusters[EU].delete(kinds.NODE, "big", namespace="")


def test_concurrent_placements_cannot_both_take_the_last_gpus_or_pass_the_limit(fleet):
    rivals = [placed(fleet, {"allowed_regions": [US]}, replicas=5, gpu_count=8) for _ in range(2)]
    limited = [placed(fleet, {"required_tags": ["tier"]}, replicas=2, gpu_count=8) for _ in range(2)]
    for pair, why in ((rivals, "no room"), (limited, "GPU limit is 24")):
        statuses = [one.until(lambda status, _: status["state"] != "UPDATING")["status"] for one in pair]
        assert sorted(status["state"] for status in statuses) == ["DEPLOY_FAILED", "HEALTHY"]
        assert why in str(statuses)


@pytest.mark.slow
def test_a_drain_moves_placed_endpoints_new_before_old_and_they_stay(fleet):
    endpoint, explicit = placed(fleet, A10G_ONLY), fleet.serving([US])
    is_only_in(endpoint, US)
    gaps = []
    try:
        assert not fleet.cli_json("cluster", "cordon", US)["enabled"]
        is_only_in(placed(fleet, A10G_ONLY), EU)
        assert endpoint.stored()["region_status"].keys() == {US}
        with repeating(
            [lambda: gaps.append(all(fleet.complete(r, endpoint.path).status != 200 for r in (US, EU)))], 0.05
        ):
            assert fleet.cli_json("cluster", "drain", US)["health"] == "draining"
            is_only_in(endpoint, EU)
    finally:
        fleet.cli("cluster", "uncordon", US)
    fleet.sweeps_pass(1)
    assert gaps
    assert not any(gaps)
    assert (endpoint.leftovers(US), endpoint.answers_with(EU), explicit.answers_with(US)) == ([], V1, V1)
    assert "g5.48xlarge" in fleet.cli("cluster", "list").stdout


@pytest.mark.slow
def test_failover_from_a_cluster_that_stays_unavailable(fleet):
    endpoint = placed(fleet, A10G_ONLY)
    is_only_in(endpoint, US)
    with fleet.fault(US):
        endpoint.until(lambda status, regions: EU in regions and status["state"] == "HEALTHY")
        assert clusters(fleet)[US]["health"] == "unavailable"
    is_only_in(endpoint, EU)
    assert endpoint.leftovers(US) == []


def test_failover_from_a_cluster_that_cannot_schedule(fleet):
    endpoint = placed(fleet, A10G_ONLY)
    is_only_in(endpoint, US)
    with fleet.without_nodes(US, "karpenter.sh/nodepool%3Dgpu"):
        is_only_in(endpoint, EU)


def test_region_overrides(fleet):
    overrides = {
        EU: {"replicas": 2, "capacity_type": "spot", "node_selector": {"eks.amazonaws.com/instance-family": "g4dn"}}
    }
    endpoint = fleet.serving([US, EU], region_overrides=overrides)
    pods = endpoint.pod_ids([US, EU])
    assert [len(endpoint.pods(region)) for region in (US, EU)] == [1, 2]
    assert {"spot", "g4dn"} <= set(endpoint.pods(EU)[0]["spec"]["nodeSelector"].values())
    endpoint.write({"region_overrides": overrides | {US: {"replicas": 3}}}).has_ready(3)
    assert pods < endpoint.pod_ids([US, EU])


@pytest.mark.slow
def test_on_demand_covers_for_lost_spot_and_is_given_back(fleet):
    endpoint = fleet.serving(replicas=4, capacity_type="mixed")

    def running():
        pods = [pod for pod in endpoint.pods() if pod["spec"].get("nodeName")]
        return sorted(pod["spec"]["nodeSelector"]["karpenter.sh/capacity-type"] for pod in pods)

    assert running() == ["on-demand", "spot", "spot", "spot"]
    with fleet.without_nodes(US, "karpenter.sh/capacity-type%3Dspot"):
        until(lambda: running() == ["on-demand"] * 4)
        endpoint.has_ready(4)
    until(lambda: running() == ["on-demand", "spot", "spot", "spot"])
    endpoint.write({"image": "vllm/vllm-openai:v0.26.1"}, rollout={"steps": [{"weight": 50, "hold_seconds": 0}]})
    endpoint.reaches("HEALTHY")
    assert running() == ["on-demand", "spot", "spot", "spot"]
