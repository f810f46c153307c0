"""How long placement takes, and what a day of autoscaling on spot costs. Prints Markdown."""

import argparse
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean, median

from inferfleet.decide.control.placement.need import Need
from inferfleet.decide.control.placement.ranking import place
from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.placement import Placement
from inferfleet_bench.capacity_day import DAY, TICK, WAIT_SECONDS, Outcome, World, arrivals, autoscaled, fixed
from inferfleet_bench.capacity_fleet import fleet

TUNING_SEEDS = range(8)
SEEDS = range(1000, 1020)
OTHER_WORLD_SEEDS = SEEDS[:5]
PLACEMENT_MS, COST_RATIO, SERVED = 50, 0.5, 0.995

TIGHT = {"type": "ongoing_requests", "target": 24}

NEEDS = {
    "8 replicas, every type suits": Need(replicas=8),
    "8 replicas, `mixed`": Need(replicas=8, capacity_type="mixed"),
    "8 replicas, a node selector": Need(replicas=8, node_selector={"kubernetes.io/os": "linux"}),
    "2 gangs of 2 x 8 GPUs, Ampere": Need(replicas=2, pods_per_replica=2, gpus_per_pod=8, needs_ampere=True),
    "1,000 replicas, which fit nowhere": Need(replicas=1000),
}
OTHER_WORLDS = {
    "None": World(),
    "20% interrupted per hour": World(interruptions_per_hour=0.2),
    "The outage takes every spot pod at once": World(reclaimed=1, reclaim_seconds=0),
    "The model loads in 10 minutes": World(load_seconds=600),
    "Bursts double the load": World(burst_size=1),
    "Spot at 70% of on-demand": World(spot_price=0.7),
    "Flat load, no bursts": World(trough=1, bursts=0),
    "A replica holds 16 requests, not 32": World(slots=16, peak_rate=30),
    "A fifth of the load": World(peak_rate=12),
}


def policy(**changes: object) -> Autoscaling:
    return Autoscaling.model_validate({"max_replicas": 100, **changes}).for_engine("vllm")


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def ratio(days: Sequence[Outcome], baseline: Sequence[Outcome]) -> float:
    return sum(day.cost for day in days) / sum(day.cost for day in baseline)


def served(days: Sequence[Outcome]) -> float:
    return 1 - sum(day.unserved for day in days) / sum(day.demand for day in days)


def time_placement() -> float:
    """In processor time, which other work on the machine disturbs least. Returns the slowest median."""
    candidates, placement, rows, medians = fleet(30, 100, seed=1), Placement(regions=3), [], []
    for name, need in NEEDS.items():
        runs, needing = [], [replace(one, need=need) for one in candidates]
        for _ in range(21):
            started = time.process_time()
            place(placement, needing, None, 0)
            runs.append(1000 * (time.process_time() - started))
        medians.append(median(runs))
        rows.append([name, f"{medians[-1]:.1f}", f"{max(runs):.1f}"])
    table("Placement over 30 regions of 100 instance types", ["Need", "Median, ms", "Slowest of 21, ms"], rows)
    return max(medians)


def simulate(
    world: World, seeds: Sequence[int], rule: Autoscaling, *, mixed: bool, wait: float = WAIT_SECONDS
) -> list[Outcome]:
    return [autoscaled(world, arrivals(world, seed), seed, rule, mixed=mixed, wait=wait) for seed in seeds]


def peak_sized(world: World, seeds: Sequence[int]) -> list[Outcome]:
    return [fixed(world, arrivals(world, seed)) for seed in seeds]


def compare() -> tuple[list[Outcome], list[Outcome]]:
    baseline, mixed = peak_sized(World(), SEEDS), simulate(World(), SEEDS, policy(), mixed=True)
    ways = {
        "Fixed on-demand, sized for the peak": baseline,
        "Autoscaled, on-demand only": simulate(World(), SEEDS, policy(), mixed=False),
        "Autoscaled, `mixed`": mixed,
        "Autoscaled, `mixed`, target 24": simulate(World(), SEEDS, policy(metrics=[TIGHT]), mixed=True),
    }
    header = ["Policy", "USD a day", "Of fixed", "Served", "Worst day", "Unserved a day", "Time sampling fast"]
    rows = (
        [
            name,
            f"{fmean(day.cost for day in days):.0f}",
            f"{ratio(days, baseline):.1%}",
            f"{served(days):.2%}",
            f"{min(day.served for day in days):.2%}",
            f"{fmean(day.unserved for day in days):,.0f}",
            f"{fmean(day.fast_ticks for day in days) * TICK / DAY:.0%}",
        ]
        for name, days in ways.items()
    )
    table(f"{len(SEEDS)} days of {fmean(day.demand for day in mixed) / 1e6:.1f} million requests", header, rows)
    return baseline, mixed


def other_world(name: str, world: World) -> list[str]:
    days = simulate(world, OTHER_WORLD_SEEDS, policy(), mixed=True)
    cost, share = ratio(days, peak_sized(world, OTHER_WORLD_SEEDS)), served(days)
    return [name, f"{cost:.1%}, {verdict(cost <= COST_RATIO)}", f"{share:.2%}, {verdict(share >= SERVED)}"]


def tune() -> None:
    baseline = peak_sized(World(), TUNING_SEEDS)

    def row(name: str, rule: Autoscaling, wait: float = WAIT_SECONDS) -> list[str]:
        days = simulate(World(), TUNING_SEEDS, rule, mixed=True, wait=wait)
        return [name, f"{ratio(days, baseline):.1%}", f"{served(days):.2%}", f"{min(one.served for one in days):.2%}"]

    rows = []
    for target in (12, 16, 20, 24, 28):
        rows.append(row(f"target {target}", policy(metrics=[{"type": "ongoing_requests", "target": target}])))
    # At the default target the headroom hides what the timings do.
    for field, values in {"look_back_seconds": (10, 30, 60, 120), "upscale_delay_seconds": (0, 10, 30, 60)}.items():
        rows += [row(f"target 24, {field} {value}", policy(metrics=[TIGHT], **{field: value})) for value in values]
    rows += [row(f"target 24, spot wait {wait} s", policy(metrics=[TIGHT]), wait) for wait in (30, 120, 300)]
    table("One setting at a time, on the tuning seeds", ["Setting", "Of fixed", "Served", "Worst day"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="compare settings, on seeds that the report does not use")
    if parser.parse_args().tune:
        tune()
        return
    slowest = time_placement()
    baseline, mixed = compare()
    rows = (other_world(name, world) for name, world in OTHER_WORLDS.items())
    table(
        f"`mixed` under other assumptions, {len(OTHER_WORLD_SEEDS)} days each", ["Change", "Of fixed", "Served"], rows
    )
    cost, share, good = ratio(mixed, baseline), served(mixed), sum(day.served >= SERVED for day in mixed)
    targets = [
        [
            f"Placement in at most {PLACEMENT_MS} ms",
            f"{slowest:.1f} ms, the slowest median",
            verdict(slowest <= PLACEMENT_MS),
        ],
        ["At most half the cost of fixed replicas", f"{cost:.1%}", verdict(cost <= COST_RATIO)],
        [
            f"At least {SERVED:.1%} of demand served",
            f"{share:.2%}; on {good} of {len(mixed)} days",
            verdict(share >= SERVED),
        ],
    ]
    table("Targets", ["Target", "Measured", "Result"], targets)


if __name__ == "__main__":
    main()
