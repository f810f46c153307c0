"""No request fails under a bad version, a dead pod or region, an idle night, or a change to the router itself."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from inferfleet.model import kinds
from inferfleet.model.api.settings import Settings
from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.harness import EU, US, V1, V2
from tests.e2e.router.test_calls import ROUTERS

SLEEPY = {"min_replicas": 0, "look_back_seconds": 0, "downscale_delay_seconds": 0}


def more_answers(counts, count=20):
    before = sum(dict(counts).values())
    until(lambda: sum(dict(counts).values()) > before + count)


def test_nobody_sees_a_canary_that_fails_half_even_on_an_engine_without_metrics(fleet):
    endpoint = fleet.serving(image="example.com/own:1", replicas=2, env={"SIM_NO_METRICS": "1"})
    rollout = {"steps": [{"weight": 50, "hold_seconds": 60}], "builtin_checks": {"skip": ["all"]}}
    with endpoint.load(workers=4, per_second=80) as counts:
        endpoint.write(
            {"image": "example.com/own:2", "env": {"SIM_NO_METRICS": "1", "SIM_ERROR_RATE": "0.5"}}, rollout=rollout
        )
        status = endpoint.reaches_phase("rolled_back")["status"]
    assert status["failure"]["code"] == "ANALYSIS_FAILED"
    assert failures(counts) == {}
    assert counts[US, "example.com/own:2", 200]


def test_a_good_revision_ships_and_a_policy_changes_in_place(fleet):
    endpoint = fleet.serving([EU], replicas=2)
    with endpoint.load([EU]) as counts:
        endpoint.write({"image": V2}).reaches_phase("completed")
        endpoint.reaches("HEALTHY")
        pods = endpoint.pod_ids([EU])
        endpoint.write({"routing": {"policy": "round_robin"}, "logging": {"access_log": "all"}}).reaches("HEALTHY")
        more_answers(counts)
    assert (failures(counts), endpoint.pod_ids([EU]), endpoint.answers_with(EU)) == ({}, pods, V2)
    assert len({fleet.complete(EU, endpoint.path).headers["x-sim-pod"] for _ in range(8)}) == 2
    logged = "".join(path.read_text() for path in (fleet.directory / "logs" / f"{EU}-pods").glob(f"{ROUTERS}_*"))
    assert f'"endpoint":"{endpoint.name}","key":"tests"' in logged


def test_no_request_fails_when_a_pod_dies_and_then_all_of_them_with_the_control_plane_cut_off(fleet):
    endpoint = fleet.serving([US, EU], replicas=2, env={"SIM_LATENCY_MS": "50"})
    first, second = endpoint.pods()
    with endpoint.load(workers=4) as counts, fleet.fault(US), fleet.fault(EU):
        more_answers(counts)
        endpoint.steer(first, SIM_CRASH=1)
        more_answers(counts)
        endpoint.steer(second, SIM_CRASH=1)
        until(lambda: fleet.complete(US, endpoint.path).headers["x-inferfleet-region"] == EU)
        more_answers(counts)
    assert failures(counts) == {}


def test_an_idle_endpoint_sleeps_and_wakes_for_a_key_and_a_revision_written_meanwhile_is_checked(fleet):
    endpoint = fleet.serving(autoscaling=SLEEPY)
    until(lambda: not endpoint.pods())
    assert fleet.complete(US, endpoint.path, headers={}).status == 401
    fleet.sweeps_pass(1)
    assert not endpoint.pods()

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda region: fleet.complete(region, endpoint.path), [US, US, EU, EU]))
    assert [answer.status for answer in answers] == [200] * 4
    until(lambda: not endpoint.pods())

    status = endpoint.write({"image": V2, "env": {"SIM_GARBAGE": "1"}}).reaches_phase("rolled_back")["status"]
    assert status["failure"]["code"] == "CHECK_FAILED"
    assert endpoint.answers_with() == V1


def test_the_region_that_takes_the_load_scales_for_it(fleet):
    scaling = {
        "upscale_delay_seconds": 0,
        "look_back_seconds": 0,
        "max_replicas": 2,
        "metrics": [{"type": "ongoing_requests", "target": 2}],
    }
    spec = {
        "image": "example.com/own:1",
        "env": {"SIM_NO_METRICS": "1", "SIM_LATENCY_MS": "300"},
        "max_ongoing_requests": 2,
    }
    endpoint = fleet.serving([EU], autoscaling=scaling, **spec)
    with endpoint.load([US], workers=6, per_second=600) as counts:
        endpoint.has_ready(2, EU)
    assert failures(counts) == {}


def test_no_request_fails_while_the_router_rolls_and_its_drift_is_repaired(fleet):
    endpoint, admin = fleet.serving(env={"SIM_LATENCY_MS": "200"}), fleet.clusters[US]

    def routers():
        return {pod["metadata"]["uid"] for pod in admin.list(kinds.POD, namespace=ROUTERS)}

    before, pods = routers(), endpoint.pod_ids()
    with endpoint.load(workers=4) as counts:
        # Without its program a new pod cannot start, until a sweep has that put back.
        for part in admin.list(kinds.CONFIG_MAP, namespace=ROUTERS):
            if "binaryData" in part:
                admin.delete(kinds.CONFIG_MAP, part["metadata"]["name"], ROUTERS)
        restart = {"spec": {"replicas": 3, "template": {"metadata": {"annotations": {"restartedAt": "now"}}}}}
        admin.patch(kinds.DEPLOYMENT, "router", restart, ROUTERS)
        until(lambda: len(now := routers()) == 2 and not now & before, 90, 0.5)
        more_answers(counts)
    assert (failures(counts), endpoint.pod_ids()) == ({}, pods)


@pytest.mark.slow
def test_turning_it_off_and_on_loses_no_request_and_restarts_no_pod(fleet):
    endpoint, on = fleet.serving([US, EU], replicas=2), fleet.settings
    off, pods = Settings.model_validate(on.model_dump() | {"router": False}), endpoint.pod_ids([US, EU])

    def routers():
        return [pod for region in (US, EU) for pod in fleet.clusters[region].list(kinds.POD, namespace=ROUTERS)]

    with endpoint.load([US, EU]) as counts:
        fleet.redeploy(off)
        until(lambda: not routers(), 120, 0.5)
        assert [fleet.complete(region, endpoint.path, headers={}).status for region in (US, EU)] == [200, 200]
        assert not fleet.clusters[US].list(kinds.CONFIG_MAP, namespace=ROUTERS)
        fleet.redeploy(on)
        until(lambda: all(fleet.complete(r, endpoint.path, headers={}).status == 401 for r in (US, EU)), 120, 0.5)
        endpoint.reaches("HEALTHY")
        more_answers(counts)
    assert (failures(counts), endpoint.pod_ids([US, EU])) == ({}, pods)
