"""What a cluster reports of changes that others made to our objects."""

from typing import Literal

from pydantic import Field

from inferfleet.model.state.base import Stored

Alteration = Literal["changed", "added", "removed", "deleted"]


class DriftFinding(Stored):
    object: str
    field: str
    change: Alteration
    manager: str | None
    """Kubernetes keeps no trace of who removed a field or deleted an object."""
    at: str | None = None
    """When that manager last wrote the object."""
    wanted: str | None = None
    found: str | None = None
    """The two values are given only where they cannot be a secret."""

    def __str__(self) -> str:
        what = f"{self.object}: {self.field}" if self.field else self.object
        values = f" ({self.wanted or 'none'} -> {self.found or 'none'})" if self.wanted or self.found else ""
        return f"{what} was {self.change}" + (f" by {self.manager}" if self.manager else "") + values


class Sighting(Stored):
    at: float
    finding: DriftFinding


class Drift(Stored):
    findings: list[DriftFinding] = Field(default_factory=list)
    """What differs now."""
    recent: list[Sighting] = Field(default_factory=list)
    """Findings are kept here after their repair, which can be over before the control plane looks."""
    strikes: int = 0
    """How often in a row a repaired field has come back."""
    held_until: float = 0
    """While another controller keeps undoing repairs, no repair is made before this time."""
    repair: bool = False
