"""The gateway's data path. It calls a pod's model server directly, since both live in this process."""

import asyncio
from collections import Counter

from aiohttp import web

from inferfleet_sandbox.plan import LOOPBACK
from inferfleet_sandbox.standins.api import Key
from inferfleet_sandbox.standins.network import SERVING, Network, hang_up
from inferfleet_sandbox.standins.routing import Routing
from inferfleet_sandbox.standins.server import Target


class Gateway:
    def __init__(self, routing: Routing, network: Network) -> None:
        self._routing, self._network = routing, network
        self._turns: Counter[Key] = Counter()

    async def listen(self, port: int) -> None:
        runner = web.ServerRunner(web.Server(self._handle, **SERVING))
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port, backlog=1024).start()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (matched := self._routing.listeners.match(request.path)):
            return web.Response(status=404, text="no route")
        rule, prefix = matched
        if not (backend := rule.pick()):
            return web.Response(status=503, text="no backend has any weight")
        if problem := self._routing.problem(rule.namespace, backend):
            return web.Response(status=500, text=problem[1])
        if not (targets := self._routing.targets(rule, backend)):
            return web.Response(status=503, text=f"no ready pod behind {backend.service[1]}")
        self._turns[backend.service] += 1
        address, port = targets[self._turns[backend.service] % len(targets)]
        if port is None or not (listener := self._network.find(address, port)):
            return web.Response(status=502, text="the pod refused the connection")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async with asyncio.timeout(rule.timeout):
                path = rule.rewritten(request.rel_url.raw_path, prefix)
                return await listener.server.answer(request, Target(port, path))
        except TimeoutError:
            failure = web.Response(status=504, text="the route's timeout passed")
        except ConnectionError:
            failure = web.Response(status=502, text="the pod closed the connection")
        return hang_up(request) if request.writer.output_size else failure
