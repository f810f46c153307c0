"""Gets a call its answer: from a pod here, from another pod if that fails, from another region, or after a wait."""

import time

from aiohttp import web

from inferfleet.router import paths
from inferfleet.router.answer import Answer
from inferfleet.router.attempt import Attempts, Failure
from inferfleet.router.call import Call
from inferfleet.router.endpoint import RETRY_RESERVE, RETRY_SHARE, Endpoint
from inferfleet.router.errors import RefusedError, quoted
from inferfleet.router.regions import FORWARDED, Regions
from inferfleet.router.table import Route
from inferfleet.router.wake import Waker

# A held request looks for a pod and asks the other regions again this often, and at every change here.
HOLD_SECONDS = 1.0
MOST_HELD = 5000
# Pods often die together, so a lost connection gets this many more tries. The limit is for a request that kills pods.
MORE_AFTER_LOSS = 2


class DeclinedError(Exception):
    """This region cannot serve a request that another forwarded, so that one should look elsewhere."""


class Dispatcher:
    def __init__(self, attempts: Attempts, regions: Regions, waker: Waker) -> None:
        self._attempts, self._regions, self._waker = attempts, regions, waker

    async def answer(self, call: Call, endpoint: Endpoint) -> web.StreamResponse:
        """Raises `RefusedError` or `DeclinedError`."""
        endpoint.retry_budget = min(endpoint.retry_budget + RETRY_SHARE, RETRY_RESERVE)
        attempts, failures, answer = self._attempts, list[Failure](), None
        try:
            while True:
                if answer := await self._find_place(call, endpoint):
                    return await call.answer_with(answer, {})
                if (pod := call.pod) is None or (route := endpoint.route) is None:
                    raise _unavailable(endpoint)
                if isinstance(result := await attempts.begin(call, route, pod), Answer):
                    return await attempts.pass_on(call, endpoint, pod, answer := result)
                failures.append(result)
                pod.pool.release(call, pod)
                call.tried += (pod,)
                if not _may_retry(call, endpoint, route, failures):
                    if isinstance(result.answer, RefusedError):
                        raise result.answer
                    return await attempts.answer_from(pod, call, result.answer)
                call.retries += 1
        finally:
            if call.pod:
                if answer is None:
                    # The engine has begun on the prompt, so a hang-up does not make it free.
                    call.prompt_tokens = call.guessed_tokens
                    if not failures:
                        attempts.count(call, call.pod, "dropped")
                call.pod.pool.release(call, call.pod)
            if answer:
                answer.close()
            for failure in failures:
                if isinstance(failure.answer, Answer):
                    failure.answer.close()
            # Only the first try counts, so that the requests which a canary fails are no burden on stable's record.
            if failures and (outcome := failures[0].outcome):
                attempts.count(call, failures[0].pod, outcome, answered_elsewhere=answer is not None)

    async def _find_place(self, call: Call, endpoint: Endpoint) -> Answer | None:
        """Gives the call a place at a pod here, or returns another region's answer."""
        while True:
            now, route = time.monotonic(), endpoint.route
            for pool in endpoint.arms:
                if not paths.is_open(pool.arm.engine, call.path):
                    raise RefusedError(404, "path_closed", f"{quoted(call.path)} is not open through the router.")
            found = endpoint.candidates(call, now)
            if route and found:
                pool, pods = found
                endpoint.last_request_at = now
                if pool.take(call, pods, now):
                    return None
                if all(pod.load >= pool.arm.max_ongoing for pod in pods):
                    self._waker.wake(endpoint)
                if pool.has_room_to_wait(pods):
                    await pool.wait(call, route.queue_timeout_seconds)
                    if call.pod:
                        return None
                    if not pool.reachable(time.monotonic()):
                        continue
            # There is no pod here, or no room at any.
            holding = route if route and not route.stopped and not found else None
            if forwarded := call.request.headers.get(FORWARDED):
                if not (holding and forwarded == "hold"):
                    raise DeclinedError
            elif answer := await self._regions.forward(call, endpoint, last_resort=not (found or holding)):
                return answer
            if holding is None:
                raise _unavailable(endpoint, full=found is not None)
            await self._hold(call, endpoint, holding)

    async def _hold(self, call: Call, endpoint: Endpoint, route: Route) -> None:
        limit = route.wake_timeout_seconds if route.autoscaled else route.queue_timeout_seconds
        now = endpoint.last_request_at = time.monotonic()
        self._waker.wake(endpoint)
        if now >= call.arrived + limit or endpoint.held >= MOST_HELD:
            raise RefusedError(503, "model_not_ready", "No replica of the model is ready yet.", retry_after=10)
        # A pod may have turned ready while the other regions were asked.
        if not endpoint.candidates(call, now):
            call.was_held = True
            await endpoint.hold(min(call.arrived + limit - now, HOLD_SECONDS))


def _may_retry(call: Call, endpoint: Endpoint, route: Route, failures: list[Failure]) -> bool:
    last = failures[-1]
    if not last.arrived:
        return True
    if last.retry is None or not route.retries or not call.is_repeatable(route):
        return False
    if last.lost_connection:
        return sum(one.arrived for one in failures) <= route.retries + MORE_AFTER_LOSS
    endpoint.retry_budget -= len(failures) > 1
    if sum(not one.lost_connection for one in failures) > route.retries or endpoint.retry_budget <= 0:
        return False
    found = endpoint.candidates(call, time.monotonic())
    if found is None or (last.retry == "proven" and not found[0].arm.proven):
        return False
    return any(pod not in call.tried for pod in found[1])


def _unavailable(endpoint: Endpoint, *, full: bool = False) -> RefusedError:
    if full:
        return RefusedError(503, "model_overloaded", "The model has too many requests waiting.", retry_after=1)
    if endpoint.route and endpoint.route.stopped:
        return RefusedError(503, "model_stopped", "The model is stopped.", retry_after=60)
    if endpoint.listing and not endpoint.listing.clusters:
        return RefusedError(
            404, "model_not_here", "The model is not in this region, and its requests are not forwarded."
        )
    return RefusedError(503, "model_unavailable", "No region can serve the model now.", retry_after=10)
