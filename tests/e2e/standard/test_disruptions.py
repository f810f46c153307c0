from inferfleet.model import kinds
from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.evictions import budget_counts, evict
from tests.e2e.harness import V1, V2


def test_a_drain_in_the_middle_of_a_rollout_takes_one_of_two_pods_at_a_time(fleet):
    endpoint = fleet.serving(replicas=2, env={"SIM_STARTUP_SECONDS": 3})
    steps = [{"weight": 50, "hold_seconds": 0, "approve": True}]
    endpoint.write({"image": V2}, rollout={"steps": steps}).reaches_phase("awaiting_approval")
    until(lambda: endpoint.images() == [V1, V2])
    budget_counts(endpoint, healthy=2, allowed=1)
    first, second = endpoint.pods()
    assert (evict(fleet, first), evict(fleet, second)) == (True, False)
    until(lambda: evict(fleet, second), every=0.5)


def test_a_lone_replica_is_kept_while_it_loads_and_while_it_serves(fleet):
    endpoint = fleet.endpoint(env={"SIM_STARTUP_SECONDS": 4}).write()
    (pod,) = until(lambda: [pod for pod in endpoint.pods() if pod["status"]["phase"] == "Running"])
    budget_counts(endpoint, healthy=0, allowed=0)
    assert not evict(fleet, pod)
    endpoint.reaches("HEALTHY")
    with endpoint.load() as counts:
        budget_counts(endpoint, healthy=1, allowed=0)
        assert not evict(fleet, pod)
    assert failures(counts) == {}


def test_a_lone_replica_that_failed_for_good_blocks_no_drain(fleet):
    endpoint = fleet.serving()
    (pod,) = endpoint.pods()
    endpoint.steer(pod, SIM_CRASH=7)
    until(lambda: endpoint.objects(kinds.BUDGET)[0]["spec"]["minAvailable"] == 0)
    # The API refuses an eviction that races with a change of the pod or the budget, and a drain then asks again.
    assert until(lambda: evict(fleet, pod), 10)
