"""Time to first token under each router, on a trace of conversations and on a load with one shared system prompt.

`INFERFLEET_TRACE` names a file in the format of Mooncake's traces. Without it, a seeded trace is made up.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import statistics
import time
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

import aiohttp
import orjson
import uvloop

from inferfleet_bench import rig
from inferfleet_bench.router_engine import MODEL
from inferfleet_bench.router_peers import CHAT, LITELLM, OURS, ROUND_ROBIN, SMG, System, running
from inferfleet_sandbox.standins.prefill import BLOCK_TOKENS, CHARACTERS_PER_TOKEN

ENGINES, TOKENS_PER_SECOND, TOKEN_MS = 8, 7000, 25
# Each entry has a system and its number of router pods.
SYSTEMS = ((OURS, 2), (ROUND_ROBIN, 2), (SMG, 2), (SMG, 1), (LITELLM, 1))


class Request(NamedTuple):
    at: float
    blocks: list[int]
    tokens: int
    output_tokens: int
    system_blocks: int = 1


def read_trace(path: str) -> list[Request]:
    lines = map(json.loads, Path(path).read_text().splitlines())
    return [
        Request(one["timestamp"] / 1000, one["hash_ids"], one["input_length"], one["output_length"]) for one in lines
    ]


def made_up_trace(count: int = 6000) -> list[Request]:
    """Four in ten requests go on with a recent conversation."""
    chance, numbers, found, now = random.Random(1), itertools.count(1), list[Request](), 0.0
    for _ in range(count):
        now += chance.expovariate(3.2)
        earlier = chance.choice(found[-400:]).blocks if found and chance.random() < 0.4 else [0]
        more = min(round(chance.lognormvariate(2.6 if earlier == [0] else 0.7, 0.9)) + 1, 200)
        blocks = [*earlier, *itertools.islice(numbers, more)]
        found.append(Request(now, blocks, len(blocks) * BLOCK_TOKENS, round(chance.expovariate(1 / 340)) + 1))
    return found


def one_system_prompt(count: int = 2500) -> list[Request]:
    """Each request has the same 8,192 tokens, and then a question of its own."""
    chance, numbers, found, now = random.Random(2), itertools.count(16), list[Request](), 0.0
    for _ in range(count):
        now += chance.expovariate(9)
        blocks = [*range(16), *itertools.islice(numbers, min(round(chance.lognormvariate(1.5, 0.9)) + 1, 100))]
        found.append(Request(now, blocks, len(blocks) * BLOCK_TOKENS, round(chance.expovariate(1 / 340)) + 1, 16))
    return found


@cache
def _text(block: int) -> str:
    return random.Random(block).randbytes(BLOCK_TOKENS * CHARACTERS_PER_TOKEN // 2).hex()


def _body(request: Request, speed: float) -> bytes:
    """A trace does not say where its messages end, so nothing but the prompt's text shows a conversation."""
    text = "".join(map(_text, request.blocks))[: request.tokens * CHARACTERS_PER_TOKEN]
    split = min(request.system_blocks * BLOCK_TOKENS * CHARACTERS_PER_TOKEN, len(text) - 1)
    messages = [{"role": "system", "content": text[:split]}, {"role": "user", "content": text[split:]}]
    lasting = round(request.output_tokens * TOKEN_MS / speed)
    return orjson.dumps({"model": MODEL, "messages": messages, "stream": True, "max_tokens": 2, "seed": lasting})


async def _ask(http: aiohttp.ClientSession, system: System, body: bytes) -> tuple[float, int] | None:
    """The seconds to the first token, and the cached tokens; None for a request that failed."""
    started = time.perf_counter()
    async with http.post(random.choice(system.urls) + CHAT, data=body, headers=system.headers) as response:
        async for line in response.content:
            if cached := re.search(rb"cached (\d+)", line):
                seconds = time.perf_counter() - started
                await response.content.read()
                return seconds, int(cached[1])
    return None


async def _replay(title: str, requests: list[Request], speed: float, chosen: tuple[tuple[str, int], ...]) -> None:
    """Every system gets each request at the same moment, and has engines of its own."""
    async with AsyncExitStack() as stack:
        rate = TOKENS_PER_SECOND * speed
        systems = [
            await stack.enter_async_context(running(name, routers=pods, engines=ENGINES, tokens_per_second=rate))
            for name, pods in chosen
        ]
        options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
        http, asked = await stack.enter_async_context(aiohttp.ClientSession(**options)), []  # type: ignore[arg-type]
        start = time.perf_counter() + 1 - requests[0].at / speed
        for request in requests:
            body = _body(request, speed)
            await asyncio.sleep(start + request.at / speed - time.perf_counter())
            asked.append([asyncio.create_task(_ask(http, system, body)) for system in systems])
        answers = [await asyncio.gather(*tasks) for tasks in zip(*asked, strict=True)]
    rows, ours = [], 0.0
    for (name, pods), found in zip(chosen, answers, strict=True):
        times = statistics.quantiles([one[0] * speed for one in found if one], n=100)
        hits, ours = sum(one[1] for one in found if one) / sum(one.tokens for one in requests), ours or times[89]
        rows.append(
            (name, pods, f"{hits:.0%}", times[49], times[89], times[98], f"{times[89] / ours:.2f}x", found.count(None))
        )
    head = ("Router", "Pods", "Cache hits", "p50 s", "p90 s", "p99 s", "p90 of ours", "Failed")
    rig.print_table(f"{title}: {len(requests):,} requests, at {speed:g} times their speed", head, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="replay the first half, which the report leaves out")
    parser.add_argument("--speed", type=float, default=5, help="times are scaled back by this")
    options, path = parser.parse_args(), os.environ.get("INFERFLEET_TRACE")
    trace = read_trace(path) if path else made_up_trace()
    title, half = "The trace" if path else "A made-up trace", len(trace) // 2
    if options.tune:
        uvloop.run(_replay(f"{title}, first half", trace[:half], options.speed, SYSTEMS[:-1]))
    else:
        uvloop.run(_replay(f"{title}, second half", trace[half:], options.speed, SYSTEMS))
        uvloop.run(_replay("One system prompt", one_system_prompt(), options.speed, SYSTEMS))


if __name__ == "__main__":
    main()
