"""Chooses an endpoint's regions, and says of every region why or why not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from inferfleet.decide.control.placement.fit import QUEUE_SECONDS, Fitter, Plan, gpu_model, order
from inferfleet.decide.control.placement.leaving import Departure, Patience, departure, is_forgiven, shun
from inferfleet.decide.control.placement.need import Need, shape_of
from inferfleet.decide.control.placement.room import UNKNOWN, Room
from inferfleet.model.api.placement import Placement
from inferfleet.model.state.inventory import Health, Inventory
from inferfleet.model.state.placement import Choice, Placed, Use

ASSUMED_MODEL_BYTES = 16e9
DOWNLOAD_BYTES_PER_SECOND = 100e6
CACHED_BYTES_PER_SECOND = 1e9
_PATIENCE = Patience()


@dataclass(frozen=True)
class Candidate:
    region: str
    inventory: Inventory | None
    need: Need
    health: Health = "ready"
    health_since: float = 0
    enabled: bool = True
    tags: Mapping[str, str] = field(default_factory=dict)
    gpu_limit: int | None = None
    committed_gpus: int = 0
    """Of other endpoints, apart from `reserved`."""
    reserved: Sequence[Use] = ()
    """Of other endpoints' choices that the inventory does not show yet."""
    weights_cached: bool = False
    serving: bool = False
    """This endpoint is ready here."""
    stopped: bool = False
    """This endpoint has had no replicas here since it was stopped, so staying would keep nothing serving."""
    unschedulable_since: float | None = None
    """Since when too few of this endpoint's pods have had nodes to make up its minimum."""


@dataclass(frozen=True)
class Decision:
    placed: Placed
    offers: list[Choice]
    """Every region that would do: those kept, then the others from the best down."""
    rejections: dict[str, str]
    """Every other region. One of them is still chosen if it should be left and nothing can replace it."""
    missing: int
    """How many fewer regions would do than were asked for."""
    unfit: list[str]
    """Chosen for want of another, though no instance type there suits."""


def place(
    placement: Placement,
    candidates: Sequence[Candidate],
    present: Placed | None,
    now: float,
    patience: Patience = _PATIENCE,
    *,
    proven: bool = True,
) -> Decision:
    """`proven` is false while the need is that of a revision that may yet be rolled back."""
    present = present or Placed()
    regions = {candidate.region: candidate for candidate in candidates}
    shunned = {region: one for region, one in present.shunned.items() if not is_forgiven(one, now)}
    held = {choice.region: choice for choice in present.chosen if choice.region in regions}
    kept, fresh, fallbacks = [], [], []
    departures: dict[str, Departure] = {}
    rejections: dict[str, str] = {}
    for region, candidate in sorted(regions.items()):
        if region in held:
            stay = review(held[region], candidate.need, placement, candidate, now, patience)
            if isinstance(stay, Choice):
                kept.append(stay)
            else:
                departures[region], rejections[region] = stay, stay.reason
        elif isinstance(offer := offer_of(candidate.need, placement, candidate), str):
            rejections[region] = offer
        elif region in shunned and now < shunned[region].until:
            fallbacks.append(offer)
            rejections[region] = f"it was left lately: {shunned[region].reason}"
        else:
            fresh.append(offer)

    def rank(choice: Choice) -> tuple[object, ...]:
        preferred = placement.preferred_regions
        preference = preferred.index(choice.region) if choice.region in preferred else len(preferred)
        return preference, merit(choice, placement), choice.region

    if fallbacks and not (kept or fresh) and all(regions[region].health == "unavailable" for region in departures):
        # Staying away is not worth an outage.
        fresh = [min(fallbacks, key=rank)]
        del rejections[fresh[0].region]
    if len(kept) > placement.regions:
        kept.sort(key=lambda choice: (not regions[choice.region].serving, rank(choice)))
    offers = kept + sorted(fresh, key=rank)
    missing = max(placement.regions - len(offers), 0)
    running = [region for region in regions if not regions[region].stopped]
    stranded = sorted(departures.keys() & running, key=lambda region: (not regions[region].serving, region))[:missing]
    chosen = {choice.region: choice for choice in (*offers[: placement.regions], *map(held.__getitem__, stranded))}
    for region, gone in departures.items():
        if gone.failed and region not in chosen:
            shunned[region] = shun(shunned.get(region), gone.reason, now, patience)
    leaving = [one for one in (*present.leaving, *held.values()) if one.region in running and one.region not in chosen]
    unfit = {*present.outgrown, *(region for region, gone in departures.items() if gone.outgrown)}
    outgrown = [] if proven else [one.region for one in leaving if one.region in unfit]
    if chosen and all(regions[region].serving and region in held for region in chosen):
        leaving = [one for one in leaving if one.region in outgrown]
    # The order is that of a rollout's default waves, so it does not follow prices either.
    ordered = [chosen[region] for region in dict.fromkeys([*held, *chosen]) if region in chosen]
    placed = Placed(chosen=ordered, leaving=leaving, outgrown=outgrown, shunned=shunned)
    return Decision(placed, offers, rejections, missing, [region for region in stranded if departures[region].outgrown])


