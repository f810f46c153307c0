"""False and true rollbacks when conversations stay on one revision, by the router's own split, counting and tests.

Each row is simulated twice on the same traffic: counted as the router counts, and with every request counted.
"""

import heapq
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from functools import partial

from inferfleet.decide.cluster.analysis.counters import Timed
from inferfleet.decide.cluster.analysis.meter import Interval
from inferfleet.decide.cluster.analysis.statistics import Tests, convicting, thresholds, weigh
from inferfleet.model.api.analysis import Analysis
from inferfleet.router.choice import by_weight
from inferfleet.router.counts import Counts, Tally, Timing
from inferfleet_bench import rig

RUNS, ROUTERS, SCRAPE_SECONDS, HOLD_SECONDS, WEIGHTS = 300, 2, 5, 300, (10, 50)
# A rollout over three regions judges each against a third of its budget.
REGIONS, ANALYSIS = 3, Analysis()


@dataclass(frozen=True)
class Case:
    rate: float
    """Requests a second."""
    poisoned: float = 0.02
    """The share of conversations of which every turn fails on any revision."""
    canary_errors: float = 0.001
    slowdown: float = 1


CASES = {
    "Equal": [Case(2), Case(20)],
    "20% errors": [Case(2, canary_errors=0.2), Case(20, canary_errors=0.2)],
    "1.5x slower": [Case(2, slowdown=1.5), Case(20, slowdown=1.5)],
}


def _interval(counts: list[Counts]) -> Interval:
    """Takes what the router pods have counted, and sets them back to nothing."""
    whole = Counts(*map(sum, zip(*map(astuple, counts), strict=True)))
    for one in counts:
        one.__init__()  # type: ignore[misc]
    return Interval(
        requests=whole.succeeded + whole.failed,
        errors=whole.failed,
        latency=Timed(whole.latency_seconds, whole.latency_count),
        first_token=Timed(whole.first_token_seconds, whole.first_token_count),
        per_token=Timed(whole.per_token_seconds, whole.per_token_count),
    )


def rolled_back(case: Case, by_conversation: bool, seed: int) -> bool:
    chance, limits, tests = random.Random(seed), thresholds(ANALYSIS, REGIONS), Tests()
    tallies, counts = [Tally() for _ in range(ROUTERS)], [[Counts() for _ in range(ROUTERS)] for _ in range(2)]
    turns: list[tuple[float, int, int, float, bool]] = []
    now, end = -1200.0, HOLD_SECONDS * len(WEIGHTS)
    while now < end:
        # Lengths are heavy-tailed, as agents make them, with a mean of about six turns.
        now += chance.expovariate(case.rate / 6)
        conversation, size, poisoned, at = (
            chance.getrandbits(32),
            chance.lognormvariate(0, 0.8),
            chance.random() < case.poisoned,
            now,
        )
        for turn in range(min(round(2 * chance.paretovariate(1.4)), 300)):
            heapq.heappush(turns, (at, conversation, turn, size, poisoned))
            at += chance.expovariate(1 / 10)
    last_arm: dict[int, int] = {}
    for look in range(SCRAPE_SECONDS, end + 1, SCRAPE_SECONDS):
        weight = WEIGHTS[(look - 1) // HOLD_SECONDS]
        while turns and turns[0][0] < look:
            at, conversation, turn, size, poisoned = heapq.heappop(turns)
            arm = by_weight([(0, weight), (1, 100 - weight)], conversation, seed) if at >= 0 else 1
            cold, last_arm[conversation] = last_arm.get(conversation) != arm, arm
            if at < 0:
                continue
            pod, known = chance.randrange(ROUTERS), conversation if by_conversation else None
            failed = poisoned or chance.random() < (0.001 if arm else case.canary_errors)
            tallies[pod].count(
                counts[arm][pod], "failed" if failed else "succeeded", known, answered_elsewhere=not poisoned
            )
            if not failed:
                # A cold cache reads all the turns so far, and a long context makes each token a little slower.
                slow, tokens = 1 if arm else case.slowdown, 2 + round(chance.expovariate(1 / 200))
                first = slow * size * (0.3 * (1 + turn / 4) if cold else 0.08) * chance.lognormvariate(0, 0.3)
                pace = slow * 0.025 * size**0.2 * chance.lognormvariate(0, 0.2)
                tallies[pod].time(
                    counts[arm][pod], Timing(first + pace * tokens, first, tokens), known, turn > 0, weight
                )
        tests = weigh(tests, _interval(counts[0]), _interval(counts[1]), ANALYSIS)
        if convicting(tests, limits):
            return True
    return False


def main() -> None:
    rows = []
    with ProcessPoolExecutor() as pool:
        for name, case in ((name, case) for name, cases in CASES.items() for case in cases):
            runs = RUNS * 4 if name == "Equal" else RUNS // 2
            shares = (
                sum(pool.map(partial(rolled_back, case, way), range(runs), chunksize=20)) / runs
                for way in (True, False)
            )
            rows.append((name, f"{case.rate:g}", runs, *(f"{share:.1%}" for share in shares)))
    head = ("Canary", "Requests/s", "Runs", "Rolled back in one region", "Counting every request")
    rig.print_table("Sticky conversations", head, rows)


if __name__ == "__main__":
    main()
