"""Stands between the functions and AWS: it logs what they would be billed for, and delays or fails their calls."""

import asyncio
import json
import re
import time
from typing import Any

from ministack import app
from ministack.core import lambda_runtime, responses
from ministack.services import dynamodb, eventbridge, lambda_svc, sqs, stepfunctions

from inferfleet.model.base import Json
from inferfleet_sandbox.aws.calls import Call, CallLog, metered

# A request's signature names the caller's key and the region that the request is for.
_CREDENTIAL = re.compile(r"Credential=(?P<key>\w+)/\d+/(?P<region>[-\w]+)/")
HANDSHAKE_TRIPS = 2


class Interception:
    def __init__(self, calls: CallLog) -> None:
        self._calls = calls
        self._callers: dict[str, tuple[str, str]] = {}
        """By access key: a function's region and name."""
        self._connected: set[object] = set()

    def install(self) -> None:
        self._time_invocations()
        self._delay_between_regions()
        for module in (dynamodb, sqs, stepfunctions, eventbridge):
            self._intercept(module)

    def _time_invocations(self) -> None:
        execute = lambda_svc._execute_function_warm

        def timed(record: Json, event: Any, request_id: str) -> Any:
            config, started = record.get("config") or record, time.monotonic()
            name, region = config["FunctionName"], config["FunctionArn"].split(":")[3]
            self._callers[lambda_runtime.execution_credentials(config)["AWS_ACCESS_KEY_ID"]] = (region, name)
            try:
                return execute(record, event, request_id)
            finally:
                used = (time.monotonic() - started) * config["MemorySize"] / 1024
                self._calls.add(Call(function=name, service="lambda", action="Invoke", gb_seconds=used))

        lambda_svc._execute_function_warm = timed

    def _delay_between_regions(self) -> None:
        serve = app.app

        async def delayed(scope: Json, receive: Any, send: Any) -> None:
            signed = _CREDENTIAL.search(dict(scope.get("headers", ())).get(b"authorization", b"").decode())
            caller = signed and self._callers.get(signed["key"])
            if not (signed and caller and caller[0] != signed["region"] and (trip := self._calls.faults().latency)):
                await serve(scope, receive, send)
                return
            handshake = HANDSHAKE_TRIPS * (scope["client"] not in self._connected)
            self._connected.add(scope["client"])

            async def send_late(message: Json) -> None:
                await asyncio.sleep(trip / 2 * (message["type"] == "http.response.start"))
                await send(message)

            await asyncio.sleep(trip * (handshake + 1 / 2))
            await serve(scope, receive, send_late)

        app.app = delayed

    def _intercept(self, module: Any) -> None:
        handle, service, calls = module.handle_request, module.__name__.rpartition(".")[2], self._calls

        async def handling(method: str, path: str, headers: Json, body: bytes, query: Json) -> Any:
            signed = _CREDENTIAL.search(headers.get("authorization", ""))
            caller = self._callers.get(signed["key"]) if signed else None
            action = headers.get("x-amz-target", "").rpartition(".")[2]
            if caller and module is dynamodb and (error := calls.faults().error_for(*caller)):
                return responses.error_response_json(error[0], "a fault made by the sandbox", error[1])
            if caller and module is eventbridge and calls.faults().bus_refuses:
                return responses.error_response_json("AccessDeniedException", "a fault made by the sandbox", 400)
            response = await handle(method, path, headers, body, query)
            if caller and module is dynamodb:
                calls.add(metered(caller[1], action, json.loads(body), json.loads(response[2])))
            elif caller:
                calls.add(Call(function=caller[1], service=service, action=action))
            return response

        module.handle_request = handling