def merit(choice: Choice, placement: Placement) -> tuple[float, ...]:
    """The best sorts first."""
    cost = UNKNOWN if choice.cost_per_hour is None else choice.cost_per_hour
    return order(cost, choice.ready_seconds, placement.optimize)


def moved_back(placed: Placed) -> Placed:
    """As before regions were outgrown. Their replacements were chosen last."""
    back = [one for one in placed.leaving if one.region in placed.outgrown]
    kept = max(len(placed.chosen) - len(back), 0)
    leaving = [one for one in placed.leaving if one not in back] + placed.chosen[kept:]
    return Placed(chosen=placed.chosen[:kept] + back, leaving=leaving, shunned=placed.shunned)


def _forbidden(placement: Placement, candidate: Candidate) -> str | None:
    if placement.allowed_regions and candidate.region not in placement.allowed_regions:
        return "it is not in allowed_regions"
    for key, value in placement.required_tags.items():
        if key not in candidate.tags or value not in ("", candidate.tags[key]):
            return f"the cluster lacks the tag {key}{'=' if value else ''}{value}"
    return None


def review(
    choice: Choice, need: Need, placement: Placement, candidate: Candidate, now: float, patience: Patience
) -> Choice | Departure:
    """Room is not asked for again, since the endpoint's own pods have taken it."""
    if why := _forbidden(placement, candidate):
        return Departure(why)
    shape = shape_of(need, placement)
    if choice.shape != shape and not need.gpus_per_pod:
        choice = Choice(region=choice.region, shape=shape)
    if choice.shape != shape and candidate.inventory:
        room = Room(candidate.inventory, need, placement, candidate.reserved)
        if not room.suitable:
            return Departure(_nothing_suits(room), outgrown=True)
        plan = _best(room, placement, candidate) or Plan(UNKNOWN, QUEUE_SECONDS)
        choice = _choice(plan, room, placement, candidate)
    return departure(candidate.health, candidate.health_since, candidate.unschedulable_since, now, patience) or choice


def offer_of(need: Need, placement: Placement, candidate: Candidate) -> Choice | str:
    if why := _forbidden(placement, candidate):
        return why
    if candidate.health != "ready":
        return f"the cluster's health is {candidate.health}"
    if not candidate.enabled:
        return "the cluster is cordoned"
    if not need.gpus_per_pod:
        return Choice(region=candidate.region, ready_seconds=_loading(need, candidate), shape=shape_of(need, placement))
    taken = candidate.committed_gpus + sum(use.pods * use.gpus_per_pod for use in candidate.reserved)
    if candidate.gpu_limit is not None and taken + need.gpus > candidate.gpu_limit:
        return f"the cluster's GPU limit is {candidate.gpu_limit}, with {taken} taken and {need.gpus} needed"
    if candidate.inventory is None:
        return "the cluster has no inventory yet"
    room = Room(candidate.inventory, need, placement, candidate.reserved)
    if room.suitable and (plan := _best(room, placement, candidate)):
        return _choice(plan, room, placement, candidate)
    why = _no_room(room) if room.suitable else _nothing_suits(room)
    return f"{why}; {candidate.inventory.blind_spot}" if candidate.inventory.blind_spot else why


def _best(room: Room, placement: Placement, candidate: Candidate) -> Plan | None:
    uncounted = math.inf
    if room.inventory.pending is None:
        # Other people's pods are out of sight, but our own endpoints' are known.
        gpus = sum(
            group.count * group.gpus
            for stock in room.inventory.types.values()
            for offer in stock.offers.values()
            for group in offer.nodes
        )
        reserved = sum(use.pods * use.gpus_per_pod for use in candidate.reserved if use.pool is None)
        uncounted = (gpus - candidate.committed_gpus - reserved) // room.need.gpus_per_pod
    return Fitter(room, placement.optimize, uncounted).best()


def _loading(need: Need, candidate: Candidate) -> int:
    speed = CACHED_BYTES_PER_SECOND if candidate.weights_cached else DOWNLOAD_BYTES_PER_SECOND
    return round((need.model_bytes or ASSUMED_MODEL_BYTES) / speed)


def _choice(plan: Plan, room: Room, placement: Placement, candidate: Candidate) -> Choice:
    suitable = room.suitable
    if room.need.pods_per_replica > 1:
        model = gpu_model(room, plan.uses[0].instance_type if plan.uses else suitable[0])
        suitable = [name for name in suitable if gpu_model(room, name) == model]
    return Choice(
        region=candidate.region,
        uses=list(plan.uses),
        suitable_types=suitable,
        cost_per_hour=None if plan.cost == UNKNOWN else round(plan.cost, 6),
        ready_seconds=plan.wait + _loading(room.need, candidate),
        shape=shape_of(room.need, placement),
    )


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")


def _nothing_suits(room: Room) -> str:
    causes = "; ".join(f"{_some(names)}: {why}" for why, names in room.unsuitable.items())
    return f"no instance type suits ({causes})" if causes else "the cluster has no GPU nodes, and can launch none"


def _no_room(room: Room) -> str:
    need = room.need
    alike = ", of one model," if need.pods_per_replica > 1 else ""
    base = ", with the base on on-demand" if need.capacity_type == "mixed" else ""
    return f"no room for {need.pods} x {need.gpus_per_pod} GPUs{alike} on {_some(room.suitable)}{base}"
