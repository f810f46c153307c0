"""Forwards a request to another cluster's router, which serves it or declines, and never forwards it again."""

import time

import aiohttp

from inferfleet.router.answer import BREAKS, Answer, headers_to_send
from inferfleet.router.call import Call
from inferfleet.router.endpoint import Endpoint
from inferfleet.router.errors import RefusedError
from inferfleet.router.table import Config, Route
from inferfleet.router.upstream import Upstream, never_arrived

# A forwarded request has this header. `ready` asks for a pod that is ready, and `hold` lets it wait for one.
FORWARDED = "x-inferfleet-forwarded"
# Every answer of a router has its region, and one that declines says so.
REGION, DECLINED = "x-inferfleet-region", "x-inferfleet-declined"
# A cluster that declined an endpoint, or could not be reached at all, is left out for this long.
DECLINED_SECONDS, UNREACHABLE_SECONDS = 1, 5
_USUAL = Route("", 0, "", "", [], [])


class Regions:
    def __init__(self, config: Config, upstream: Upstream) -> None:
        self._peers, self._upstream = config.peers, upstream
        self._left_out: dict[tuple[str, str], float] = {}

    def _serving(self, endpoint: Endpoint) -> list[str]:
        return [cluster for cluster in self._peers if endpoint.listing and cluster in endpoint.listing.clusters]

    async def forward(self, call: Call, endpoint: Endpoint, *, last_resort: bool) -> Answer | None:
        """The answer of a cluster that has a ready pod. As a `last_resort`, one that has to wake is asked too."""
        answer = await self._ask(call, endpoint, hold=False)
        return answer or (await self._ask(call, endpoint, hold=True) if last_resort else None)

    async def _ask(self, call: Call, endpoint: Endpoint, *, hold: bool) -> Answer | None:
        repeatable, call.adds_usage = call.is_repeatable(endpoint.route), False
        for cluster in self._serving(endpoint):
            now = time.monotonic()
            if not hold and max(self._left_out.get((cluster, name), 0) for name in ("", endpoint.name)) > now:
                continue
            headers = headers_to_send(call.request.headers)
            headers[FORWARDED] = "hold" if hold else "ready"
            url, seconds = self._peers[cluster] + call.request.raw_path, (endpoint.route or _USUAL).timeout_seconds
            try:
                answer = await self._upstream.send(call, url, headers, call.body.data, seconds)
            except aiohttp.WSServerHandshakeError as refusal:
                if refusal.status < 500:
                    raise RefusedError(refusal.status, "handshake_refused", "The WebSocket was refused.") from None
                continue
            except BREAKS as error:
                self._leave_out(cluster, "", UNREACHABLE_SECONDS)
                if repeatable or never_arrived(error):
                    continue
                raise RefusedError(502, "region_failed", f"The connection to {cluster} broke.") from None
            if DECLINED in answer.headers:
                self._leave_out(cluster, endpoint.name, DECLINED_SECONDS)
            elif REGION not in answer.headers and repeatable and (answer.status >= 500 or answer.status == 404):
                # That was the gateway, with no router behind it.
                self._leave_out(cluster, "", UNREACHABLE_SECONDS)
            else:
                call.served_by = cluster
                return answer
            answer.close()
        return None

    def _leave_out(self, cluster: str, endpoint: str, seconds: float) -> None:
        now = time.monotonic()
        if len(self._left_out) > 10_000:
            self._left_out = {key: until for key, until in self._left_out.items() if until > now}
        self._left_out[cluster, endpoint] = now + seconds
