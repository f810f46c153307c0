"""Changes to some of an endpoint's regions, which leave the others as they are."""

from collections.abc import Collection, Sequence

from inferfleet.client.endpoints import Client, Written
from inferfleet.client.errors import InferfleetError
from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import KEY, Item, desired_state
from inferfleet.model.base import Json, as_map


def require_regions(name: str, regions: Sequence[str], present: Collection[str]) -> None:
    if stray := [region for region in regions if region not in present]:
        raise InferfleetError(f"{name} is not in {', '.join(stray)}; it is in {', '.join(present) or 'no region'}")


def _scoped(stored: Json, regions: Sequence[str]) -> Item:
    name, (item, problems) = stored[KEY], check(stored, None)
    if desired_state(stored) == "deleted":
        raise InferfleetError(f"{name} is being deleted")
    if item is None:
        raise InferfleetError(f"the item of {name} is not valid: {'; '.join(problems)}")
    require_regions(name, regions, item.target_regions or as_map(stored.get("region_status")))
    return item


def _key_of(written: Json, region: str) -> str:
    return next((key for key in written if key.strip().lower() == region), region)


def scale(client: Client, name: str, regions: Sequence[str], replicas: int | None) -> Written:
    """Gives these regions a count of their own. With None they have the endpoint's again."""

    def change(stored: Json) -> None:
        item = _scoped(stored, regions)
        if desired_state(stored) == "stopped" and replicas != 0:
            raise InferfleetError(f"{name} is stopped everywhere; `inferfleet start {name}` starts it")
        if item.spec.scaling and replicas is not None:
            how = "take the region out with `delete --in`, or change `autoscaling`, which holds for every region"
            raise InferfleetError(f"{name} is autoscaled, so a region's count would not last; {how}")
        overrides = as_map(stored["spec"].pop("region_overrides", None))
        for key in (_key_of(overrides, region) for region in regions):
            rest = {field: value for field, value in as_map(overrides.get(key)).items() if field != "replicas"}
            overrides[key] = rest | ({} if replicas is None else {"replicas": replicas})
        kept = {region: one for region, one in overrides.items() if one}
        stored["spec"] |= {"region_overrides": kept} if kept else {}
        _scoped(stored, regions)

    return client.edit(name, change)


def leave(client: Client, name: str, regions: Sequence[str]) -> Written:
    """Takes these regions out of `target_regions`, and out of the waves."""

    def change(stored: Json) -> None:
        item = _scoped(stored, regions)
        if item.placement:
            raise InferfleetError(f"{name} is placed; leave the region out of placement.allowed_regions instead")
        if not (staying := [region for region in item.target_regions if region not in regions]):
            raise InferfleetError(f"that would leave {name} no region; without --in, it is deleted everywhere")
        stored["target_regions"] = staying
        if item.rollout.waves:
            waves = ([region for region in wave if region in staying] for wave in item.rollout.waves)
            stored["rollout"]["waves"] = list(filter(None, waves))

    return client.edit(name, change)
