"""The base of everything in the state table."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

FORMAT = 2


class Stored(BaseModel):
    """Unknown fields are refused, so that an older stack never half obeys a newer one.

    Fields that have their default are not stored. A new field therefore disturbs no older reader until it is used,
    and a default can change only with a migration.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)

    @property
    def short_lived(self) -> bool:
        """Whether DynamoDB is to remove its row after the retention time."""
        return False

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed, or the record itself if it has these values already."""
        return self if changes.items() <= self.__dict__.items() else self.model_copy(update=changes)


class Versioned(Stored):
    """A record that several functions may write. Each write requires the version that its writer read."""

    version: int = 0
