"""Real routers and scripted engines on loopback, in the test's own event loop."""

import asyncio
import contextlib
import itertools
import json
import time
from typing import NamedTuple

import aiohttp
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from inferfleet.router import main
from inferfleet_bench import router_rig

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 7, "completion_tokens": 3}
_numbers = itertools.count()


async def until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := await found if asyncio.iscoroutine(found := condition()) else found):
        assert time.monotonic() < deadline, "it never became true"
        await asyncio.sleep(0.01)
    return result


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chat(*turns, model="llm", **fields):
    """With no turns, it starts a conversation of its own."""
    said = turns or [f"question {next(_numbers)}"]
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(said)]
    return {"model": model, "messages": messages} | fields


async def streaming(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


def failing(status):
    async def answer(request, body):
        return web.json_response({"error": {"message": "no"}}, status=status)

    return answer


async def hanging_up(request, body):
    request.transport.abort()
    return web.Response()


class Got(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


class Engine:
    def __init__(self, region, endpoint, revision, behave):
        self._region, self._names, self.behave = region, (endpoint, revision), behave or self.answer
        self.host, self.got, self.in_flight, self.most_in_flight = region.cluster.new_host(), [], 0, 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def start(self):
        self._http = web.Server(self._handle, handler_cancellation=True)
        self._listening = await asyncio.get_running_loop().create_server(
            self._http, self.host, self._region.cluster.port
        )

    def die(self):
        """The API goes on saying that it is ready."""
        self._listening.close()
        for connection in self._http.connections:
            if connection.transport:
                connection.transport.abort()

    def set_ready(self, ready):
        self._region.cluster.put_pod(self.host, *self._names, ready=ready)

    async def _handle(self, request):
        self.got.append(Got(request.method, request.raw_path, request.headers, body := await request.content.read()))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self.gate.wait()
            return await self.behave(request, body)
        finally:
            self.in_flight -= 1

    async def answer(self, request, body):
        asked = json.loads(body) if body.startswith(b"{") else {}
        if not asked.get("stream"):
            return web.json_response({"choices": [], "usage": USAGE}, headers={"x-pod": self.host})
        response = await streaming(request)
        for word in ("one", "two"):
            await response.write(event({"choices": [{"index": 0, "delta": {"content": word}}]}))
        if (asked.get("stream_options") or {}).get("include_usage"):
            await response.write(event({"choices": [], "usage": USAGE}))
        await response.write_eof(b"data: [DONE]\n\n")
        return response


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def code(self):
        error = json.loads(self.body)["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        return self.status, error["code"]

    @property
    def revision(self):
        assert self.status == 200, self.body
        return self.headers["x-inferfleet-revision"]

    @property
    def pod(self):
        assert self.status == 200, self.body
        return self.headers["x-pod"]


class Region(contextlib.AsyncExitStack):
    def __init__(self, name="us-east-1"):
        super().__init__()
        self.name, self.places, self.stops, self._turn = name, [], [], itertools.count()

    async def __aenter__(self):
        self.cluster = router_rig.Cluster()
        await self.cluster.start()
        self.push_async_callback(self.cluster.stop)
        self.http = await self.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        self.key = self.cluster.put_key("app")
        return self

    async def another(self, name):
        return await self.enter_async_context(Region(name))

    async def engines(self, count=1, endpoint="llm", revision="stable", behave=None):
        made = [Engine(self, endpoint, revision, behave) for _ in range(count)]
        for engine in made:
            await engine.start()
            self.callback(engine.die)
            engine.set_ready(True)
        return made

    async def start(self, routers=1, **config):
        """Returns when the routers are ready, and hear each other."""
        settings, access = router_rig.config(self.name, **config), router_rig.access(self.cluster.api_url)
        for place in [self.cluster.put_router() for _ in range(routers)]:
            stopping = asyncio.Event()
            task = asyncio.create_task(main.serve(settings, access, place, stopping))
            self.places.append(place)
            self.stops.append((stopping, task))
            self.push_async_callback(self._end, stopping, task)

        async def ready():
            with contextlib.suppress(aiohttp.ClientError):
                answers = [await self.send("GET", "/.inferfleet/health", router=at) for at in range(len(self.places))]
                return answers and all(one["siblings"] == len(self.places) - 1 for one in await self.statuses())

        await until(ready)

    async def _end(self, stopping, task):
        stopping.set()
        await asyncio.wait_for(task, 10)

    def url(self, router=None):
        place = self.places[next(self._turn) % len(self.places) if router is None else router]
        return f"http://{place.host}:{place.port}"

    async def send(self, method, path, data=None, *, key="", headers=None, router=None):
        """The routers take turns, as behind a gateway. A key of None sends none."""
        sent = ({} if key is None else {"Authorization": f"Bearer {key or self.key}"}) | (headers or {})
        url = URL(self.url(router) + path, encoded=True)
        async with self.http.request(method, url, data=data, headers=sent) as response:
            return Reply(response.status, response.headers, await response.read())

    async def ask(self, body=None, path=CHAT, **options):
        return await self.send("POST", path, json.dumps(chat() if body is None else body), **options)

    async def _admin(self, path):
        answers = [await self.http.get(f"http://{place.host}:{place.admin_port}{path}") for place in self.places]
        return [await answer.text() for answer in answers]

    async def statuses(self):
        return list(map(json.loads, await self._admin("/status")))

    async def total(self, field, endpoint="llm"):
        return sum(one["endpoints"].get(endpoint, {}).get(field, 0) for one in await self.statuses())

    async def counts(self, revision, field):
        statuses = await self.statuses()
        return sum(one["endpoints"]["llm"].get("counts", {}).get(revision, {}).get(field, 0) for one in statuses)

    async def metric(self, name, **labels):
        families = (family for text in await self._admin("/metrics") for family in text_string_to_metric_families(text))
        samples = (one for family in families for one in family.samples if one.name == f"inferfleet_router_{name}")
        return sum(one.value for one in samples if labels.items() <= one.labels.items())

    async def route(self, *arguments, **options):
        """Writes a route, and waits until every router has it, and so all that was written before."""
        route = self.cluster.put_route(options.pop("endpoint", "llm"), *arguments, **options)

        async def current():
            generations = [one["endpoints"].get(route.endpoint, {}).get("generation") for one in await self.statuses()]
            return all(generation == route.generation for generation in generations)

        await until(current)
        return route

    async def serving(self, pods=1, routers=1, arms=None, behave=None, **route):
        engines = await self.engines(pods, behave=behave)
        await self.route(arms, **route)
        await self.start(routers)
        return engines
