"""One endpoint's day in one region, driven by the product's own scaling and spot steps."""

import math
import random
from dataclasses import dataclass, field

from inferfleet.decide.cluster.autoscaler.readings import Reading
from inferfleet.decide.cluster.autoscaler.scaling import FAST_SECONDS, scale
from inferfleet.decide.control.assign.spot import Split, split
from inferfleet.model.api.autoscaling import Autoscaling
from inferfleet.model.api.settings import Timings
from inferfleet.model.state.observation import SpotStatus
from inferfleet.model.state.scaling import Scaling

WAIT_SECONDS = Timings().spot_wait_seconds
DAY = 86400
TICK = FAST_SECONDS
SWEEP = 60


@dataclass(frozen=True)
class World:
    peak_rate: float = 60
    """Requests per second at the top of the daily curve, before noise and bursts."""
    trough: float = 0.2
    wander: float = 0.08
    wander_seconds: float = 600
    bursts: int = 3
    burst_size: float = 0.4
    burst_ramp_seconds: float = 120
    burst_seconds: float = 900
    slots: int = 32
    request_seconds: float = 8
    patience_seconds: float = 30
    node_seconds: float = 90
    load_seconds: float = 180
    stop_seconds: float = 120
    on_demand_price: float = 1.0
    spot_price: float = 0.4
    interruptions_per_hour: float = 0.05
    outages: int = 1
    outage_seconds: float = 3600
    reclaimed: float = 0.5
    reclaim_seconds: float = 600

    @property
    def replica_rate(self) -> float:
        return self.slots / self.request_seconds


@dataclass
class Outcome:
    cost: float = 0
    demand: float = 0
    unserved: float = 0
    fast_ticks: int = 0

    @property
    def served(self) -> float:
        return 1 - self.unserved / self.demand


def _poisson(rng: random.Random, mean: float) -> float:
    """The normal approximation."""
    return max(rng.gauss(mean, math.sqrt(mean)), 0)


def arrivals(world: World, seed: int) -> list[float]:
    """Requests in each tick."""
    rng = random.Random(f"load {seed}")
    bursts = [rng.uniform(0, DAY) for _ in range(world.bursts)]
    memory, drift, found = math.exp(-TICK / world.wander_seconds), 0.0, []
    for now in range(0, DAY, TICK):
        drift = memory * drift + rng.gauss(0, world.wander * math.sqrt(1 - memory**2))
        curve = world.trough + (1 - world.trough) * (1 - math.cos(2 * math.pi * now / DAY)) / 2
        edges = (min(now - start, start + world.burst_seconds - now) / world.burst_ramp_seconds for start in bursts)
        burst = 1 + world.burst_size * sum(min(max(edge, 0), 1) for edge in edges)
        found.append(_poisson(rng, world.peak_rate * curve * math.exp(drift) * burst * TICK))
    return found


@dataclass
class _Backlog:
    """One queue before all replicas: what would wait longer than a client's patience is lost."""

    world: World
    outcome: Outcome
    waiting: float = 0

    def serve(self, arrived: float, ready: int) -> float:
        """Returns the mean number of running requests."""
        rate = ready * self.world.replica_rate
        done = min(self.waiting + arrived, rate * TICK)
        left = self.waiting + arrived - done
        self.waiting = min(left, rate * self.world.patience_seconds)
        self.outcome.demand += arrived
        self.outcome.unserved += left - self.waiting
        return done / TICK * self.world.request_seconds


def fixed(world: World, load: list[float]) -> Outcome:
    """Sized with hindsight for the day's busiest minute, with no headroom."""
    ticks = SWEEP // TICK
    peak = max(sum(load[start : start + ticks]) for start in range(0, len(load), ticks)) / SWEEP
    replicas = math.ceil(peak / world.replica_rate)
    backlog = _Backlog(world, Outcome(cost=replicas * world.on_demand_price * DAY / 3600))
    for arrived in load:
        backlog.serve(arrived, replicas)
    return backlog.outcome


@dataclass
class _Pod:
    created: float
    launched: float = math.inf
    """When its node began to be paid for."""
    doomed: float = math.inf


@dataclass
class _Deployment:
    world: World
    price: float
    outcome: Outcome
    pods: list[_Pod] = field(default_factory=list)

    def stop(self, pod: _Pod) -> None:
        self.pods.remove(pod)
        if pod.launched < math.inf:
            self.outcome.cost += self.price * self.world.stop_seconds / 3600

    def run(self, replicas: int, now: float, available: bool) -> None:
        while len(self.pods) > replicas:
            self.stop(max(self.pods, key=lambda pod: (pod.launched, pod.created)))
        self.pods += [_Pod(now) for _ in range(replicas - len(self.pods))]
        for pod in self.pods:
            if available and pod.launched > now:
                pod.launched = now
        self.outcome.cost += sum(pod.launched <= now for pod in self.pods) * self.price * TICK / 3600

    def seen(self, now: float, wait: float) -> SpotStatus:
        scheduled = now - self.world.node_seconds
        ready = sum(pod.launched <= scheduled - self.world.load_seconds for pod in self.pods)
        waited = [now - pod.created for pod in self.pods if pod.launched > scheduled]
        return SpotStatus(ready=ready, waiting=len(waited), overdue=any(one >= wait for one in waited))


def autoscaled(
    world: World, load: list[float], seed: int, policy: Autoscaling, *, mixed: bool, wait: float = WAIT_SECONDS
) -> Outcome:
    market, gauge = random.Random(f"market {seed}"), random.Random(f"gauge {seed}")
    outages = [market.randrange(0, DAY - int(world.outage_seconds), TICK) for _ in range(world.outages)]
    outcome = Outcome()
    backlog = _Backlog(world, outcome)
    on_demand, spot = _Deployment(world, world.on_demand_price, outcome), _Deployment(world, world.spot_price, outcome)
    state = Scaling(
        count=math.ceil(world.peak_rate * world.trough * world.request_seconds / policy.metrics[0].per_replica)
    )
    counts = split(Split(), state.count, 1, 0, SpotStatus()) if mixed else Split(on_demand=state.count)
    on_demand.pods = [_Pod(-DAY, -DAY) for _ in range(counts.on_demand)]
    spot.pods = [_Pod(-DAY, -DAY) for _ in range(counts.spot)]
    for tick, arrived in enumerate(load):
        now = tick * TICK
        for pod in list(spot.pods):
            if pod.launched <= now:
                if now in outages and market.random() < world.reclaimed:
                    pod.doomed = now + market.uniform(0, world.reclaim_seconds)
                if pod.doomed <= now or market.random() < world.interruptions_per_hour * TICK / 3600:
                    spot.stop(pod)
        on_demand.run(counts.on_demand, now, available=True)
        spot.run(counts.spot, now, available=not any(0 <= now - start < world.outage_seconds for start in outages))
        on_demand_ready, seen = on_demand.seen(now, wait).ready, spot.seen(now, wait)
        ready = on_demand_ready + seen.ready
        running = backlog.serve(arrived, ready)
        fast = state.moving or counts.spot > seen.ready
        outcome.fast_ticks += fast
        if fast or now % SWEEP == 0:
            ongoing = min(_poisson(gauge, running), ready * world.slots) + backlog.waiting
            readings = {"ongoing_requests": Reading(ongoing, ready)} if ready else {}
            state = scale(policy, state, readings, ready, state.count, now, SWEEP)
            counts = split(counts, state.count, 1, on_demand_ready, seen) if mixed else Split(on_demand=state.count)
    return outcome
