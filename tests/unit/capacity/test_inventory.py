"""What a cluster's objects say of its GPUs."""

import pytest

from inferfleet.model.quantities import quantity, requested
from inferfleet.model.state.catalogue import Catalogue
from inferfleet.model.state.inventory import Inventory
from inferfleet_sandbox.standins.nodes import nodes as sandbox_nodes
from tests.unit.capacity.clusters import CATALOGUE, GPU, MACHINES, inventory, node, only, pod, pool


@pytest.mark.parametrize(
    ("written", "value"),
    [("250m", 0.25), ("1500000n", 0.0015), ("2Ki", 2048), ("1.5G", 1.5e9), ("1e3", 1000), ("1E", 1e18), (4, 4)],
)
def test_quantities(written, value):
    assert quantity(written) == value


def test_a_malformed_quantity_is_an_error():
    with pytest.raises(ValueError, match="not a quantity"):
        quantity("1 GB")


def test_sidecars_add_to_a_request_and_other_init_containers_do_not():
    one = pod(None, 2)
    one["spec"]["initContainers"] = [{"resources": {"limits": {GPU: "2"}}}]
    assert requested(one, GPU) == 2
    one["spec"]["initContainers"][0]["restartPolicy"] = "Always"
    assert requested(one, GPU) == 4


def test_free_gpus_are_counted_per_schedulable_node():
    first, second = node("g5.12xlarge"), node("g5.12xlarge")
    out = [node("g5.12xlarge", ready=False), node("g5.12xlarge", unschedulable=True)]
    found = inventory([first, second, *out], [pod(first, 3), pod(second, 4, "Succeeded"), pod(None, 2, "Pending")])
    offer = found.types["g5.12xlarge"].offers["on-demand"]
    assert [(group.count, group.free) for group in offer.nodes] == [(2, [1, 4])]
    assert (offer.price, found.pending["nvidia"]) == (6, 2)
    assert Inventory.model_validate_json(found.model_dump_json()) == found


def test_without_pods_free_gpus_are_unknown():
    found = inventory([node("g5.xlarge"), node("g5.xlarge")], None)
    assert [(group.count, group.free) for group in found.types["g5.xlarge"].offers["on-demand"].nodes] == [(2, None)]
    assert found.pending is None


def test_neuron_cores_occupy_whole_devices():
    one = node("inf2.24xlarge", allocatable={"aws.amazon.com/neuron": "6", "aws.amazon.com/neuroncore": "12"})
    found = inventory([one], [pod(one, 3, resource="aws.amazon.com/neuroncore")])
    assert found.types["inf2.24xlarge"].offers["on-demand"].nodes[0].free == [4]


@pytest.mark.parametrize(("flavour", "name"), [("auto-mode", "a10g"), ("karpenter", "a10g"), ("managed", None)])
def test_nodes_count_from_their_labels_with_no_catalogue(flavour, name):
    found = inventory(sandbox_nodes("us-east-1", 0, flavour, 16), catalogue=Catalogue())
    assert set(found.types) == {"g5.48xlarge", "inf2.48xlarge"}
    stock = found.types["g5.48xlarge"]
    assert (stock.machine.gpus, stock.machine.gpu_name) == (8, name)
    assert {capacity: offer.price for capacity, offer in stock.offers.items()} == {"on-demand": None, "spot": None}


def test_feature_discovery_labels_describe_a_node():
    labels = {"nvidia.com/gpu.product": "NVIDIA-L40S", "nvidia.com/gpu.memory": "46068"}
    stock = inventory([node("own.box", None, labels=labels, allocatable={GPU: "2"})]).types["own.box"]
    assert (stock.machine.gpu_mib, stock.machine.compute_capability, list(stock.offers)) == (46068, 8.9, ["other"])


@pytest.mark.parametrize(
    ("requirement", "types"),
    [
        (("eks.amazonaws.com/instance-category", "In", "c", "m", "r"), set()),
        (("karpenter.k8s.aws/instance-family", "In", "g5"), {"g5.xlarge", "g5.12xlarge"}),
        (("karpenter.k8s.aws/instance-generation", "Lt", "5"), {"g4dn.xlarge"}),
        (("eks.amazonaws.com/instance-gpu-memory", "Gt", "22888"), {"p5.48xlarge"}),
        (("eks.amazonaws.com/instance-gpu-count", "Gte", "4"), {"g5.12xlarge", "p5.48xlarge"}),
        (("kubernetes.io/arch", "NotIn", "amd64"), {"g5g.xlarge"}),
        (("karpenter.k8s.aws/instance-gpu-name", "DoesNotExist"), set()),
        (("karpenter.k8s.aws/instance-accelerator-name", "Exists"), set()),
        (("karpenter.sh/capacity-type", "In", "reserved"), set()),
        (("topology.kubernetes.io/zone", "In", "c"), set()),
        (("karpenter.k8s.aws/instance-hypervisor", "In", "nitro"), set(MACHINES)),
    ],
)
def test_a_pool_launches_what_its_requirements_admit(requirement, types):
    assert set(inventory(pools=[pool(requirement)]).types) == types


def test_a_pool_launches_only_what_the_region_offers():
    assert set(
        inventory(pools=[pool()], catalogue=CATALOGUE.model_copy(update={"zones": {"g5.xlarge": ["a"]}})).types
    ) == {"g5.xlarge"}


def test_static_and_broken_pools_launch_nothing():
    broken = pool(name="broken") | {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    assert inventory(pools=[pool(replicas=0), broken]).types == {}


def test_the_tightest_limit_bounds_a_pool():
    limited = pool(only("g5.xlarge"), limits={"cpu": 100, GPU: "8", "memory": "1Ti"}, used={"cpu": "4", GPU: "1"})
    found = inventory(pools=[limited]).pools["gpu"]
    assert [found.could_launch(MACHINES[name], GPU) for name in ("g5.xlarge", "g5.12xlarge", "p5.48xlarge")] == [
        7,
        1,
        0,
    ]


def test_what_could_not_be_seen_is_said():
    assert "NodePools" in inventory(pools=None).blind_spot
    assert "instance types" in inventory(pools=[pool()], catalogue=Catalogue()).blind_spot
    assert inventory(pools=[pool()]).blind_spot is None
