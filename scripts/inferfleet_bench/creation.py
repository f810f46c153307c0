"""400 endpoints written at once, beside the same objects applied directly, and what each creation costs."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_bench import rig
from inferfleet_bench.fleet import HOURLY, REGION, grow
from inferfleet_bench.reaction import apply_all
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.processes import Processes
from inferfleet_sandbox.remote import Remote

BEFORE, BURST, GPUS, TARGET_RATIO = 100, 400, 1100, 1.4
# The floor runs no Job to check the answers, so the first of these does the same work as it.
ROLLOUTS: dict[str, Json] = {"With the checks off": {"builtin_checks": {"skip": ["all"]}}, "By default": {}}


def _floor() -> float:
    with rig.sandbox([REGION], GPUS, overrides=HOURLY) as remote:
        grow(remote, BEFORE)
        kube = rig.admin_kube(remote, REGION)
        objects = [rig.direct_objects(remote, rig.item(f"floor-{n}", [REGION]), REGION) for n in range(BURST)]
        with ThreadPoolExecutor(20) as pool:
            return rig.seconds(lambda: list(pool.map(lambda one: apply_all(kube, one), objects)))


def _used(remote: Remote) -> tuple[Counter[str], Counter[tuple[str, str]]]:
    """Milliseconds of CPU by process, which goes by the name of its log, and calls by function and action."""
    cpu, prefix = Counter[str](), f"{Resources(remote.settings).prefix}-"
    for process in Processes(Folder(remote.directory)).running():
        with contextlib.suppress(psutil.Error):
            name = Path(f"/proc/{process.pid}/fd/1").readlink().stem.removeprefix(prefix).removeprefix(f"{REGION}-")
            cpu[name] += round(1000 * sum(process.cpu_times()[:2]))
    calls = Counter((call.function.removeprefix(prefix), call.action) for call in remote.calls.read())
    return cpu, calls + Counter(("apiserver", one["verb"]) for one in remote.audit(REGION))


def main() -> None:
    floor, times = _floor(), []
    for name, rollout in ROLLOUTS.items():
        with rig.sandbox([REGION], GPUS, overrides=HOURLY) as remote:
            grow(remote, BEFORE, rollout=rollout)
            cpu_before, calls_before = _used(remote)
            took = grow(remote, BEFORE + BURST, rollout=rollout)
            cpu, calls = _used(remote)
        times.append((name, took, floor, took / floor, rig.verdict(took / floor, at_most=TARGET_RATIO)))
    rig.print_table(
        f"{BURST} at once", ("Items", "Until every Deployment exists, s", "Floor, s", "Ratio", "Target"), times
    )
    made = (calls - calls_before).most_common()
    rows = [
        (name, used / BURST, ", ".join(f"{n / BURST:.2f} {action}" for (by, action), n in made if by == name))
        for name, used in (cpu - cpu_before).most_common()
    ]
    rig.print_table("Each creation, until `HEALTHY`", ("Process", "CPU ms", "Calls"), rows)


if __name__ == "__main__":
    main()
