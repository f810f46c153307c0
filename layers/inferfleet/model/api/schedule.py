"""A time of the day, week or year that begins and ends by cron expressions."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, model_validator

from inferfleet.model.base import Whole, Word, Written, nearest

# An expression that does not fire in the years before this never fires.
_SOME_TIME = datetime(2030, 1, 1, tzinfo=UTC)


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone(name: str) -> str:
    # Listing the zones takes a while, so it is done only for a name that is not spelled as the database has it.
    if name == "UTC":
        return name
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        if known := _zones().get(name.lower().replace(" ", "_")):
            return known
    meant = nearest(name, _zones().values(), cutoff=0.8)
    raise ValueError(f"unknown time zone; {f'did you mean {meant}?' if meant else 'give one such as Europe/Berlin'}")


def _cron(text: str) -> str:
    fields = text.split()
    if len(fields) != 5 or len(text) > 200:
        raise ValueError("must be a cron expression of five fields: minute, hour, day, month and weekday")
    try:
        next(CronSim(text := " ".join(fields), _SOME_TIME, reverse=True))
    except CronSimError as error:
        raise ValueError(f"is no cron expression: {str(error).lower()}") from None
    except StopIteration:
        raise ValueError("never happens") from None
    return text


Cron = Annotated[Word, AfterValidator(_cron)]


class Schedule(Written):
    start: Cron = Field(
        description="When it begins, such as `0 8 * * mon-fri`. Allow for the time that pods take to load."
    )
    end: Cron = Field(description="When it ends, such as `0 19 * * mon-fri`.")
    timezone: Annotated[Word, AfterValidator(_zone)] = Field("UTC", description="Such as `America/New_York`.")
    min_replicas: Whole = Field(ge=1, le=1000, description="The minimum meanwhile, in each region.")

    @model_validator(mode="after")
    def _lasts(self) -> Self:
        if self.start == self.end:
            raise ValueError("start and end are the same, so it would never be in force")
        return self

    def is_on(self, now: float) -> bool:
        # The search goes back from just before the moment that it is given.
        moment = (datetime.fromtimestamp(now, UTC) + timedelta(seconds=1)).astimezone(ZoneInfo(self.timezone))
        started, ended = (next(CronSim(cron, moment, reverse=True)).timestamp() for cron in (self.start, self.end))
        return started > ended
