"""What each view reads, and how often."""

import contextlib
import functools
import threading
import time

from botocore.exceptions import ClientError

from inferfleet.client import Client, InferfleetError
from inferfleet.client.inspection import Inspector
from inferfleet.model.base import Json
from inferfleet_cli.dashboard import views
from inferfleet_cli.dashboard.feed import Feed

BRISK_SECONDS = 2.0
CALM_SECONDS = 5.0
# A scan is charged for every item, so a larger fleet is scanned less often and costs the same.
SCANNED_PER_SECOND = 50
_MOVING = ("PENDING", "UPDATING", "UPSCALING", "DOWNSCALING")


def _fleet_pace(data: Json) -> float:
    return max(BRISK_SECONDS, len(data["endpoints"]) / SCANNED_PER_SECOND)


def _endpoint_pace(data: Json) -> float:
    return BRISK_SECONDS if data["endpoint"] and data["endpoint"]["state"] in _MOVING else CALM_SECONDS


class Sources:
    def __init__(self, client: Client) -> None:
        self._client, self._inspector = client, Inspector(client)
        self._where = {"installation": client.installation, "home_region": client.region}
        self._lock = threading.Lock()
        self._feed_of = functools.lru_cache(64)(lambda name: Feed(lambda: self._endpoint(name), _endpoint_pace))
        self.fleet = Feed(self._fleet, _fleet_pace)

    def endpoint(self, name: str) -> Feed:
        with self._lock:
            return self._feed_of(name)

    def _fleet(self) -> Json:
        return self._where | {"endpoints": [views.row(item) for item in self._client.list(*views.LISTED)]}

    def _endpoint(self, name: str) -> Json:
        if (item := self._client.find(name)) is None:
            return self._where | {"endpoint": None, "restore": self._restore(name)}
        shown: Json = self._where | {"endpoint": views.detail(item)}
        try:
            return shown | {"inspection": self._inspector.inspect(name).model_dump(mode="json")}
        except (InferfleetError, ClientError) as error:
            # Someone who may read only the items still gets their status.
            return shown | {"inspection": None, "uninspected": str(error)}

    def _restore(self, name: str) -> Json | None:
        """How a deleted endpoint is brought back, and until when."""
        with contextlib.suppress(InferfleetError, ClientError):
            tombstone = self._client.state.endpoint(name).accepted.tombstone
            if tombstone and tombstone.expires > time.time():
                return {"until": tombstone.expires, "command": f"inferfleet restore {name}"}
        return None
