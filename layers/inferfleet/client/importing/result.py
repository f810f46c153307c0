"""An import's items, and all that its reader should know of them."""

from dataclasses import dataclass, field

from inferfleet.client.documents import in_order
from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import KEY
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import Json

STRICTEST = {
    "installation": "any",
    "account": "0" * 12,
    "home_region": "us-east-1",
    "clusters": {"us-east-1": {"name": "any"}},
}


@dataclass
class Imported:
    item: Json
    lost: list[str] = field(default_factory=list)
    """What could not be carried over."""
    notes: list[str] = field(default_factory=list)
    """What will differ, or has to be arranged."""
    problems: list[str] = field(default_factory=list)
    """Why the item is not valid as it stands."""
    services: list[str] = field(default_factory=list)
    """The names of the original's Services."""

    def finish(self, attributes: Json) -> None:
        self.item = in_order(self.item | attributes)
        self.problems += (found := check(self.item, None)[1])
        if not (self.item.get("target_regions") or self.item.get("placement")):
            self.notes.append("it has no target_regions, so it would serve nowhere; give --regions")
        if self.item[KEY] in self.services:
            self.notes.append(
                f"inferfleet makes its own Service {self.item[KEY]}, and will not take over yours; give another --name "
                "to run both side by side"
            )
        anywhere = {name: value for name, value in self.item.items() if name not in ("target_regions", "rollout")}
        limits = [one for one in check(anywhere, Settings.model_validate(STRICTEST))[1] if one not in found]
        self.notes += [f"the installation's settings must allow this; by default, {limit}" for limit in limits]


@dataclass
class Import:
    endpoints: list[Imported] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Objects and rows that became no part of any item, and why."""
