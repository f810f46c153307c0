"""The tests of a run: which bets an interval feeds, and how the error budget is split over them."""

from typing import NamedTuple

from inferfleet.decide.cluster.analysis.betting import Bet, on_error_rate, on_error_split, on_timing, play
from inferfleet.decide.cluster.analysis.counters import Timed
from inferfleet.decide.cluster.analysis.meter import Interval
from inferfleet.model.api.analysis import LATENCY_RATIO, Analysis

# Queues make neighbouring requests slow together, so timings are judged in blocks at least this large.
BLOCK_LOOKS = 3
BLOCK_REQUESTS = 5
# The mean of few heavy-tailed times is usually too low, so a much smaller stable sample would convict the canary.
BLOCK_IMBALANCE = 2

FALLBACK_ERROR_RATE = 0.1
HIGHEST_FALLBACK_ERROR_RATE = 0.5


class Block(NamedTuple):
    looks: int = 0
    seconds: float = 0.0
    requests: float = 0.0
    stable_seconds: float = 0.0
    stable_requests: float = 0.0


class Timing(NamedTuple):
    bet: Bet = Bet()
    block: Block = Block()
    recent: float = 0.0
    """Moving averages of the blocks' means, in seconds, for people to read."""
    stable_recent: float = 0.0


class Proportion(NamedTuple):
    """How many of each arm's requests ended in one way, for which the callers may be to blame."""

    bet: Bet = Bet()
    counted: float = 0.0
    requests: float = 0.0
    stable_counted: float = 0.0
    stable_requests: float = 0.0


class Tests(NamedTuple):
    requests: float = 0.0
    errors: float = 0.0
    stable_requests: float = 0.0
    stable_errors: float = 0.0
    error_split: Bet = Bet()
    error_limit: Bet = Bet()
    latency: Timing = Timing()
    first_token: Timing = Timing()
    latency_limit: Timing = Timing()
    first_token_limit: Timing = Timing()
    per_token: Timing = Timing()
    refused: Proportion = Proportion()
    dropped: Proportion = Proportion()

    def e_value(self, test: str) -> float:
        state: Bet | Timing | Proportion = getattr(self, test)
        return (state if isinstance(state, Bet) else state.bet).e_value


def thresholds(analysis: Analysis, regions: int) -> dict[str, float]:
    """The e-value at which each test in use fails the canary."""
    shares: dict[str, float] = {
        "error_split": 4,
        "error_limit": 1,
        "refused": 0.5,
        "dropped": 0.5,
        "latency": 1.5,
        "per_token": 1.5,
        "first_token": 1,
    }
    if analysis.max_latency_ms:
        shares["latency_limit"] = 2
    if analysis.max_first_token_ms:
        shares["first_token_limit"] = 2
    whole = sum(shares.values()) * max(regions, 1) / analysis.false_alarm_rate
    return {test: whole / share for test, share in shares.items()}


def convicting(tests: Tests, limits: dict[str, float]) -> str | None:
    for test, threshold in limits.items():
        if tests.e_value(test) >= threshold:
            return test
    return None


def error_limit(tests: Tests, analysis: Analysis) -> float:
    """Stable's past was measured under other traffic, so it may only loosen the fallback, never tighten it."""
    if analysis.max_error_rate:
        return analysis.max_error_rate
    tolerated = analysis.error_ratio * tests.stable_errors / max(tests.stable_requests, 1) + analysis.error_margin
    return min(max(tolerated, FALLBACK_ERROR_RATE), HIGHEST_FALLBACK_ERROR_RATE)


