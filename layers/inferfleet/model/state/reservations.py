"""Who holds the things that endpoints compete for: ingress paths, room on load balancers, and GPUs.

These are written in the same transaction as an endpoint's record, so two endpoints cannot both win.
"""

from collections.abc import Iterable
from typing import Self

from inferfleet.model.state.base import Stored, Versioned
from inferfleet.model.state.placement import Use


class Reservations(Versioned):
    holders: dict[str, str] = {}
    """What each holder holds, by its name."""

    @property
    def short_lived(self) -> bool:
        return not self.holders


class Holding(Stored):
    """The GPUs that one placed endpoint has in one cluster."""

    gpus: int
    uses: list[Use]
    ready_at: float | None = None
    """Inventories from after this time show its pods, which ends the reservation of `uses`."""


class ReservedUse(Stored):
    use: Use
    ready_at: float | None = None


class GpuReservations(Versioned):
    """The sum of a cluster's holdings. It names no endpoint, so that it stays small however many there are."""

    gpus: int = 0
    uses: list[ReservedUse] = []

    @property
    def short_lived(self) -> bool:
        return not (self.gpus or self.uses)

    def adjusted(self, add: Iterable[Holding | None], remove: Iterable[Holding | None], since: float) -> Self:
        """With these holdings added and removed, and without the uses that were ready before `since`."""
        signed = [(one, sign) for holdings, sign in ((add, 1), (remove, -1)) for one in holdings if one]
        terms = [(one.use, one.ready_at, 1) for one in self.uses]
        terms += [(use, holding.ready_at, sign) for holding, sign in signed for use in holding.uses]
        sums: dict[object, tuple[Use, float | None, int, int]] = {}
        for use, ready_at, sign in terms:
            if ready_at is None or ready_at >= since:
                kind = (ready_at, use.instance_type, use.capacity, use.pool, use.gpus_per_pod)
                _, _, pods, nodes = sums.get(kind, (use, ready_at, 0, 0))
                sums[kind] = use, ready_at, pods + sign * use.pods, nodes + sign * use.new_nodes
        return self.but(
            gpus=self.gpus + sum(sign * holding.gpus for holding, sign in signed),
            uses=[
                ReservedUse(use=use.but(pods=pods, new_nodes=nodes), ready_at=ready_at)
                for use, ready_at, pods, nodes in sums.values()
                if pods > 0
            ],
        )
