"""Runs the simulation's state machine over many generated histories, on every core."""

import os
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from inferfleet_bench import rig

HISTORIES, BATCH = 5000, 250
COMMAND = [sys.executable, "-m", "pytest", "-q", "tests/simulation/test_promises.py", "--hypothesis-show-statistics"]


def _batch(seed: int) -> int:
    """Returns how many histories passed, which is 0 if any broke a promise."""
    options = {"INFERFLEET_HISTORIES": str(BATCH), "INFERFLEET_SEED": str(seed)}
    run = subprocess.run(COMMAND, env=os.environ | options, capture_output=True, text=True, check=False)
    if run.returncode:
        print(f"INFERFLEET_SEED={seed} INFERFLEET_HISTORIES={BATCH} fails:\n{run.stdout}", flush=True)
        return 0
    return sum(map(int, re.findall(r"(\d+) passing", run.stdout)))


def main() -> None:
    first, started = int(os.environ.get("INFERFLEET_SEED") or random.randrange(1, 10**6)), time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(_batch, range(first, first + HISTORIES // BATCH)))
    met = f"{HISTORIES:,} and none: {'met' if sum(passed) >= HISTORIES and all(passed) else '**missed**'}"
    head = ("Histories passed", "Batches with a broken promise", "First seed", "Seconds", "Target")
    rig.print_table("Histories", head, [(sum(passed), passed.count(0), first, time.perf_counter() - started, met)])
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
