"""A simulated day of 40 endpoints, 25 of them rarely used: the GPU bill against always-on, and who had to wait.

It calls the product's own scaling step and floor. Each endpoint is in one region, and a replica is one GPU.
"""

import math
import random
from dataclasses import dataclass

from inferfleet.decide.cluster.autoscaler.floor import floor_of
from inferfleet.decide.cluster.autoscaler.readings import Reading
from inferfleet.decide.cluster.autoscaler.scaling import FAST_SECONDS, scale
from inferfleet.decide.cluster.router.status import EndpointStatus, PodStatus, RouterReport
from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.routing import WAKE_SECONDS
from inferfleet.model.state.scaling import Scaling
from inferfleet_bench import rig
from inferfleet_bench.capacity_day import DAY, SWEEP, World

BUSY, RARE, DAYS, TICK = 15, 25, 3, FAST_SECONDS
WORLD = World()
OFFICE = {"start": "0 9 * * *", "end": "0 18 * * *", "min_replicas": 1}
POLICIES = {
    "Always on: `min_replicas: 1`": {},
    "`min_replicas: 0`": {"min_replicas": 0},
    "The same, with `downscale_delay_seconds: 1800`": {"min_replicas": 0, "downscale_delay_seconds": 1800},
    "`min_replicas: 0`, with a schedule from 9 to 18": {"min_replicas": 0, "schedules": [OFFICE]},
}


@dataclass
class Day:
    gpu_hours: float = 0
    requests: float = 0
    held: float = 0
    refused: float = 0
    """Of those that were held, the ones that got a 503 at the limit."""


def _busy(chance: random.Random) -> list[float]:
    peak = chance.uniform(1, 8)
    return [peak * TICK * (0.6 - 0.4 * math.cos(2 * math.pi * now / DAY)) for now in range(0, DAY, TICK)]


def _rare(chance: random.Random) -> list[float]:
    """One to eight sessions, mostly in office hours, of about ten minutes and two requests a minute."""
    arrivals = [0.0] * (DAY // TICK)
    for _ in range(chance.randint(1, 8)):
        at = chance.uniform(9 * 3600, 18 * 3600) if chance.random() < 0.85 else chance.uniform(0, DAY)
        end = min(at + chance.expovariate(1 / 600), DAY)
        while at < end:
            arrivals[int(at // TICK)] += 1
            at += chance.expovariate(1 / 30)
    return arrivals


def _run(policy: Autoscaling, arrivals: list[float], start_seconds: float, day: Day) -> None:
    state, held, last = Scaling(count=policy.min_replicas), list[tuple[float, float]](), -math.inf
    pods = [-math.inf] * state.count
    for now, arrived in zip(range(0, DAY, TICK), arrivals, strict=True):
        ready = sum(now - created >= start_seconds for created in pods)
        day.requests += arrived
        day.held += 0 if ready else arrived
        held += [(now, arrived)] if arrived else []
        day.refused += 0 if ready else sum(count for at, count in held if now - at >= WAKE_SECONDS)
        held = [] if ready else [(at, count) for at, count in held if now - at < WAKE_SECONDS]
        last, waiting = now if arrived or held else last, math.ceil(sum(count for _, count in held))
        if now % SWEEP == 0 or state.moving or (waiting and not pods):
            status = EndpointStatus(held=waiting, idle_seconds=now - last if math.isfinite(last) else None)
            routers = RouterReport(statuses={"router": PodStatus(uptime_seconds=DAY, endpoints={"one": status})})
            ongoing = Reading(waiting + bool(ready) * arrived / TICK * WORLD.request_seconds, max(ready, 1))
            floor = floor_of(policy, "one", routers, state.count, now, SWEEP)
            state = scale(policy, state, {"ongoing_requests": ongoing}, ready, state.count, now, SWEEP, floor)
            day.gpu_hours += max(len(pods) - state.count, 0) * WORLD.stop_seconds / 3600
            pods = pods[: state.count] + [now] * (state.count - len(pods))
        day.gpu_hours += len(pods) * TICK / 3600


def main() -> None:
    chance = random.Random(1)
    busy_loads, rare_loads = (
        [kind(chance) for _ in range(DAYS * count)] for kind, count in ((_busy, BUSY), (_rare, RARE))
    )
    rows, busy, always_on = [], Day(), 0.0
    for arrivals in busy_loads:
        _run(Autoscaling().for_engine("vllm"), arrivals, WORLD.node_seconds + WORLD.load_seconds, busy)
    for name, written in POLICIES.items():
        for start_seconds in (WORLD.node_seconds + WORLD.load_seconds, 60) if written else (0,):
            rare = Day()
            for arrivals in rare_loads:
                _run(Autoscaling.model_validate(written).for_engine("vllm"), arrivals, start_seconds, rare)
            hours = (busy.gpu_hours + rare.gpu_hours) / DAYS
            always_on = always_on or hours
            shares = (
                rare.held / (busy.requests + rare.requests),
                rare.held / rare.requests,
                rare.refused / rare.requests,
            )
            bill = (round(hours), f"{hours / always_on:.0%}", round(rare.gpu_hours / DAYS))
            rows.append(
                (
                    name,
                    f"{start_seconds:g}" if written else "",
                    *bill,
                    f"{shares[0]:.3%}",
                    *(f"{one:.1%}" for one in shares[1:]),
                )
            )
    head = (
        "The 25 rare endpoints",
        "Start, s",
        "GPU hours",
        "Of always-on",
        "Theirs",
        "Held, of all",
        "Held, of theirs",
        "503s, of theirs",
    )
    rig.print_table(f"A day of {BUSY + RARE} endpoints, the mean of {DAYS}", head, rows)


if __name__ == "__main__":
    main()
