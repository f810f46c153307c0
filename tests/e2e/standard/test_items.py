from decimal import Decimal

from inferfleet.model import kinds
from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2


def test_items_as_other_systems_write_them_serve(fleet):
    ecr = "111122223333.dkr.ecr.{}.amazonaws.com/llm:{}".format
    loose = fleet.endpoint(replicas="2", port=Decimal("8000.0"), capacity_type="Spot", gpu_type=None, autoscaling={})
    loose.write(
        {"env": {"A": 1, "B": Decimal("0.9"), "C": True}, "args": ["--max-model-len", 4096], "canary": None},
        target_regions={US, EU},
        desired_state="RUNNING",
        ingress_path="",
        created_at=None,
        region_status={},
        lifecycle_id="a1",
    )
    regional = fleet.endpoint([US, EU, US], image=ecr(EU, "v2"), gpu_count=0)
    regional.write({"region_image_uris": {US: ecr(US, "v2"), EU: ecr(EU, "v1")}})
    assert loose.reaches("HEALTHY")["lifecycle_id"] == "a1"
    container = loose.pods(EU)[0]["spec"]["containers"][0]
    assert {one["name"]: one["value"] for one in container["env"]}.items() >= {
        "A": "1",
        "B": "0.9",
        "C": "true",
    }.items()
    assert container["args"][:2] == ["--max-model-len", "4096"]
    regional.reaches("HEALTHY")
    assert (regional.answers_with(US), regional.answers_with(EU)) == (ecr(US, "v2"), ecr(EU, "v2"))


def test_a_refused_item_gets_all_its_errors_and_the_last_good_version_serves_on(fleet):
    endpoint = fleet.serving()
    pods, good = endpoint.pod_ids(), dict(endpoint.item["spec"])
    endpoint.write({"image": V2, "replica": 3, "gpu_count": Decimal("1.5")}, namespace="kube-system")
    item = endpoint.reaches("DEPLOY_FAILED")
    assert item["status"]["trigger"] == item["status"]["failure"]["code"] == "INVALID_CONFIG"
    for part in ("spec.replica: unknown field; did you mean replicas?", "spec.gpu_count", "gco-inference, team-b"):
        assert part in item["status"]["message"]
    assert item["region_status"][US]["state"] == "running"
    endpoint.item |= {"spec": good, "namespace": None}
    endpoint.write().reaches("HEALTHY")
    assert endpoint.pod_ids() == pods


def test_stopped_and_deleted_are_obeyed_on_an_invalid_item(fleet):
    endpoint = fleet.serving()
    endpoint.write({"replicas": "many"}, desired_state="stopped").until(lambda _, r: r[US]["state"] == "stopped")
    assert endpoint.pods() == []
    endpoint.write(desired_state="Deleted").is_gone()
    assert endpoint.leftovers() == []


def test_foreign_values_are_left_alone_and_do_not_keep_an_endpoint_from_being_stopped_or_deleted(fleet):
    foreign = {"created_by": b"\xff\x00", "checksums": {b"\x01", b"\x02"}, "budget": Decimal("1" + "0" * 100)}
    endpoint = fleet.endpoint(gpu_count=0).write(**foreign)
    endpoint.reaches("HEALTHY")
    refused = endpoint.write({"env": {"TOKEN": b"\xff"}}).reaches("DEPLOY_FAILED")
    assert "spec.env.TOKEN: must be text" in refused["status"]["message"]
    fleet.cli("stop", endpoint.name)
    until(lambda: endpoint.stored()["region_status"][US]["state"] == "stopped")
    assert endpoint.pods() == []
    assert endpoint.stored().items() >= foreign.items()
    fleet.put(endpoint.item | {"desired_state": "deleted", "request_id": b"\xfe"})
    endpoint.is_gone()
    assert endpoint.leftovers() == []


def test_an_item_that_could_never_serve_is_answered_and_can_be_deleted(fleet):
    endpoint = fleet.endpoint(name="My.Model").write()
    assert "lowercase letters, digits and '-'" in endpoint.reaches("DEPLOY_FAILED")["status"]["message"]
    endpoint.write(desired_state="deleted").is_gone()


def test_no_regions_deploys_nothing_and_cannot_empty_a_serving_endpoint(fleet):
    endpoint = fleet.endpoint([]).write()
    assert "target_regions is empty" in endpoint.reaches("STOPPED")["status"]["message"]
    endpoint.write(target_regions=[US]).reaches("HEALTHY")
    assert "stopped or deleted" in endpoint.write(target_regions=[]).reaches("DEPLOY_FAILED")["status"]["message"]
    assert endpoint.answers_with() == V1


def test_of_two_endpoints_with_overlapping_paths_one_is_refused_until_the_other_goes(fleet):
    both = [fleet.endpoint(gpu_count=0), fleet.endpoint(gpu_count=0)]
    for endpoint, path in zip(both, ("", "/chat"), strict=True):
        endpoint.write(ingress_path=f"/{both[0].name}{path}")
    items = [one.until(lambda status, _: status["state"] != "UPDATING") for one in both]
    states = [item["status"]["state"] for item in items]
    assert sorted(states) == ["DEPLOY_FAILED", "HEALTHY"]
    winner, loser = both if states[0] == "HEALTHY" else both[::-1]
    assert winner.name in loser.stored()["status"]["message"]
    winner.write(desired_state="deleted")
    loser.reaches("HEALTHY")


def test_a_patch_replaces_a_presets_variable_with_a_reference(fleet):
    variable = {"name": "VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
    (pod,) = fleet.serving(pod_patch={"spec": {"containers": [{"name": "server", "env": [variable]}]}}).pods()
    (found,) = (one for one in pod["spec"]["containers"][0]["env"] if one["name"] == variable["name"])
    assert found.keys() == {"name", "valueFrom"}


def test_what_the_cluster_refuses_is_reported_without_env_values(fleet):
    secret = "hf_very_secret_value"
    wrong = {"name": "COPY", "valueFrom": {"fieldRef": {"fieldPath": secret}}}
    endpoint = fleet.endpoint(
        env={"TOKEN": secret}, pod_patch={"spec": {"containers": [{"name": "server", "env": [wrong]}]}}
    )
    item = endpoint.write().reaches("DEPLOY_FAILED")
    assert item["status"]["failure"]["code"] == "REJECTED"
    assert "fieldPath" in item["region_status"][US]["error"]
    assert secret not in str([item["status"], item["region_status"]]) + fleet.logs()
    assert endpoint.objects(kinds.DEPLOYMENT) == []
