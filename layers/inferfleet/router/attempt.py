"""One try of a call at one pod: sending it, judging how it began, passing the answer on, and counting the outcome."""

import time
from typing import NamedTuple

import aiohttp
from aiohttp import web

from inferfleet.router.answer import BREAKS, Answer, headers_to_send
from inferfleet.router.call import Call
from inferfleet.router.counts import Outcome, Tally, Timing
from inferfleet.router.endpoint import Endpoint
from inferfleet.router.engine_keys import EngineKeys
from inferfleet.router.errors import RefusedError
from inferfleet.router.pod import DOWN_SECONDS, Pod
from inferfleet.router.regions import REGION
from inferfleet.router.table import Config, Route
from inferfleet.router.upstream import Upstream, never_arrived

REVISION = "x-inferfleet-revision"
# These engines end a stream with its usage if they are asked to, on these paths.
_COUNTING_ENGINES, _COMPLETIONS = ("vllm", "sglang"), ("/v1/chat/completions", "/v1/completions")
# Another pod of the same revision may well answer what one has answered with these.
_PASSING = (429, 500, 502, 503, 504)
# A pod that dies breaks all its connections at once. That is one event, and perhaps its node's fault.
_ONE_BREAK_SECONDS = 1


class Failure(NamedTuple):
    pod: Pod
    answer: Answer | RefusedError
    """What the caller gets if there is no further try."""
    outcome: Outcome | None
    """None if it says nothing of the revision."""
    retry: str | None
    """Where another try may help: at `any` pod, or only at a `proven` revision's."""
    arrived: bool = True
    lost_connection: bool = False


class Attempts:
    def __init__(self, config: Config, upstream: Upstream, engine_keys: EngineKeys) -> None:
        self._config, self._upstream, self._engine_keys, self._tally = config, upstream, engine_keys, Tally()

    async def begin(self, call: Call, route: Route, pod: Pod) -> Answer | Failure:
        arm, body, headers = pod.pool.arm, call.body, headers_to_send(call.request.headers)
        if self._config.require_keys:
            headers.popall("Authorization", None)
            headers.popall("x-api-key", None)
        if arm.key_sources and (key := await self._engine_keys.of(pod)):
            headers["Authorization"] = f"Bearer {key}"
        # A revision that was started under another name for the model would refuse the endpoint's.
        renamed = arm.names[0] if arm.names and body.model not in arm.names and body.model in route.models else None
        call.adds_usage = body.lacks_usage and arm.engine in _COUNTING_ENGINES and call.path in _COMPLETIONS
        url, data = f"http://{pod.host}:{arm.port}{call.target}", body.written(renamed, call.adds_usage)
        try:
            answer = await self._upstream.send(call, url, headers, data, route.timeout_seconds)
        except BREAKS as error:
            return _broken(pod, route, error)
        if answer.meant_status < 400:
            return answer
        if answer.meant_status in _PASSING:
            pod.failed_at = time.monotonic()
            return Failure(pod, answer, "failed", "any")
        # Stable may accept what a canary refuses, as when the canary's context is shorter.
        outcome: Outcome = "refused" if answer.meant_status < 500 else "failed"
        return Failure(pod, answer, outcome, None if arm.proven else "proven")

    async def pass_on(self, call: Call, endpoint: Endpoint, pod: Pod, answer: Answer) -> web.StreamResponse:
        pool, began, guess = pod.pool, time.monotonic(), call.guessed_tokens
        pool.first_token(call, pod, began)
        call.first_token_at = began if answer.is_stream else None
        outcome: Outcome = "dropped"
        try:
            response = await self.answer_from(pod, call, answer)
            outcome = "failed" if answer.broke and not (answer.cut and _just_broke(pod)) else "succeeded"
            call.broke = answer.broke
            return response
        finally:
            ended = endpoint.last_request_at = time.monotonic()
            call.prompt_tokens = guess if answer.prompt_tokens is None else answer.prompt_tokens
            call.completion_tokens = answer.events if answer.completion_tokens is None else answer.completion_tokens
            if not call.tried and not (answer.broke and outcome == "succeeded"):
                self.count(call, pod, outcome)
                if outcome == "succeeded" and call.request.method == "POST":
                    first_token = began - call.sent_at if answer.is_stream else None
                    timing = Timing(ended - call.sent_at, first_token, call.completion_tokens)
                    self._tally.time(pool.counts, timing, call.conversation, call.body.follows, endpoint.split)

    async def answer_from(self, pod: Pod, call: Call, answer: Answer) -> web.StreamResponse:
        call.served_by, call.revision = pod.host, pod.pool.revision
        return await call.answer_with(answer, {REGION: self._config.region, REVISION: call.revision})

    def count(self, call: Call, pod: Pod, outcome: Outcome, *, answered_elsewhere: bool = False) -> None:
        """Probes and listings are reads, and say little of a revision."""
        if call.request.method not in ("GET", "HEAD", "OPTIONS"):
            self._tally.count(pod.pool.counts, outcome, call.conversation, answered_elsewhere=answered_elsewhere)


def _just_broke(pod: Pod) -> bool:
    now = time.monotonic()
    again = now - pod.broke_at < _ONE_BREAK_SECONDS
    pod.broke_at = pod.broke_at if again else now
    return again


def _broken(pod: Pod, route: Route, error: BaseException) -> Failure:
    if isinstance(error, aiohttp.WSServerHandshakeError):
        status = error.status if error.status >= 400 else 502
        refusal = RefusedError(status, "handshake_refused", "The model's server refused the WebSocket.")
        return Failure(pod, refusal, None, "any" if status in _PASSING else None)
    if isinstance(error, aiohttp.SocketTimeoutError):
        message = f"The model's server was silent for {route.timeout_seconds:g} s."
        return Failure(pod, RefusedError(504, "model_timeout", message), "failed", None)
    pod.failed_at = time.monotonic()
    lost = RefusedError(502, "model_unreachable", "The connection to the model's server broke.")
    if never_arrived(error):
        pod.down_until = pod.failed_at + DOWN_SECONDS
        pod.pool.advance()
        return Failure(pod, lost, None, "any", arrived=False, lost_connection=True)
    return Failure(pod, lost, None if _just_broke(pod) else "failed", "any", lost_connection=True)
