"""The best plan for an endpoint's pods in one cluster: free GPUs of any types, and new nodes of one."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inferfleet.decide.control.placement.room import UNKNOWN, Launch, Room, Vacancy
from inferfleet.decide.render.nodes import DEVICES
from inferfleet.model.state.inventory import Capacity
from inferfleet.model.state.placement import Use

NODE_START_SECONDS = 180
QUEUE_SECONDS = 300


class Plan(NamedTuple):
    cost: float = 0
    wait: float = 0
    """Until the last pod has a node."""
    uses: tuple[Use, ...] = ()

    def beside(self, other: "Plan") -> "Plan":
        return Plan(self.cost + other.cost, max(self.wait, other.wait), self.uses + other.uses)


class _Sources(NamedTuple):
    vacancies: Sequence[Vacancy]
    launches: Sequence[Launch]

    def of(self, capacity: Capacity) -> "_Sources":
        return _Sources(
            [one for one in self.vacancies if one.capacity == capacity],
            [one for one in self.launches if one.capacity == capacity],
        )


def order(cost: float, seconds: float, optimize: str) -> tuple[float, float]:
    cost = round(cost, 6)
    return (seconds, cost) if optimize == "time" else (cost, seconds)


@dataclass(frozen=True)
class Fitter:
    room: Room
    optimize: str
    uncounted_pods: float
    """The most that nodes can take when their free GPUs are unknown."""

    def best(self) -> Plan | None:
        room, preferred = self.room, self.room.need.preferred_type
        if preferred:
            only = _Sources(
                [one for one in room.vacancies if one.instance_type == preferred],
                [one for one in room.launches if one.instance_type == preferred],
            )
            if plan := self._whole(only):
                return plan
        plans = [plan for sources in self._alike() if (plan := self._whole(sources))]
        return min(plans, key=lambda plan: order(plan.cost, plan.wait, self.optimize), default=None)

    def _alike(self) -> list[_Sources]:
        """The pods of a gang compute in step, so they get one model of GPU."""
        room = self.room
        if room.need.pods_per_replica == 1:
            return [_Sources(room.vacancies, room.launches)]
        models: defaultdict[str, tuple[list[Vacancy], list[Launch]]] = defaultdict(lambda: ([], []))
        for vacancy in room.vacancies:
            models[gpu_model(room, vacancy.instance_type)][0].append(vacancy)
        for launch in room.launches:
            models[gpu_model(room, launch.instance_type)][1].append(launch)
        return [_Sources(*sources) for _, sources in sorted(models.items())]

    def _whole(self, sources: _Sources) -> Plan | None:
        need = self.room.need
        if need.capacity_type != "mixed":
            return self._fill(sources, need.pods, ())
        on_demand, spot, size = sources.of("on-demand"), sources.of("spot"), need.pods_per_replica
        overflow = max(need.pods - need.on_demand_base * size, 0)
        first = self._fill(spot, overflow, ()) if overflow else None
        if overflow and first is None:
            overflow = self._most(spot, overflow) // size * size
            first = self._fill(spot, overflow, ())
        if first and (rest := self._fill(on_demand, need.pods - overflow, first.uses)):
            return rest.beside(first)
        return self._fill(on_demand, need.pods, ())

    def _most(self, sources: _Sources, pods: int) -> int:
        launched = max((launch.pods_per_node * most for launch, most in self._options(sources, pods, ())), default=0)
        return min(pods, self._vacant(sources, ()) + launched)

    def _vacant(self, sources: _Sources, taken: Sequence[Use]) -> int:
        pods = sum(one.pods for one in sources.vacancies)
        if all(one.counted for one in sources.vacancies):
            return pods
        return int(max(min(pods, self.uncounted_pods - sum(use.pods for use in taken if use.pool is None)), 0))

    def _options(self, sources: _Sources, pods: int, taken: Sequence[Use]) -> list[tuple[Launch, int]]:
        """Each with the most nodes that it could add. Of those that add the same, only the cheapest matters."""
        pools, device = self.room.pools_after(taken), DEVICES[self.room.need.accelerator]
        options: dict[tuple[int, int], Launch] = {}
        # Where prices are unknown, the smaller machine is the better guess.
        for launch in sorted(sources.launches, key=lambda one: (one.node_price, one.machine.gpus, one.machine.ram_mib)):
            per_node = launch.pods_per_node
            enough = -(-pods // per_node)
            if (per_node, enough) not in options:
                limit = pools[launch.pool].could_launch(launch.machine, device)
                if most := enough if limit is None else min(limit, enough):
                    options.setdefault((per_node, most), launch)
        return [(launch, most) for (_, most), launch in options.items()]

    def _fill(self, sources: _Sources, pods: int, taken: Sequence[Use]) -> Plan | None:
        if not pods:
            return Plan()
        vacant, options = self._vacant(sources, taken), self._options(sources, pods, taken)
        ways = list(_ways(sources.vacancies, vacant, options, pods))
        if ways:
            launch, nodes = min(ways, key=lambda way: order(*self._figures(sources, pods, *way), self.optimize))
            return self._plan(sources, pods, launch, nodes)
        if not options:
            return None
        # No one pool has the headroom, so the roomiest is used up and the rest looks again.
        launch, nodes = max(options, key=lambda option: option[0].pods_per_node * option[1])
        first = self._plan(sources, launch.pods_per_node * nodes, launch, nodes)
        rest = self._fill(sources, pods - launch.pods_per_node * nodes, (*taken, *first.uses))
        return rest and first.beside(rest)

    def _figures(self, sources: _Sources, pods: int, launch: Launch | None, nodes: int) -> tuple[float, float]:
        cost, queued = 0.0, False
        if launch:
            cost, pods = launch.node_price * nodes, pods - launch.pods_per_node * nodes
            # Pods that are waiting already get a pool's next nodes, or show that it can get none.
            queued = bool((self.room.inventory.pending or {}).get(self.room.need.accelerator))
        for vacancy, count in _first(sources.vacancies, pods):
            cost += vacancy.pod_price * count
            queued |= not vacancy.counted
        return cost, QUEUE_SECONDS * queued + (NODE_START_SECONDS if launch else 0)

    def _plan(self, sources: _Sources, pods: int, launch: Launch | None, nodes: int) -> Plan:
        launched, gpus = min(launch.pods_per_node * nodes, pods) if launch else 0, self.room.need.gpus_per_pod
        uses = [
            Use(instance_type=vacancy.instance_type, capacity=vacancy.capacity, pods=count, gpus_per_pod=gpus)
            for vacancy, count in _first(sources.vacancies, pods - launched)
        ]
        if launch:
            uses.append(
                Use(
                    instance_type=launch.instance_type,
                    capacity=launch.capacity,
                    pods=launched,
                    gpus_per_pod=gpus,
                    pool=launch.pool,
                    new_nodes=nodes,
                )
            )
        return Plan(*self._figures(sources, pods, launch, nodes), tuple(uses))


def gpu_model(room: Room, instance_type: str) -> str:
    return room.inventory.types[instance_type].machine.gpu_name or instance_type


def _first(vacancies: Sequence[Vacancy], pods: int) -> Iterator[tuple[Vacancy, int]]:
    for vacancy in vacancies:
        if pods <= 0:
            return
        yield vacancy, min(vacancy.pods, pods)
        pods -= vacancy.pods


def _ways(
    vacancies: Sequence[Vacancy], vacant: int, options: Sequence[tuple[Launch, int]], pods: int
) -> Iterator[tuple[Launch | None, int]]:
    """Cost is convex in the number of new nodes, so it is least beside the point where vacancies get dearer."""
    if vacant >= pods:
        yield None, 0
    for launch, most in options:
        per_node = launch.pods_per_node
        fewest = max(math.ceil((pods - vacant) / per_node), 1)
        if fewest <= most:
            cheaper = sum(one.pods for one in vacancies if one.pod_price <= launch.node_price / per_node < UNKNOWN)
            turn = (pods - min(cheaper, vacant)) / per_node
            for nodes in sorted({fewest, math.floor(turn), math.ceil(turn), most}):
                if fewest <= nodes <= most:
                    yield launch, nodes
