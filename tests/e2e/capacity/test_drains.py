from inferfleet_sandbox.load import failures
from inferfleet_sandbox.remote import until
from tests.e2e.evictions import budget_counts, cordoned, evict


def test_a_lone_replica_is_drained_once_a_standby_serves(fleet):
    endpoint = fleet.serving(env={"SIM_STARTUP_SECONDS": 2})
    (pod,) = endpoint.pods()
    budget_counts(endpoint, healthy=1, allowed=0)
    with endpoint.load() as counts, cordoned(fleet, pod["spec"]["nodeName"]):
        assert not evict(fleet, pod)
        until(lambda: evict(fleet, pod), every=0.5)
        until(lambda: len(ids := endpoint.pod_ids()) == 1 and pod["metadata"]["uid"] not in ids)
    assert failures(counts) == {}
    endpoint.has_ready(1)


def test_a_drain_ends_even_if_no_standby_finds_a_node(fleet):
    endpoint = fleet.endpoint(node_selector={"kubernetes.io/hostname": "gpu-0"}, startup_timeout_seconds=8)
    endpoint.write(rollout={"surge_wait_seconds": 1}).reaches("HEALTHY")
    (pod,) = endpoint.pods()
    budget_counts(endpoint, healthy=1, allowed=0)
    with cordoned(fleet, "gpu-0"):
        until(lambda: len(endpoint.pods()) == 2)
        assert not evict(fleet, pod)
        until(lambda: evict(fleet, pod), every=0.5)
    endpoint.has_ready(1)


def test_a_drain_ends_even_if_the_first_pods_replacement_finds_no_node(fleet):
    endpoint = fleet.endpoint(replicas=2, node_selector={"kubernetes.io/hostname": "gpu-0"}, startup_timeout_seconds=5)
    endpoint.write(rollout={"surge_wait_seconds": 0}).reaches("HEALTHY")
    first, second = endpoint.pods()
    with cordoned(fleet, "gpu-0"):
        until(lambda: evict(fleet, first))
        assert not evict(fleet, second)
        until(lambda: evict(fleet, second), every=0.5)
