"""One pod's HTTP server, and what each way of not answering means."""

import http.client
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

from inferfleet.checks.plan import Arm, Json, quoted

CHAT, COMPLETIONS, EMBEDDINGS, MODELS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/models"
CONNECT_SECONDS = 10
LARGEST_ANSWER = 32 << 20
# An endpoint that fails a fifth of its requests at random then still passes, and is left to the analysis.
TRIES = 5
BUSY = (429, 503)
# What reading an answer of the wrong shape raises.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class FailedError(Exception):
    """The server's answer is not what was asked for."""


class RefusedError(FailedError):
    """The server says that it does not do this."""


class BrokenError(FailedError):
    """The server tried, and met an error."""


class BlockedError(Exception):
    """The check cannot run, which says nothing of the revision."""


class Response(NamedTuple):
    status: int
    text: str
    seconds: float

    def events(self) -> Iterator[Json]:
        """The JSON body, or each event of a stream."""
        lines = [line[5:].strip() for line in self.text.split("\n") if line.startswith("data:")]
        for data in lines or [self.text]:
            if data != "[DONE]":
                event = json.loads(data)
                if event.get("error"):
                    raise BrokenError(f"an error after HTTP {self.status}: {quoted(_cause(data), 120)}")
                yield event


def _cause(text: str) -> str:
    try:
        body = json.loads(text)
        error = body.get("error") or body
        return str(error.get("message") or error.get("detail") or error if isinstance(error, dict) else error)
    except MALFORMED:
        return text


class Server:
    def __init__(self, arm: Arm, host: str, timeout: float, role: str) -> None:
        self.arm, self._host, self._timeout, self.role = arm, host, timeout, role
        self.on_trial = False
        """It is asked only what another has just answered, so silence and refusals count against it."""
        self._key = next(filter(None, map(os.environ.get, arm.key_variables)), "").strip()
        self._has_answered = False

    def put_on_trial(self) -> "Server":
        trial = copy(self)
        trial.on_trial = True
        return trial

    def send(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Response:
        data = None if body is None else (body if isinstance(body, str) else json.dumps(body)).encode()
        sent = {"user-agent": "inferfleet-check"} | ({} if data is None else {"content-type": "application/json"})
        sent |= {"authorization": f"Bearer {self._key}"} if self._key else {}
        sent |= {name.lower(): value for name, value in (headers or {}).items()}
        with closing(http.client.HTTPConnection(self._host, self.arm.port, CONNECT_SECONDS)) as connection:
            try:
                connection.connect()
            except OSError as error:
                if self._has_answered and self.on_trial and isinstance(error, ConnectionRefusedError):
                    raise BrokenError("the server stopped") from None
                where = f"{self.role} on port {self.arm.port} ({error.strerror or 'timed out'})"
                raise BlockedError(f"cannot connect to {where}; does a NetworkPolicy keep the check out?") from None
            try:
                response = self._exchange(connection, method, path, data, sent)
            except TimeoutError:
                if self.on_trial:
                    raise FailedError(f"no whole answer within {self._timeout:g} s") from None
                setting = "rollout.builtin_checks.timeout_seconds"
                raise BlockedError(f"{self.role} gave no whole answer within {self._timeout:g} s ({setting})") from None
            except (OSError, http.client.HTTPException):
                raise BrokenError("the connection broke") from None
            except ValueError:
                # The error's own text would quote the header.
                raise BlockedError("the API key or a header holds a character that HTTP does not allow") from None
        self._has_answered = True
        secrets = filter(None, (self._key, *(headers or {}).values()))
        return response._replace(text=masked(response.text, secrets) if response.status >= 400 else response.text)

    def _exchange(
        self, connection: http.client.HTTPConnection, method: str, path: str, data: bytes | None, headers: Json
    ) -> Response:
        started, body, socket = time.monotonic(), bytearray(), connection.sock
        socket.settimeout(self._timeout)
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        while chunk := response.read1(1 << 16):
            body += chunk
            if len(body) > LARGEST_ANSWER:
                raise FailedError(f"the answer is over {LARGEST_ANSWER >> 20} MB")
            if time.monotonic() - started > self._timeout:
                raise TimeoutError
        return Response(response.status, body.decode(errors="replace"), time.monotonic() - started)

    def require_key(self, response: Response) -> None:
        if response.status in (401, 403):
            known = "refuses the API key that its spec names" if self._key else "wants an API key"
            raise BlockedError(f"{self.role} {known} (HTTP {response.status}); set rollout.builtin_checks.api_key")

    def ask(self, path: str, body: Json) -> list[Json]:
        """Posts to an OpenAI-style route, in the name of the server's first model unless `body` has one."""
        body = ({"model": self.names[0]} if self.names else {}) | body
        for tries_left in reversed(range(TRIES)):
            try:
                response = self.send("POST", path, body)
                self.require_key(response)
                if response.status == 200:
                    return list(response.events())
                said = f"HTTP {response.status}: {quoted(_cause(response.text), 120)}"
                if response.status in BUSY:
                    time.sleep(0.5 * bool(tries_left))
                    if not (tries_left or self.on_trial):
                        raise BlockedError(f"{self.role} is too busy to be asked: {said}")
                    raise BrokenError(said)
                raise (BrokenError if response.status >= 500 and response.status != 501 else RefusedError)(said)
            except (BrokenError, RefusedError) as error:
                if not tries_left or (isinstance(error, RefusedError) and not self.on_trial):
                    raise
        raise AssertionError

    @cached_property
    def models(self) -> list[Json] | None:
        """What it lists, or None if it is no OpenAI-style server. Nothing is posted to such a one."""
        try:
            response = self.send("GET", MODELS)
            self.require_key(response)
            try:
                return [one for one in json.loads(response.text)["data"] if isinstance(one["id"], str)]
            except MALFORMED:
                routed = any(self.send("GET", path).status == 405 for path in (CHAT, COMPLETIONS, EMBEDDINGS))
                return [] if routed or response.status >= 500 else None
        except FailedError:
            return None
        except BlockedError:
            if self.arm.speaks_http or self._has_answered:
                raise
            return None

    @property
    def names(self) -> list[str]:
        return [one["id"] for one in self.models or []]

    @property
    def context(self) -> int | None:
        """The longest prompt and answer in tokens, if it says."""
        length = (self.models or [{}])[0].get("max_model_len")
        return length if isinstance(length, int) else None


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***") if len(secret) > 5 else text
    return text
