"""The router's own errors, in the shape that OpenAI's SDKs read."""

import math

import orjson
from aiohttp import web

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RefusedError(Exception):
    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(code)
        self.status, self.code, self.retry_after = status, code, retry_after
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.body = orjson.dumps({"error": {"message": message, "type": kind, "param": param, "code": code}})

    def response(self) -> web.Response:
        headers = {"Content-Type": "application/json"}
        if self.retry_after is not None:
            headers["Retry-After"] = str(max(math.ceil(self.retry_after), 1))
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return web.Response(status=self.status, body=self.body, headers=headers)


def quoted(text: str) -> str:
    """A caller's text, short enough for a message and valid as JSON."""
    return f"`{text[:200].encode(errors='replace').decode()}`"