def weigh(tests: Tests, canary: Interval, stable: Interval, analysis: Analysis) -> Tests:
    """Adds one interval, in which both arms were watched over the same time."""
    requests, errors, stable_requests, stable_errors, split, limit, latency, first_token = tests[:8]
    slowest, slowest_first, per_token, refused, dropped = tests[8:]
    if canary.requests:
        # Errors return at once and answers take long, so when traffic arrives the finished requests are mostly errors.
        exposed = canary.requests + max(canary.backlog, 0.0)
        if stable.requests:
            ratio, margin = analysis.error_ratio, analysis.error_margin
            split = play(split, on_error_split(exposed, canary.errors, stable.requests, stable.errors, ratio, margin))
        if analysis.max_error_rate or not stable.requests:
            limit = play(limit, on_error_rate(exposed, canary.errors, error_limit(tests, analysis)))
    if stable.requests or stable.first_token.requests:
        margin = analysis.latency_margin_ms / 1000
        per_token = _compare(
            per_token,
            canary.per_token,
            stable.per_token,
            analysis.tolerated_slowdown,
            analysis.per_token_margin_ms / 1000,
        )
        # The whole of an answer takes longer if it is longer, so it counts only where tokens are not timed.
        if analysis.latency_ratio or not (canary.per_token.requests or stable.per_token.requests):
            latency = _compare(latency, canary.latency, stable.latency, analysis.latency_ratio or LATENCY_RATIO, margin)
        first_token = _compare(first_token, canary.first_token, stable.first_token, analysis.first_token_ratio, margin)
    if canary.ended and stable.ended:
        refused = _proportion(refused, canary.refused, stable.refused, canary, stable, analysis)
        dropped = _proportion(dropped, canary.dropped, stable.dropped, canary, stable, analysis)
    if analysis.max_latency_ms:
        slowest = _limit(slowest, canary.latency, analysis.max_latency_ms / 1000)
    if analysis.max_first_token_ms:
        slowest_first = _limit(slowest_first, canary.first_token, analysis.max_first_token_ms / 1000)
    return Tests(
        requests + canary.requests,
        errors + canary.errors,
        stable_requests + stable.requests,
        stable_errors + stable.errors,
        split,
        limit,
        latency,
        first_token,
        slowest,
        slowest_first,
        per_token,
        refused,
        dropped,
    )


def _proportion(
    before: Proportion, ours: float, theirs: float, canary: Interval, stable: Interval, analysis: Analysis
) -> Proportion:
    bet, counted, requests, stable_counted, stable_requests = before
    # The bets begin after the first such request, which most runs never have.
    if counted or stable_counted:
        exposed = canary.ended + max(canary.backlog, 0.0)
        bet = play(
            bet, on_error_split(exposed, ours, stable.ended, theirs, analysis.error_ratio, analysis.refusal_margin)
        )
    return Proportion(
        bet, counted + ours, requests + canary.ended, stable_counted + theirs, stable_requests + stable.ended
    )


def _compare(timing: Timing, canary: Timed, stable: Timed, ratio: float, margin: float) -> Timing:
    bet, (looks, seconds, requests, stable_seconds, stable_requests), recent, stable_recent = timing
    if not requests and not canary.requests:
        return timing
    stable_seconds += stable.seconds
    stable_requests += stable.requests
    if requests <= BLOCK_IMBALANCE * stable_requests - canary.requests or requests < BLOCK_REQUESTS:
        seconds += canary.seconds
        requests += canary.requests
    too_small = requests < BLOCK_REQUESTS or stable_requests < max(BLOCK_REQUESTS, requests / BLOCK_IMBALANCE)
    if looks + 1 < BLOCK_LOOKS or too_small:
        return Timing(bet, Block(looks + 1, seconds, requests, stable_seconds, stable_requests), recent, stable_recent)
    mean, stable_mean = seconds / requests, stable_seconds / stable_requests
    bet = play(bet, on_timing(mean, ratio * stable_mean + margin))
    return Timing(bet, Block(), _smooth(recent, mean), _smooth(stable_recent, stable_mean))


def _limit(timing: Timing, canary: Timed, limit: float) -> Timing:
    old = timing.block
    block = Block(old.looks + 1, old.seconds + canary.seconds, old.requests + canary.requests)
    if block.looks < BLOCK_LOOKS or block.requests < BLOCK_REQUESTS:
        return timing._replace(block=block)
    mean = block.seconds / block.requests
    return Timing(play(timing.bet, on_timing(mean, limit)), Block(), _smooth(timing.recent, mean))


def _smooth(average: float, value: float) -> float:
    return 0.8 * average + 0.2 * value if average else value
