"""`python -m inferfleet_bench [NAME...]` runs benchmarks one after another, each in a process of its own."""

import subprocess
import sys

BENCHMARKS = (
    "reaction",
    "traffic",
    "routing",
    "overhead",
    "survival",
    "sleep",
    "checks",
    "analysis",
    "conversations",
    "fleet",
    "distance",
    "evacuation",
    "creation",
    "resync",
    "histories",
    "cost",
    "capacity",
    "weights",
    "page",
    "imports",
)

if unknown := [name for name in sys.argv[1:] if name not in BENCHMARKS]:
    sys.exit(f"no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
codes = [subprocess.call([sys.executable, "-m", f"inferfleet_bench.{name}"]) for name in sys.argv[1:] or BENCHMARKS]
sys.exit(max(codes))
