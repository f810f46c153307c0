"""Placement beside an exhaustive search that shares no code with it, from Kubernetes objects on."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pytest

from inferfleet.decide.control.placement.need import Need
from inferfleet.decide.control.placement.ranking import Candidate, place
from inferfleet.model.api.placement import Placement
from tests.unit.capacity.clusters import CATALOGUE, GPU, MACHINES, inventory, node, only, pod, pool

VRAM = {"t4": 16, "t4g": 16, "a10g": 24, "h100": 80}
CAPACITIES = ("on-demand", "spot")
SEEDS = 1500


class ClusterDeployment(NamedTuple):
    candidate: Candidate
    prices: dict
    nodes: list
    launchable: list
    limit: float
    counted: bool


def random_site(rng, region, mixed):
    # `mixed` plans its two parts one after the other, which is exact only while they share no bound.
    prices = {
        (name, capacity): round(machine.gpus * rng.uniform(0.2, 3), 4)
        for name, machine in MACHINES.items()
        for capacity in CAPACITIES
        if mixed or rng.random() < 0.85
    }
    by_capacity = [{name: price for (name, of), price in prices.items() if of == capacity} for capacity in CAPACITIES]
    catalogue = CATALOGUE.model_copy(update={"on_demand": by_capacity[0], "spot": by_capacity[1]})
    counted, nodes, objects, pods = mixed or rng.random() < 0.8, [], [], []
    for name in rng.choices(list(MACHINES), k=rng.randint(0, 6)):
        capacity, used = rng.choice(CAPACITIES), rng.randint(0, MACHINES[name].gpus) * rng.randint(0, 1)
        nodes.append((name, capacity, MACHINES[name].gpus - used * counted))
        objects.append(node(name, capacity))
        pods.append(pod(objects[-1], used))
    types, capacities = rng.sample(list(MACHINES), rng.randint(0, 4)), rng.sample(CAPACITIES, rng.randint(1, 2))
    limit = math.inf if mixed else rng.choice([math.inf, 0, 2, 4, 8, 16])
    limits = None if limit == math.inf else {GPU: limit}
    pools = [pool(only(*types), ("karpenter.sh/capacity-type", "In", *capacities), limits=limits)]
    candidate = Candidate(
        region,
        inventory(objects, pods if counted else None, pools, catalogue),
        health=rng.choice(["ready"] * 16 + ["degraded", "unavailable", "draining", "unknown"]),
        enabled=rng.random() < 0.9,
        tags=rng.choice([{}, {"tier": "a"}, {"tier": "a"}, {"tier": "b"}]),
        gpu_limit=rng.choice([None, None, 8, 16]),
        committed_gpus=rng.randint(0, 4),
        weights_cached=rng.random() < 0.3,
        need=Need(),
    )
    return ClusterDeployment(candidate, prices, nodes, list(itertools.product(types, capacities)), limit, counted)


def suits(name, need, placement):
    machine = MACHINES[name]
    return (
        machine.gpus >= need.gpus_per_pod
        and machine.architecture == (placement.architecture or "amd64")
        and VRAM[machine.gpu_name] * need.gpus_per_pod >= (placement.minimum_vram_gb or 0)
        and machine.ram_mib / 1024 >= (placement.minimum_ram_gb or 0)
        and not (need.needs_ampere and machine.gpu_name in ("t4", "t4g"))
    )


def plans(site, need, types, capacities, pods):
    """Every way of putting pods on the nodes, with the rest on new nodes of one type: (cost, wait)."""
    each = need.gpus_per_pod
    nodes = [one for one in site.nodes if one[0] in types and one[1] in capacities]
    for counts in itertools.product(*(range(min(free // each, pods) + 1) for _, _, free in nodes)):
        here = sum(counts)
        unseen = here and not site.counted
        if here > pods or (unseen and here * each > sum(n[2] for n in site.nodes) - site.candidate.committed_gpus):
            continue
        cost = sum(
            site.prices.get((name, capacity), math.inf) * count * each / MACHINES[name].gpus
            for (name, capacity, _), count in zip(nodes, counts, strict=True)
            if count
        )
        if here == pods:
            yield cost, 300 * unseen
            continue
        for name, capacity in site.launchable:
            if name in types and capacity in capacities:
                new = math.ceil((pods - here) / (MACHINES[name].gpus // each))
                if new * MACHINES[name].gpus <= site.limit:
                    yield cost + new * site.prices.get((name, capacity), math.inf), 300 * unseen + 180


def mixed_plans(site, need, types):
    size = need.pods_per_replica
    for on_spot in range(need.replicas - 1, -1, -1):
        if spot := list(plans(site, need, types, ["spot"], on_spot * size)):
            rest = plans(site, need, types, ["on-demand"], (need.replicas - on_spot) * size)
            return [(a[0] + b[0], max(a[1], b[1])) for a, b in itertools.product(rest, spot)]
    return []


def best(site, need, placement):
    one, pods = site.candidate, need.replicas * need.pods_per_replica
    if (
        one.health != "ready"
        or not one.enabled
        or (placement.allowed_regions and one.region not in placement.allowed_regions)
        or not placement.required_tags.items() <= one.tags.items()
        or (one.gpu_limit is not None and one.committed_gpus + pods * need.gpus_per_pod > one.gpu_limit)
    ):
        return None
    suitable = [name for name in MACHINES if suits(name, need, placement)]
    models = [[name for name in suitable if MACHINES[name].gpu_name == model] for model in VRAM]
    found = []
    for types in models if need.pods_per_replica > 1 else [suitable]:
        if need.capacity_type == "mixed":
            found += mixed_plans(site, need, types)
        else:
            found += plans(site, need, types, [need.capacity_type] if need.capacity_type else CAPACITIES, pods)
    loading = 16 if one.weights_cached else 160
    figures = [(round(cost, 6), wait + loading) for cost, wait in found]
    return min(figures, key=lambda pair: pair[::-1] if placement.optimize == "time" else pair, default=None)


def test_placement_matches_brute_force():
    regions, seen = [f"us-east-{index}" for index in range(1, 6)], Counter()
    for seed in range(SEEDS):
        rng = random.Random(seed)
        need = Need(
            replicas=rng.randint(1, 7),
            gpus_per_pod=rng.choice([1, 1, 1, 2, 4]),
            pods_per_replica=rng.choice([1, 1, 1, 2]),
            needs_ampere=rng.random() < 0.3,
            capacity_type=rng.choice([None, "on-demand", "spot", "mixed"]),
        )
        mixed = need.capacity_type == "mixed"
        allowed = rng.choice([[], [], rng.sample(regions, 4)])
        placement = Placement(
            regions=rng.randint(1, 3),
            allowed_regions=allowed,
            preferred_regions=rng.sample(allowed or regions, rng.choice([0, 0, 1, 2])),
            required_tags=rng.choice([{}, {}, {}, {"tier": "a"}]),
            minimum_vram_gb=rng.choice([None, None, 24, 40]),
            minimum_ram_gb=rng.choice([None, None, 16, 100]),
            architecture=rng.choice([None] * 8 + ["amd64", "arm64"]),
            optimize="cost" if mixed else rng.choice(["cost", "time"]),
        )
        sites = [random_site(rng, region, mixed) for region in regions]
        expected = {site.candidate.region: figures for site in sites if (figures := best(site, need, placement))}
        preference = {region: index for index, region in enumerate(placement.preferred_regions)}
        step = -1 if placement.optimize == "time" else 1
        ranked = sorted((preference.get(region, 9), pair[::step], region) for region, pair in expected.items())

        decision = place(
            placement, rng.sample([replace(site.candidate, need=need) for site in sites], len(sites)), None, 0
        )

        assert [one.region for one in decision.offers] == [region for *_, region in ranked], seed
        assert decision.placed.chosen == decision.offers[: placement.regions], seed
        assert decision.rejections.keys() == set(regions) - expected.keys(), seed
        for offer in decision.offers:
            assert (offer.cost_per_hour or math.inf, offer.ready_seconds) == pytest.approx(expected[offer.region]), seed
            assert sum(use.pods for use in offer.uses) == need.replicas * need.pods_per_replica, seed
            assert all(suits(name, need, placement) for name in offer.suitable_types), seed
            seen["unknown price"] += offer.cost_per_hour is None
            seen["old and new nodes"] += len({use.pool for use in offer.uses}) > 1
            seen["gang"] += need.pods_per_replica > 1
            seen["mixed"] += mixed
        seen["a choice to make"] += len(expected) > placement.regions
    assert min(seen.values()) > 50, seen
