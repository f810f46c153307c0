"""The tests' state in words and numbers, for status and history."""

import math
from collections.abc import Sequence

from inferfleet.decide.cluster.analysis.signals import Signal
from inferfleet.decide.cluster.analysis.statistics import Proportion, Tests, Timing, error_limit
from inferfleet.model.api.analysis import LATENCY_RATIO, Analysis

# DynamoDB refuses numbers beyond about 1e125 or nearer to zero than 1e-130, and JSON has no infinity.
LARGEST = 1e30


def conviction(test: str, tests: Tests, analysis: Analysis, threshold: float) -> str:
    failed = f"the canary failed {_rate(tests.errors, tests.requests)}"
    finding = {
        "error_split": f"{failed}, and stable {_rate(tests.stable_errors, tests.stable_requests)}",
        "error_limit": f"{failed}, lately more than the limit of {100 * error_limit(tests, analysis):.3g}%",
        "latency": _slower("latency", tests.latency, analysis.latency_ratio or LATENCY_RATIO),
        "per_token": _slower("time per output token", tests.per_token, analysis.tolerated_slowdown),
        "refused": _more("refused with a 4xx", tests.refused),
        "dropped": _more("broke off after a 200", tests.dropped),
        "first_token": _slower("time to first token", tests.first_token, analysis.first_token_ratio),
        "latency_limit": _over("latency", tests.latency_limit, analysis.max_latency_ms),
        "first_token_limit": _over("time to first token", tests.first_token_limit, analysis.max_first_token_ms),
    }[test]
    return f"{finding} (e-value {tests.e_value(test):.3g}, threshold {threshold:.0f})"


def figures(tests: Tests, limits: dict[str, float], signals: Sequence[Signal]) -> dict[str, float]:
    counts: dict[str, float] = {}
    values: dict[str, float] = {}
    arms = {"canary": (tests.requests, tests.errors), "stable": (tests.stable_requests, tests.stable_errors)}
    for arm, (requests, errors) in arms.items():
        if requests:
            counts |= {f"{arm}_requests": requests, f"{arm}_errors": errors}
            values[f"{arm}_error_rate"] = errors / requests
    for name, one in (("refused", tests.refused), ("dropped", tests.dropped)):
        if one.counted or one.stable_counted:
            counts |= {f"canary_{name}": one.counted, f"stable_{name}": one.stable_counted}
    timings = {
        "latency": (tests.latency, tests.latency_limit),
        "first_token": (tests.first_token, tests.first_token_limit),
        "per_token": (tests.per_token, Timing()),
    }
    for name, (compared, limited) in timings.items():
        if mean := limited.recent or compared.recent:
            values[f"canary_{name}_ms"] = 1000 * mean
        if compared.stable_recent:
            values[f"stable_{name}_ms"] = 1000 * compared.stable_recent
            values[f"{name}_ratio"] = compared.recent / compared.stable_recent
    for test, threshold in limits.items():
        if e_value := tests.e_value(test):
            values |= {f"{test}_e_value": e_value, f"{test}_threshold": threshold}
    values |= {signal.name.replace(" ", "_"): signal.value for signal in signals if signal.value is not None}
    return counts | {name: _storable(value) for name, value in values.items()}


def _storable(value: float) -> float:
    return 0.0 if abs(value) < 1 / LARGEST else math.copysign(float(f"{min(abs(value), LARGEST):.4g}"), value)


def _rate(errors: float, requests: float) -> str:
    return f"{errors:.0f} of {requests:.0f} requests ({errors / max(requests, 1):.1%})"


def _more(how: str, one: Proportion) -> str:
    ours, theirs = _rate(one.counted, one.requests), _rate(one.stable_counted, one.stable_requests)
    return f"the canary {how} {ours}, and stable {theirs}"


def _slower(what: str, timing: Timing, ratio: float) -> str:
    ours, theirs = 1000 * timing.recent, 1000 * timing.stable_recent
    return f"the canary's mean {what} is {ours:.0f} ms, more than {ratio:g} times stable's {theirs:.0f} ms"


def _over(what: str, timing: Timing, limit_ms: float | None) -> str:
    return f"the canary's mean {what} is {1000 * timing.recent:.0f} ms, more than the limit of {limit_ms or 0:g} ms"
