"""How often the canary analysis rolls back a good revision, and how soon a bad one. Prints Markdown."""

import argparse
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from inferfleet.model.api.settings import Timings
from inferfleet_bench.analysis_rollouts import READ_SECONDS, RULES, Outcomes, Plan, simulate
from inferfleet_bench.analysis_traffic import Wander, World

RATES = (2, 20, 200)
HOLDS = (60, 120, 300, 600)
NOISY = World(heavy_tails=True, shared=Wander(0.5, 60), per_pod=Wander(0.2, 30))

EQUAL = {
    "Equal, 0.1% errors": World(),
    "Equal, 2% errors": World(0.02, 0.02),
    "Equal, heavy-tailed and correlated latency": NOISY,
}
BORDERLINE = {
    "Harmless: 0.4% errors, 1.1x latency": (World(canary_errors=0.004, slowdown=1.1), 200),
    "Equal, but single pods drift 30% for minutes": (replace(NOISY, per_pod=Wander(0.3, 120)), 20),
}
BROKEN = {"20% errors": World(canary_errors=0.2), "100% errors": World(canary_errors=1.0)}
SUBTLE = {"5% errors": World(canary_errors=0.05), "1.5x latency": World(slowdown=1.5)}
HEAVY = "1.5x latency, heavy-tailed and correlated"
OTHERS = {
    HEAVY: replace(NOISY, slowdown=1.5),
    "The same, on an engine that does not time tokens": replace(NOISY, slowdown=1.5, timed_tokens=False),
    "20% errors, only at full load": World(canary_errors=0.2, only_at_full_load=True),
}


@dataclass
class Bench:
    plan: Plan
    runs: int
    seed: int
    targets: list[tuple[str, str, bool]] = field(default_factory=list)

    def run(self, name: str, world: World, rate: int, plan: Plan | None = None) -> dict[str, Outcomes]:
        return simulate(world, rate, plan or self.plan, self.runs, zlib.crc32(f"{self.seed} {name} {rate}".encode()))

    def good_revisions(self) -> None:
        _head("Good revisions rolled back", ["Case", "Requests/s", *RULES])
        cases = [(name, world, rate) for name, world in EQUAL.items() for rate in RATES]
        worst = 0.0
        for name, world, rate in [*cases, *((name, *case) for name, case in BORDERLINE.items())]:
            outcomes = self.run(name, world, rate)
            _row([name, rate, *(f"{one.rolled_back:.1%}" for one in outcomes.values())])
            if name in EQUAL:
                worst = max(worst, outcomes["inferfleet"].rolled_back)
        self.targets.append(("Equal versions are rolled back in at most 1%", f"{worst:.1%} at worst", worst <= 0.01))

    def bad_revisions(self) -> None:
        _head(
            "Bad revisions: share rolled back, median seconds until cut, mean failed requests",
            ["Case", "Requests/s", *RULES],
        )
        for name, world in (BROKEN | SUBTLE | OTHERS).items():
            for rate in RATES:
                outcomes = self.run(name, world, rate)
                _row([name, rate, *(_detection(one, world) for one in outcomes.values())])
                if (name, rate) == (HEAVY, 20):
                    caught = outcomes["inferfleet"].rolled_back
                    self.targets.append((f"{name}, at 20 requests/s: caught in 90%", f"{caught:.1%}", caught >= 0.9))
                if name in BROKEN and rate >= 20:
                    ours = outcomes["inferfleet"].failed_requests.mean()
                    for rule, factor in (("5 misses", 10), ("1 miss", 2)):
                        fewer = outcomes[rule].failed_requests.mean() / ours
                        target = f"{name} at {rate} requests/s: {factor}x fewer failed requests than with {rule}"
                        self.targets.append((target, f"{fewer:.1f}x", fewer >= factor))

    def holds(self) -> None:
        _head(
            "Caught before the first region reaches 100%, by hold", ["Case", "Requests/s", *(f"{h} s" for h in HOLDS)]
        )
        for name, world in SUBTLE.items():
            for rate in RATES:
                plans = [replace(self.plan, hold_seconds=hold, bake_seconds=0, first_wave_only=True) for hold in HOLDS]
                _row([name, rate, *(f"{self.run(name, world, rate, p)['inferfleet'].rolled_back:.1%}" for p in plans)])


def _detection(outcomes: Outcomes, world: World) -> str:
    parts = [f"{outcomes.rolled_back:.1%}"]
    if outcomes.rolled_back >= 0.5:
        parts.append(f"{np.median(np.nan_to_num(outcomes.stopped_after, nan=np.inf)):.0f} s")
    if world.canary_errors > world.stable_errors:
        parts.append(f"{outcomes.failed_requests.mean():.1f}")
    return ", ".join(parts)


def _head(title: str, columns: list[str]) -> None:
    print(f"\n### {title}\n")
    _row(columns)
    print("|---" * len(columns) + "|")


def _row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> int:
    timings = Timings()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="rollouts per case")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hold-seconds", type=int, default=int(timings.hold_seconds))
    parser.add_argument("--bake-seconds", type=int, default=int(timings.bake_seconds))
    parser.add_argument("--shift-seconds", type=float, default=10, help="from a failing verdict to no traffic")
    parser.add_argument("--only", choices=["good", "bad", "holds"], help="print one table")
    options = parser.parse_args()
    plan = Plan(options.hold_seconds, options.bake_seconds, options.shift_seconds)
    bench = Bench(plan, options.runs, options.seed)
    print(
        f"{options.runs} rollouts a case, seed {options.seed}. Holds of {plan.hold_seconds} s, a bake of "
        f"{plan.bake_seconds} s, {READ_SECONDS} s to read metrics and {plan.shift_seconds:g} s to shift traffic."
    )
    for name, table in {"good": bench.good_revisions, "bad": bench.bad_revisions, "holds": bench.holds}.items():
        if options.only in (None, name):
            table()
    if bench.targets:
        _head("Targets", ["Target", "Measured", "Result"])
    for target, measured, met in bench.targets:
        _row([target, measured, "met" if met else "missed"])
    return 0 if all(met for _, _, met in bench.targets) else 1


if __name__ == "__main__":
    sys.exit(main())
