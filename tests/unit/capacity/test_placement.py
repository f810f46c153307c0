"""Placement's stories: what suits, what is reserved, staying and leaving."""

from dataclasses import replace

import pytest

from inferfleet.decide.control.placement.need import Need, need_of
from inferfleet.decide.control.placement.ranking import Candidate, place
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.pod import Toleration
from inferfleet.model.api.spec import Spec
from inferfleet.model.state.placement import Placed
from tests.unit.capacity.clusters import CATALOGUE, GPU, inventory, node, only, pod, pool

ONE, ANYWHERE = Need(capacity_type="on-demand"), Placement()
CHEAP = Candidate("us-east-1", inventory(pools=[pool(only("g4dn.xlarge", "g5.12xlarge"))]), Need())
DEAR = Candidate("eu-west-1", inventory(pools=[pool(only("g5.xlarge"))]), Need())
HERE, THERE = CHEAP.region, DEAR.region
TEAM = {"key": "team", "value": "a", "effect": "NoSchedule"}


def outcome(need, found, placement=ANYWHERE, **candidate):
    decision = place(placement, [Candidate(HERE, found, need, **candidate)], None, 0)
    return decision.rejections.get(HERE) or decision.offers[0]


def step(placed, now, here=None, there=None, need=ONE, placement=ANYWHERE):
    candidates = [replace(CHEAP, need=need, **(here or {})), replace(DEAR, need=need, **(there or {}))]
    return place(placement, candidates, placed and Placed.model_validate_json(placed.model_dump_json()), now)


def regions(decision):
    return [one.region for one in decision.placed.chosen], [one.region for one in decision.placed.leaving]


def test_a_spec_gives_the_need():
    spec = Spec(image="lmsysorg/sglang:v0.5.19", capacity_type="on-demand", resources={"requests": {"memory": "32Gi"}})
    choice = outcome(need_of(spec, 1), inventory(pools=[pool()]))
    assert (choice.instance_types, choice.cost_per_hour) == (["g5.12xlarge"], 6)
    assert choice.suitable_types == ["g5.12xlarge", "p5.48xlarge"]


def test_when_nothing_suits_each_cause_is_named():
    why = outcome(
        replace(ONE, needs_ampere=True), inventory(pools=[pool()]), Placement(minimum_ram_gb=16, minimum_vram_gb=81)
    )
    assert "g5g.xlarge: another architecture" in why
    assert "too little VRAM" in why
    assert "older than Ampere" in outcome(replace(ONE, needs_ampere=True), inventory([node("g4dn.xlarge")]))
    assert outcome(ONE, inventory(pools=None)).endswith("can launch none; its NodePools cannot be listed")


def test_a_type_that_the_catalogue_lacks_is_judged_by_what_is_known():
    found = inventory([node("p3.2xlarge", allocatable={GPU: "1"})])
    assert outcome(ONE, found).cost_per_hour is None
    assert "older than Ampere" in outcome(replace(ONE, needs_ampere=True), found)
    assert "unknown VRAM" in outcome(ONE, found, Placement(minimum_vram_gb=8))


@pytest.mark.parametrize(
    "found", [inventory([node("g5.xlarge", taints=[TEAM])]), inventory(pools=[pool(taints=[TEAM])])]
)
def test_a_taint_needs_a_toleration(found):
    assert "taint" in outcome(replace(ONE, tolerations=(Toleration(key="team", value="b"),)), found)
    assert outcome(replace(ONE, tolerations=(Toleration(key="team", value="a"),)), found).uses


@pytest.mark.parametrize(
    ("selector", "types"),
    [
        ({"eks.amazonaws.com/instance-gpu-name": "h100"}, ["p5.48xlarge"]),
        ({"team": "a", "tier": "y", "topology.kubernetes.io/zone": "b"}, ["g4dn.xlarge"]),
        ({"team": "b"}, None),
        ({"tier": "z"}, None),
        ({"unheard-of": "x"}, None),
        ({"topology.kubernetes.io/zone": "c"}, None),
        ({"own": "yes"}, ["g5.xlarge"]),
    ],
)
def test_the_node_selector_applies_to_nodes_and_to_pools(selector, types):
    found = inventory(
        [node("g5.xlarge", labels={"own": "yes"})], pools=[pool(("tier", "In", "x", "y"), labels={"team": "a"})]
    )
    assert getattr(outcome(replace(ONE, node_selector=selector), found), "instance_types", None) == types


def test_the_preferred_type_wins_where_it_fits():
    need = replace(ONE, preferred_type="g5.xlarge")
    assert outcome(need, inventory(pools=[pool()])).instance_types == ["g5.xlarge"]
    assert outcome(need, CHEAP.inventory).instance_types == ["g4dn.xlarge"]


def test_new_nodes_come_after_cheaper_free_gpus_and_before_dearer_ones():
    found = inventory([node("g4dn.xlarge"), node("p5.48xlarge")], pools=[pool(only("g5.xlarge"))])
    choice = outcome(replace(ONE, replicas=4), found)
    assert [(use.instance_type, use.pods) for use in choice.uses] == [("g4dn.xlarge", 1), ("g5.xlarge", 3)]


def test_pods_per_node_can_be_limited():
    found = inventory([node("g5.12xlarge")])
    assert outcome(replace(ONE, replicas=2), found).cost_per_hour == 3
    assert "no room" in outcome(replace(ONE, replicas=2, max_pods_per_node=1), found)


