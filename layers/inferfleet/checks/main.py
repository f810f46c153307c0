"""Reads the plan from the environment, and leaves the results as the container's termination message."""

import json
import os
from pathlib import Path

from inferfleet.checks.judge import judge
from inferfleet.checks.plan import PLAN_VARIABLE, Arm, Plan
from inferfleet.checks.report import write_report

TERMINATION_LOG = Path("/dev/termination-log")


def main() -> int:
    written = json.loads(os.environ[PLAN_VARIABLE])
    arms = {role: written[role] and Arm(*written[role]) for role in ("candidate", "stable")}
    results = judge(plan := Plan(**written | arms))
    for host, result in zip(plan.candidate.hosts, results, strict=True):
        print(f"{host}: {result.outcome}")
    TERMINATION_LOG.write_text(write_report(results), encoding="utf-8")
    return int(any(result.outcome in ("failed", "blocked") for result in results))
