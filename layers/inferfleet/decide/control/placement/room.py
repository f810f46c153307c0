"""The places in one cluster where an endpoint's pods could go."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from inferfleet.decide.control.placement.need import Need, pods_per_node, unsuitable
from inferfleet.decide.render.node_labels import CAPACITY_TYPE, ZONE, could_label, labels_of_type, plain, tolerates
from inferfleet.decide.render.nodes import DEVICES
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.pod import Toleration
from inferfleet.model.state.inventory import Capacity, Inventory, Machine, Nodes, Pool, Stock, size_of
from inferfleet.model.state.placement import Use

UNKNOWN = math.inf
"""As a price, it sorts last and spreads to any sum that it is part of."""

_CAPACITIES: dict[str | None, tuple[Capacity, ...]] = {
    None: ("on-demand", "spot", "other"),
    "on-demand": ("on-demand",),
    "spot": ("spot",),
    "mixed": ("on-demand", "spot"),
}


class Vacancy(NamedTuple):
    """Room on nodes that exist."""

    pod_price: float
    instance_type: str
    capacity: Capacity
    pods: int
    counted: bool


class Launch(NamedTuple):
    node_price: float
    instance_type: str
    capacity: Capacity
    pool: str
    pods_per_node: int
    machine: Machine


class Room:
    def __init__(self, inventory: Inventory, need: Need, placement: Placement, reserved: Sequence[Use]) -> None:
        self.vacancies: list[Vacancy] = []
        self.launches: list[Launch] = []
        self.suitable: list[str] = []
        self.unsuitable: defaultdict[str, list[str]] = defaultdict(list)
        self.inventory, self.need, self.reserved = inventory, need, reserved
        self._selector = {plain(key): value for key, value in need.node_selector.items()}
        own = Toleration(key=DEVICES[need.accelerator], operator="Exists", effect="NoSchedule")
        self._tolerations = (own, *need.tolerations)
        self._pools = {
            name: pool for name, pool in inventory.pools.items() if tolerates(self._tolerations, pool.taints)
        }
        for name, stock in inventory.types.items():
            if why := unsuitable(need, placement, name, stock.machine) or self._add(name, stock):
                self.unsuitable[why].append(name)
            else:
                self.suitable.append(name)
        self.vacancies.sort()

    def _add(self, name: str, stock: Stock) -> str | None:
        """Why no pod can go on this type, if none can."""
        need, machine = self.need, stock.machine
        per_node = pods_per_node(need, machine, machine.gpus)
        why, found = "another capacity type", False
        for capacity in _CAPACITIES[need.capacity_type]:
            if (offer := stock.offers.get(capacity)) is None:
                continue
            why = "excluded by the node selector or a taint" if per_node else "too small for one pod"
            price = offer.price or UNKNOWN
            if offer.nodes:
                found |= self._add_vacancies(name, capacity, machine, offer.nodes, price)
            for pool in offer.pools if per_node else ():
                if pool in self._pools and (not self._selector or self._selects(self._pools[pool], name, capacity)):
                    self.launches.append(Launch(price, name, capacity, pool, per_node, machine))
                    found = True
        return None if found else why

    def _add_vacancies(
        self, name: str, capacity: Capacity, machine: Machine, groups: Sequence[Nodes], price: float
    ) -> bool:
        need, found = self.need, False
        frees = [list(group.free or [group.gpus] * group.count) for group in groups]
        for use in self.reserved:
            if use.pool is None and (use.instance_type, use.capacity) == (name, capacity):
                _occupy(frees, use)
        for group, free in zip(groups, frees, strict=True):
            most = pods_per_node(need, machine, group.gpus)
            if most and self._selector.items() <= group.labels.items() and tolerates(self._tolerations, group.taints):
                found = True
                if pods := sum(min(gpus // need.gpus_per_pod, most) for gpus in free):
                    share = price * need.gpus_per_pod / group.gpus
                    self.vacancies.append(Vacancy(share, name, capacity, pods, group.free is not None))
        return found

    def _selects(self, pool: Pool, name: str, capacity: Capacity) -> bool:
        stock = self.inventory.types[name]
        labels = labels_of_type(name, stock.machine) | {CAPACITY_TYPE: capacity}
        for key, value in self._selector.items():
            if not (labels[key] == value if key in labels else could_label(pool.requirements, key, value)):
                return False
        return ZONE not in self._selector or stock.zones is None or self._selector[ZONE] in stock.zones

    def pools_after(self, uses: Iterable[Use]) -> dict[str, Pool]:
        """With the headroom that is left once the reservations, and `uses`, have launched their nodes."""
        pools = dict(self._pools)
        for use in (*self.reserved, *uses):
            if use.pool in pools and (stock := self.inventory.types.get(use.instance_type)):
                pool, each = pools[use.pool], size_of(stock.machine, DEVICES[stock.machine.accelerator])
                left = {name: amount - use.new_nodes * each.get(name, 0) for name, amount in pool.headroom.items()}
                pools[use.pool] = pool.model_copy(update={"headroom": left})
        return pools


def _occupy(frees: list[list[int]], use: Use) -> None:
    """The emptiest node first, as the scheduler spreads pods."""
    for _ in range(use.pods):
        free = max(frees, key=max)
        if (gpus := max(free)) < use.gpus_per_pod:
            return
        free[free.index(gpus)] -= use.gpus_per_pod
