"""Times of the day, week or year: those of an autoscaling schedule, and those of a freeze."""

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


def _cron_or_time(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        if len(text.split()) != 5:
            raise ValueError("must be a time such as 2027-12-20T18:00, or a cron expression of five fields") from None
    return _cron(text)


def _last(moment: str, zone: str, now: float) -> float:
    """When a time or a cron expression last came. It is 0 if that is still to come."""
    if " " not in moment:
        return at if (at := _once(moment, zone).timestamp()) <= now else 0
    # The search goes back from just before the moment that it is given.
    after = (datetime.fromtimestamp(now, UTC) + timedelta(seconds=1)).astimezone(ZoneInfo(zone))
    return next(CronSim(moment, after, reverse=True)).timestamp()


def _once(moment: str, zone: str) -> datetime:
    at = datetime.fromisoformat(moment)
    return at if at.tzinfo else at.replace(tzinfo=ZoneInfo(zone))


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
        return _last(self.start, self.timezone, now) > _last(self.end, self.timezone, now)


class Freeze(Written):
    start: Annotated[Word, AfterValidator(_cron_or_time)] = Field(
        description="A time such as `2027-12-20T18:00`, or a cron expression such as `0 16 * * fri`."
    )
    end: Annotated[Word, AfterValidator(_cron_or_time)] = Field(description="Of the same kind. A date is its midnight.")
    timezone: Annotated[Word, AfterValidator(_zone)] = Field("UTC", description="Such as `America/New_York`.")
    reason: Word | None = Field(None, max_length=200, description="Shown in the status of a rollout that waits.")

    @model_validator(mode="after")
    def _lasts(self) -> Self:
        if (" " in self.start) != (" " in self.end):
            raise ValueError("start and end must both be times, or both be cron expressions")
        once = " " not in self.start
        if self.start == self.end or (once and _once(self.start, self.timezone) >= _once(self.end, self.timezone)):
            raise ValueError("end must come after start")
        return self

    def until(self, now: float) -> datetime | None:
        """When it ends, if it is in force."""
        if _last(self.start, self.timezone, now) <= _last(self.end, self.timezone, now):
            return None
        present = datetime.fromtimestamp(now, ZoneInfo(self.timezone))
        return next(CronSim(self.end, present)) if " " in self.end else _once(self.end, self.timezone)
