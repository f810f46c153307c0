"""How long each handler takes to import in a new process."""

import pkgutil
import statistics
import subprocess
import sys

import inferfleet_lambdas
from inferfleet_bench import rig

WIRING = {"cluster", "control", "installation"}
PROGRAM = (
    "import time; started = time.perf_counter(); import inferfleet_lambdas.{}; print(time.perf_counter() - started)"
)


def _milliseconds(handler: str) -> int:
    runs = (
        subprocess.run([sys.executable, "-c", PROGRAM.format(handler)], capture_output=True, check=True)
        for _ in range(7)
    )
    return round(1000 * statistics.median(float(run.stdout) for run in runs))


def main() -> None:
    handlers = sorted({module.name for module in pkgutil.iter_modules(inferfleet_lambdas.__path__)} - WIRING)
    rows = [(f"`{name}`", took, rig.verdict(took, at_most=600)) for name in handlers for took in [_milliseconds(name)]]
    rig.print_table("Cold imports", ("Handler", "Milliseconds, median of 7", "Target"), rows)


if __name__ == "__main__":
    main()
