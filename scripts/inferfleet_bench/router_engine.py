"""Stand-in engines that cost little CPU: `python -m inferfleet_bench.router_engine PORT TOKENS_PER_SECOND HOST...`.

Each has a bounded prefix cache, and reads one prompt at a time. A request's `max_tokens` is its number of chunks, and
its `seed` the milliseconds that they take together.
"""

import asyncio
import sys
from typing import Any

import orjson
import uvloop
from aiohttp import web

from inferfleet_sandbox.standins.prefill import BLOCK_TOKENS, CHARACTERS_PER_TOKEN, Prefill

MODEL, CACHE_TOKENS = "llm", 2000 * BLOCK_TOKENS
_HEAD = {"id": "chatcmpl-0123456789abcdef0123456789abcdef", "created": 1_800_000_000, "model": MODEL}


def _event(choices: list[Any], **more: Any) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(_HEAD | {"object": "chat.completion.chunk", "choices": choices} | more)


def _chunk(text: str) -> bytes:
    return _event([{"index": 0, "delta": {"content": text}, "logprobs": None, "finish_reason": None}])


class Engine:
    def __init__(self, tokens_per_second: float) -> None:
        self._prefill = Prefill(CACHE_TOKENS, tokens_per_second) if tokens_per_second else None

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "GET":
            listing = {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "vllm"}]}
            return web.json_response(listing, status=200 if request.path in ("/health", "/v1/models") else 404)
        asked = orjson.loads(await request.content.read())
        prompt, chunks = "".join(message["content"] for message in asked["messages"]), asked.get("max_tokens", 1)
        cached, tokens = await self._prefill.read(prompt) if self._prefill else 0, len(prompt) // CHARACTERS_PER_TOKEN
        usage = {"prompt_tokens": tokens, "completion_tokens": chunks, "total_tokens": tokens + chunks}
        if not asked.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
            whole = _HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage}
            return web.Response(body=orjson.dumps(whole), content_type="application/json")
        response, later = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), _chunk(" word")
        await response.prepare(request)
        # The first chunk tells the benchmark how many tokens were cached, in a way that every router passes on.
        for index in range(chunks):
            await response.write(later if index else _chunk(f"cached {cached}"))
            await asyncio.sleep(asked.get("seed", 0) / 1000 / chunks)
        ending = _event([{"index": 0, "delta": {}, "finish_reason": "length"}])
        counted = _event([], usage=usage) if (asked.get("stream_options") or {}).get("include_usage") else b""
        await response.write_eof(ending + counted + b"data: [DONE]\n\n")
        return response


async def _serve(port: int, tokens_per_second: float, hosts: list[str]) -> None:
    for host in hosts:
        server = web.Server(Engine(tokens_per_second).handle, access_log=None, handler_cancellation=True)
        await asyncio.get_running_loop().create_server(server, host, port, backlog=4096)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
