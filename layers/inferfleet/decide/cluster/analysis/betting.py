"""Anytime-valid tests, as bets against "the canary is within tolerance".

Each round multiplies a stake by a payoff whose expectation is at most 1 if that claim is true. Starting from a
capital of 1, the chance of ever holding 1/a is then at most a (Ville's inequality), however often one looks.
"""

from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

# How many times worse than tolerated the odds of an error might be. Each gets an equal stake.
ERROR_ODDS = (1.3, 2.5, 6.0, 20.0, 200.0)
# The fractions of a stake that a block of timings puts at risk.
TIMING_RISKS = (0.5, 0.9)
# A block wins or loses in full once it is this far from the tolerated time, as a log ratio.
DECISIVE = 0.25
# Half of the capital is held back and paid in over the rounds, or a long good spell would bury a later regression.
RESERVE = 0.5
RESERVE_HALF_SPENT_AT = 20
# This cap is far beyond any threshold, and keeps every stored number finite.
LARGEST_EXPONENT = 60.0


class Bet(NamedTuple):
    rounds: int = 0
    stakes: tuple[float, ...] = ()

    @property
    def e_value(self) -> float:
        return sum(self.stakes)


def play(bet: Bet, payoffs: Sequence[float]) -> Bet:
    rounds, stakes = bet
    if len(stakes) != len(payoffs):
        return Bet(1, tuple([(1 - RESERVE) / len(payoffs) * payoff for payoff in payoffs]))
    age = RESERVE_HALF_SPENT_AT + rounds
    deposit = RESERVE * RESERVE_HALF_SPENT_AT / (age * (age - 1) * len(payoffs))
    return Bet(rounds + 1, tuple([(stake + deposit) * payoff for stake, payoff in zip(stakes, payoffs, strict=True)]))


def on_error_split(
    requests: float, errors: float, stable_requests: float, stable_errors: float, ratio: float, margin: float
) -> list[float]:
    """Bets against "canary's rate <= ratio * stable's + margin", whatever stable's rate is in this interval.

    The first two terms are the likelihood ratio of which arm each error came from; the third is the most that the
    margin can add to its expectation.
    """
    share = ratio * requests / (ratio * requests + stable_requests)
    payoffs = []
    for odds in ERROR_ODDS:
        scale = 1 + (odds - 1) * share
        gain = errors * log(odds) - (errors + stable_errors) * log(scale) - requests * margin * (odds / scale - 1)
        payoffs.append(exp(gain if gain < LARGEST_EXPONENT else LARGEST_EXPONENT))
    return payoffs


def on_error_rate(requests: float, errors: float, limit: float) -> list[float]:
    """Bets against "canary's rate <= limit": the binomial likelihood ratio."""
    gains = [errors * log(odds) - requests * log(1 + (odds - 1) * limit) for odds in ERROR_ODDS]
    return [exp(gain if gain < LARGEST_EXPONENT else LARGEST_EXPONENT) for gain in gains]


def on_timing(seconds: float, tolerated: float) -> list[float]:
    """Bets against "a block is as likely to be under the tolerated time, by any factor, as over it by that factor".

    The score is bounded, so a block is one vote, however many requests it has and however slow its slowest is.
    """
    score = max(-1.0, min(1.0, log(max(seconds, 1e-9) / max(tolerated, 1e-9)) / DECISIVE))
    return [1 + risk * score for risk in TIMING_RISKS]
