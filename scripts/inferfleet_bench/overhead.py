"""What a router costs: CPU for a request and for a chunk, the time it adds, and memory."""

import asyncio
import itertools
import random
import resource
import statistics
import time
from collections.abc import Iterator

import aiohttp
import orjson
import uvloop

from inferfleet.router.table import Listing
from inferfleet_bench import rig, router_rig
from inferfleet_bench.router_engine import MODEL
from inferfleet_bench.router_peers import CHAT, DIRECT, LITELLM, OURS, SMG, System, running

ROUNDS, SECONDS, CHUNKS, CALLERS = 3, 3, 200, 8
STREAMS, MODELS = 2000, 10_000
# Each load has the size of its prompts, its callers, and more fields.
LOADS = {
    "1 KB, one caller": (1000, 1, {}),
    f"1 KB, {CALLERS} callers": (1000, CALLERS, {}),
    "400 KB": (400_000, 1, {}),
    "A stream": (1000, CALLERS, {"stream": True, "max_tokens": CHUNKS, "seed": 1000}),
}


def _bodies(size: int, **fields: object) -> Iterator[bytes]:
    """No two prompts start alike, and `model` comes last, as some SDKs put it."""
    text = " ".join(random.Random(0).choices(["the", "router", "carries", "a", "request", "onwards"], k=size))[:size]
    while True:
        messages = [{"role": "user", "content": random.randbytes(8).hex() + text}]
        yield orjson.dumps({"messages": messages, "model": MODEL} | fields)


async def _load(system: System, size: int, callers: int, fields: dict[str, object]) -> tuple[float, float]:
    """The CPU milliseconds for each request, and the median of their milliseconds."""
    bodies, urls, times = _bodies(size, **fields), itertools.cycle(system.urls), list[float]()

    async def call(http: aiohttp.ClientSession, until: float) -> None:
        while time.perf_counter() < until:
            body, started = next(bodies), time.perf_counter()
            async with http.post(next(urls) + CHAT, data=body, raise_for_status=True) as response:
                await response.read()
            times.append(time.perf_counter() - started)

    async with aiohttp.ClientSession(headers=system.headers) as http:
        before, until = system.cpu_seconds(), time.perf_counter() + SECONDS
        await asyncio.gather(*(call(http, until) for _ in range(callers)))
        return 1000 * (system.cpu_seconds() - before) / len(times), 1000 * statistics.median(times)


async def _costs() -> None:
    async with (
        running(DIRECT, routers=0, engines=4) as direct,
        running(OURS, routers=2, engines=4) as ours,
        running(SMG, routers=2, engines=4) as smg,
        running(LITELLM, routers=1, engines=4) as litellm,
    ):
        systems, found = (
            {DIRECT: direct, OURS: ours, SMG: smg, LITELLM: litellm},
            dict[tuple[str, str], list[tuple[float, float]]](),
        )
        # The systems take turns, so that a change in the machine's speed meets all of them.
        for _, (load, shape), (name, system) in itertools.product(range(ROUNDS), LOADS.items(), systems.items()):
            found.setdefault((name, load), []).append(await _load(system, *shape))  # type: ignore[arg-type]
        megabytes = {
            name: max(rig.peak_megabytes(one.pid) for one in systems[name].processes) for name in (OURS, SMG, LITELLM)
        }
    cpu, took = ({key: statistics.median(one[at] for one in runs) for key, runs in found.items()} for at in (0, 1))
    alone, together, _, stream = LOADS
    for name in systems:
        cpu[name, "A chunk"] = (cpu[name, stream] - cpu[name, together]) / CHUNKS * 1000
    rows: list[tuple[object, ...]] = []
    for load in (*LOADS, "A chunk"):
        own, theirs, slowest = (cpu[name, load] for name in (OURS, SMG, LITELLM))
        label = f"CPU {'µs' if load == 'A chunk' else 'ms'}: {load}"
        rows.append((label, own, theirs, slowest, f"{own / theirs:.2f}x", f"{slowest / own:.0f}x"))
    added = (took[name, alone] - took[DIRECT, alone] for name in (OURS, SMG, LITELLM))
    rows += [(f"Added ms: {alone}", *added, "", ""), ("Peak MB", *megabytes.values(), "", "")]
    rig.print_table("Overhead", (f"Median of {ROUNDS}", OURS, SMG, LITELLM, "Of smg's", "Below LiteLLM's"), rows)


async def _memory() -> None:
    cluster, names = router_rig.Cluster(), [f"model-{number}" for number in range(MODELS)]
    for name in names:
        cluster.put_route(name, autoscaled=True)
        cluster.put(Listing(name, f"/inference/{name}", [name], ["us-east-1", "eu-west-1", "ap-northeast-1"]))
        cluster.put_pod(cluster.new_host(), name)
    started = time.perf_counter()
    async with running(OURS, routers=1, engines=4, cluster=cluster) as system:
        ready, bodies = time.perf_counter() - started, _bodies(4000, stream=True, max_tokens=600, seed=600_000)
        async with aiohttp.ClientSession(headers=system.headers, connector=aiohttp.TCPConnector(limit=0)) as http:
            streams = [
                await http.post(system.urls[0] + CHAT, data=next(bodies), raise_for_status=True) for _ in range(STREAMS)
            ]
            for _ in range(3):
                await asyncio.gather(*(stream.content.readany() for stream in streams))
            admin = f"{system.urls[0].rpartition(':')[0]}:{cluster.admin_port}"
            await (await http.get(f"{admin}/metrics")).read()
            in_flight = (await (await http.get(f"{admin}/status")).json())["endpoints"][MODEL]["in_flight"]
            peak = rig.peak_megabytes(system.processes[0].pid)
    head = ("Models", "Open streams", "Seconds to ready", "Peak MB", "Target")
    rig.print_table("One router pod's memory", head, [(MODELS, in_flight, ready, peak, rig.verdict(peak, at_most=256))])


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(_costs())
    uvloop.run(_memory())
