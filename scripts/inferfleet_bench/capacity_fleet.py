"""A large made-up fleet, for timing placement."""

import random

from inferfleet.decide.control.placement.need import Need
from inferfleet.decide.control.placement.ranking import Candidate
from inferfleet.model.state.inventory import COMPUTE_CAPABILITY, Capacity, Inventory, Machine, Nodes, Offer, Pool, Stock

CARDS = {"t4": 16384, "a10g": 22888, "l40s": 45776, "a100": 40960, "h100": 81920}
CAPACITIES: dict[Capacity, float] = {"on-demand": 1.0, "spot": 0.4}


def fleet(regions: int, types: int, seed: int) -> list[Candidate]:
    """Every type is sold both ways and is in a pool with limits, and one offer in ten has nodes."""
    rng = random.Random(seed)
    return [Candidate(f"xx-region-{index}", _inventory(rng, types), Need()) for index in range(regions)]


def _inventory(rng: random.Random, types: int) -> Inventory:
    pools = {name: Pool(headroom={"cpu": 2000, "nvidia.com/gpu": rng.choice([16, 64])}) for name in ("a", "b")}
    stocks = {}
    for index in range(types):
        card, gpus = rng.choice(list(CARDS)), rng.choice([1, 1, 4, 8])
        machine = Machine(
            accelerator="nvidia",
            gpus=gpus,
            gpu_name=card,
            gpu_mib=CARDS[card],
            compute_capability=COMPUTE_CAPABILITY[card],
            architecture="amd64",
            cpus=gpus * rng.choice([4, 8, 24]),
            ram_mib=gpus * rng.choice([16, 32, 96]) * 1024,
        )
        offers = {}
        for capacity, factor in CAPACITIES.items():
            free = [rng.randint(0, gpus) for _ in range(4)]
            labels = {"kubernetes.io/os": "linux"}
            offers[capacity] = Offer(
                price=round(gpus * factor * rng.uniform(0.5, 8), 3),
                nodes=[Nodes(labels=labels, count=len(free), gpus=gpus, free=free)] if rng.random() < 0.1 else [],
                pools=[rng.choice(list(pools))],
            )
        stocks[f"g{index}.xlarge"] = Stock(machine=machine, offers=offers)
    return Inventory(types=stocks, pools=pools, pending={})