def test_two_pools_together_hold_what_neither_could():
    found = inventory(pools=[pool(only("g5.xlarge"), name=name, limits={GPU: 3}) for name in "ab"])
    assert [(use.pool, use.pods) for use in outcome(replace(ONE, replicas=5), found).uses] == [("a", 3), ("b", 2)]
    assert "no room for 7 x 1 GPUs" in outcome(replace(ONE, replicas=7), found)


def test_the_parts_of_mixed_share_a_pools_limit():
    found = inventory(pools=[pool(only("g5.xlarge"), limits={GPU: 4})])
    choice = outcome(Need(replicas=4, capacity_type="mixed"), found)
    assert ([(use.capacity, use.pods) for use in choice.uses], choice.cost_per_hour) == (
        [("on-demand", 1), ("spot", 3)],
        1.75,
    )
    assert "no room" in outcome(Need(replicas=5, capacity_type="mixed"), found)


@pytest.mark.parametrize(
    ("found", "limit"),
    [
        (inventory([node("g5.12xlarge")]), None),
        (inventory([node("g5.12xlarge")], None), None),
        (inventory(pools=[pool(limits={GPU: 4})]), None),
        (inventory(pools=[pool()]), 4),
    ],
)
def test_two_placements_cannot_both_take_the_last_gpus(found, limit):
    first = outcome(replace(ONE, replicas=3), found, gpu_limit=limit)
    assert isinstance(outcome(replace(ONE, replicas=2), found, gpu_limit=limit, reserved=first.uses), str)
    assert outcome(ONE, found, gpu_limit=limit, reserved=first.uses).uses


def test_pending_pods_and_large_weights_delay_a_launch():
    found = inventory(pods=[pod(None, 1, "Pending")], pools=[pool()])
    assert outcome(replace(ONE, model_bytes=50 * 10**9), found).ready_seconds == 300 + 180 + 500


def test_an_endpoint_at_zero_needs_room_to_wake_and_one_without_gpus_needs_none():
    full = node("g5.xlarge")
    assert "no room" in outcome(replace(ONE, replicas=0), inventory([full], [pod(full, 1)]))
    assert outcome(Need(gpus_per_pod=0), None, gpu_limit=0).suitable_types == []


def test_prices_a_full_cluster_a_cordon_and_growth_move_nothing():
    placed = step(None, 0).placed
    bargain = inventory(pools=[pool()], catalogue=CATALOGUE.model_copy(update={"on_demand": {"g5.xlarge": 0.01}}))
    here = {"inventory": inventory(), "enabled": False, "health": "degraded", "gpu_limit": 0}
    assert regions(step(None, 1, there={"inventory": bargain})) == ([THERE], [])
    assert step(placed, 9999, here, {"inventory": bargain}, replace(ONE, replicas=5)).placed == placed


def test_a_new_hardware_need_changes_types_and_moves_only_if_it_must():
    placed = step(None, 0).placed
    [choice] = step(placed, 1, placement=Placement(minimum_vram_gb=24)).placed.chosen
    assert (choice.region, choice.suitable_types) == (HERE, ["g5.12xlarge"])
    only_t4 = {"inventory": inventory([node("g4dn.xlarge")])}
    assert regions(step(placed, 1, only_t4, placement=Placement(minimum_vram_gb=24))) == ([THERE], [HERE])


def test_a_drained_region_serves_until_the_new_one_does():
    draining = {"health": "draining", "serving": True}
    moved = step(step(None, 0).placed, 1, draining)
    assert regions(moved) == regions(step(moved.placed, 2, draining)) == ([THERE], [HERE])
    done = step(moved.placed, 3, draining, {"serving": True})
    assert regions(done) == regions(step(done.placed, 4, there={"serving": True})) == ([THERE], [])


def test_a_region_with_no_replacement_is_kept():
    decision = step(step(None, 0).placed, 1, {"health": "draining"}, {"enabled": False})
    assert (regions(decision), decision.missing) == (([HERE], []), 1)
    assert decision.rejections == {HERE: "the cluster is draining", THERE: "the cluster is cordoned"}


def test_with_fewer_regions_the_serving_one_stays():
    both = step(None, 0, placement=Placement(regions=2)).placed
    assert regions(step(both, 1, there={"serving": True})) == ([THERE], [])


@pytest.mark.parametrize(
    ("trouble", "patience"),
    [({"health": "unavailable", "health_since": 100}, 300), ({"unschedulable_since": 100}, 600)],
)
def test_only_lasting_trouble_moves_an_endpoint(trouble, patience):
    placed = step(None, 0).placed
    assert regions(step(placed, 99 + patience, trouble)) == ([HERE], [])
    assert regions(step(placed, 100 + patience, trouble)) == ([THERE], [HERE])


def test_two_regions_that_cannot_schedule_are_tried_ever_more_rarely():
    placed, moves = step(None, 0).placed, [0]
    for now in range(60, 86400, 60):
        stuck = {"unschedulable_since": moves[-1]}
        after = step(placed, now, stuck, stuck).placed
        if after.chosen[0].region != placed.chosen[0].region:
            moves.append(now)
        placed = after
    assert moves[1:3] == [600, 2400]
    assert len(moves) <= 13


def test_a_shunned_region_is_better_than_an_outage():
    moved = step(step(None, 0).placed, 600, {"unschedulable_since": 0}).placed
    assert "left lately" in step(moved, 700).rejections[HERE]
    assert regions(step(moved, 1000, there={"health": "unavailable", "health_since": 700})) == ([HERE], [THERE])
