"""The port that the gateway sends to. Each request is identified, matched to an endpoint, dispatched and counted."""

import random
import time
from zlib import crc32

import orjson
from aiohttp import web

from inferfleet.router import paths
from inferfleet.router.body import read_body
from inferfleet.router.call import Call
from inferfleet.router.dispatch import DeclinedError, Dispatcher
from inferfleet.router.endpoint import Endpoint
from inferfleet.router.errors import RefusedError, quoted
from inferfleet.router.fleet import Fleet
from inferfleet.router.intake import Intake
from inferfleet.router.keys import Caller
from inferfleet.router.log import log, log_fault
from inferfleet.router.metrics import Metrics
from inferfleet.router.recent import Recent
from inferfleet.router.regions import DECLINED, REGION
from inferfleet.router.table import API_PATH, HEALTH_PATH, Config

MODELS_PATH = f"{API_PATH}/models"
# A first message that comes more often than this is a probe's or a batch's, and starts no one conversation.
MOST_REPEATS = 10
# Siblings hear at once of a key that has less than this left, so that a small limit holds closely.
FEW_REQUESTS = 100


class Proxy:
    def __init__(self, config: Config, fleet: Fleet, dispatcher: Dispatcher, metrics: Metrics) -> None:
        self._config, self._fleet, self._dispatcher, self._metrics = config, fleet, dispatcher, metrics
        self._intake, self._openings = Intake(), Recent(20_000)
        self.in_flight = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == HEALTH_PATH:
            return web.Response(text="ok\n")
        call, endpoint, code = Call(request, self._intake), None, None
        self.in_flight += 1
        try:
            if self._config.require_keys:
                headers = request.headers
                call.caller = self._fleet.keys.identify(headers.get("Authorization"), headers.get("x-api-key"))
            paths.check_plain(request.path)
            if (endpoint := self._fleet.by_path(request.path)) is not None:
                await self._read_by_path(call, endpoint)
            elif request.method == "GET" and f"{request.path}/".startswith(f"{MODELS_PATH}/"):
                call.status = 200
                return self._models(call.caller, request.path[len(MODELS_PATH) + 1 :])
            else:
                endpoint = await self._read_by_model(call)
            self._identify_conversation(call, endpoint)
            return await (self._limited if call.caller.limited else self._dispatcher.answer)(call, endpoint)
        except DeclinedError:
            endpoint, call.status = None, 0
            return web.Response(status=503, headers={REGION: self._config.region, DECLINED: "true"})
        except ConnectionError:
            # The caller has gone, so nobody reads this.
            return web.Response(status=499)
        except Exception as error:
            if not isinstance(error, RefusedError):
                log_fault("could not handle a request", error)
                error = RefusedError(500, "router_error", "The router failed; its log has the place.")
            call.status, code, response = error.status, error.code, error.response()
            response.headers[REGION] = self._config.region
            if request.writer.output_size and request.transport:
                request.transport.abort()
            return response
        finally:
            self.in_flight -= 1
            call.drop_body()
            if call.status:
                self._account(call, endpoint, code)

    async def _read_by_path(self, call: Call, endpoint: Endpoint) -> None:
        request, prefix = call.request, endpoint.path or ""
        call.model = next(iter(endpoint.models), endpoint.name)
        call.caller.check_models(endpoint.models or [endpoint.name])
        call.caller.check_limits()
        if not request.raw_path.startswith(prefix):
            raise RefusedError(400, "invalid_path", "The endpoint's part of the path must not be percent-encoded.")
        rest = request.raw_path[len(prefix) :]
        call.path, call.target = request.path[len(prefix) :] or "/", rest if rest.startswith("/") else f"/{rest}"
        call.body = read_body(await call.receive(), request.headers.get("Content-Type", ""), strictly=False)

    async def _read_by_model(self, call: Call) -> Endpoint:
        request = call.request
        if not request.path.startswith(f"{API_PATH}/") or not request.raw_path.startswith("/"):
            raise RefusedError(404, "unknown_path", f"No endpoint has the path {quoted(request.path)}.")
        call.caller.check_limits()
        call.path, call.target = request.path, request.raw_path
        call.body = read_body(await call.receive(), request.headers.get("Content-Type", ""), strictly=True)
        if not (model := call.body.model or request.query.get("model")):
            raise RefusedError(400, "missing_model", f"Name a `model`; {MODELS_PATH} lists them.", param="model")
        call.caller.check_models([model])
        if (endpoint := self._fleet.by_model(model)) is None:
            raise _no_model(model)
        call.model = model
        return endpoint

    def _models(self, caller: Caller, name: str) -> web.Response:
        if name and not (self._fleet.by_model(name) and caller.may_use(name)):
            raise _no_model(name)
        names = [name] if name else filter(caller.may_use, self._fleet.models)
        cards = [{"id": one, "object": "model", "created": 0, "owned_by": "inferfleet"} for one in names]
        body = orjson.dumps(cards[0] if name else {"object": "list", "data": cards})
        return web.Response(body=body, content_type="application/json")

    def _identify_conversation(self, call: Call, endpoint: Endpoint) -> None:
        if not (route := endpoint.route):
            return
        if session := call.request.headers.get(route.session_header):
            call.conversation, call.pinned = crc32(session.encode(errors="replace")), True
        elif (opening := call.body.opening) is not None:
            conversation = crc32(call.caller.key.name.encode(), opening)
            if call.body.follows or self._openings.see(conversation) <= MOST_REPEATS:
                call.conversation = conversation

    async def _limited(self, call: Call, endpoint: Endpoint) -> web.StreamResponse:
        """Reserves the prompt's tokens first, or else a burst would all be let in before any was counted."""
        caller, news, reserved = call.caller, self._fleet.news, call.guessed_tokens
        caller.check_limits()
        caller.spend(1, reserved)
        news.spent(caller.key.name, 1, reserved, urgent=caller.requests_left < FEW_REQUESTS)
        requests = 0
        try:
            return await self._dispatcher.answer(call, endpoint)
        except DeclinedError:
            requests = -1
            raise
        finally:
            tokens = call.prompt_tokens + call.completion_tokens - reserved
            caller.spend(requests, tokens)
            news.spent(caller.key.name, requests, tokens, urgent=caller.requests_left < FEW_REQUESTS)

    def _account(self, call: Call, endpoint: Endpoint | None, code: str | None) -> None:
        seconds, route = time.monotonic() - call.arrived, endpoint.route if endpoint else None
        self._metrics.record(call, endpoint.name if endpoint else "", seconds)
        level, rate = (route.access_log, route.sample_rate) if route else ("errors" if endpoint else "none", 1)
        failed = call.status >= 400 or call.broke
        if (level == "errors" and failed) or (level == "all" and (failed or random.random() < rate)):
            log(
                "request",
                endpoint=endpoint and endpoint.name,
                key=call.caller.key.name or None,
                method=call.request.method,
                path=call.path[:200].encode(errors="replace").decode(),
                status=call.status,
                error="stream_broken" if call.broke else code,
                seconds=round(seconds, 4),
                served_by=call.served_by or None,
                revision=call.revision or None,
                retries=call.retries,
                prompt_tokens=call.prompt_tokens,
                completion_tokens=call.completion_tokens,
            )


def _no_model(name: str) -> RefusedError:
    return RefusedError(404, "model_not_found", f"The model {quoted(name)} does not exist.", param="model")
