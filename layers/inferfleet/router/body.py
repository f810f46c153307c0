"""Reads what routing needs from a request's body, and passes the body on as it came unless it has to change."""

import re
from typing import Any
from zlib import crc32

import orjson
from aiohttp.helpers import parse_mimetype
from aiohttp.multipart import parse_content_disposition

from inferfleet.router.errors import RefusedError

# Parsed JSON takes up to 100 bytes a value, so a large body of tiny values is refused before it is parsed.
MOST_VALUES = 2_000_000
MOST_PARTS = 1000
# A conversation is known by this much of each end of its first message.
_SAMPLE = 512
_PROMPTS = ("messages", "input", "prompt", "inputs", "text")
_DISPOSITION = re.compile(rb"(?im)^content-disposition:[ \t]*(.*?)\r?$")
_WITH_USAGE = b',"stream_options":{"include_usage":true}}'


class Body:
    """A body that the router cannot read. It says nothing of its model or its conversation."""

    model: str | None = None
    stream = False
    opening: int | None = None
    """A hash that every turn of one conversation shares."""
    follows = False
    """The conversation has had an answer before."""
    prompt_at = 0
    """Where in `data` the prompt starts."""
    stores = False
    """The engine keeps something of it, so it must not be sent twice."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def written(self, model: str | None, with_usage: bool) -> bytes:
        """The bytes to send, with another name for the model if one is given."""
        return self.data

    @property
    def lacks_usage(self) -> bool:
        """Whether it asks for a stream that would not say how many tokens it had."""
        return False


class JsonBody(Body):
    def __init__(self, data: bytes) -> None:
        if len(data) > MOST_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MOST_VALUES:
            raise RefusedError(413, "body_too_large", f"The body has more than {MOST_VALUES:,} JSON values.")
        try:
            fields = orjson.loads(data)
        except orjson.JSONDecodeError as error:
            cause = f"{error.msg}, at line {error.lineno} column {error.colno}"
            raise RefusedError(400, "invalid_json", f"The body is not valid JSON: {cause}.") from None
        if not isinstance(fields, dict):
            raise RefusedError(400, "invalid_json", "The body must be a JSON object.")
        self.data, model = data, fields.get("model")
        if model is not None and not isinstance(model, str):
            raise RefusedError(400, "invalid_model", "`model` must be a string.", param="model")
        # Parsers differ on which of two equal keys counts, so a body that may repeat `model` is written out again.
        if model and (data.count(b'"model"') != 1 or b"\\u006" in data):
            self.data = _dumped(fields)
        self.model, self.stream = model, fields.get("stream") is True
        self.stores = fields.get("store") is True or fields.get("background") is True
        self._stream_options = fields.get("stream_options", ...)
        for name in _PROMPTS:
            if prompt := fields.get(name):
                self.prompt_at = max(self.data.find(b'"%b"' % name.encode()), 0)
                self._read_conversation(prompt, fields.get("prompt_cache_key") or fields.get("user"))
                break

    def _read_conversation(self, prompt: Any, user: Any) -> None:
        first = prompt[:_SAMPLE] if isinstance(prompt, str) else None
        # System prompts are shared between conversations, and may hold the time. So the user's first message counts.
        for message in prompt if isinstance(prompt, list) else ():
            role = message.get("role") if isinstance(message, dict) else None
            if role is None or (first is not None and role == "assistant"):
                self.follows = role is not None
                break
            if first is None and role == "user":
                content = message.get("content")
                first = content if isinstance(content, str) else _dumped(content).decode()
        if first is not None:
            sample = first if len(first) <= 2 * _SAMPLE else first[:_SAMPLE] + first[-_SAMPLE:]
            self.opening = crc32((sample + user if isinstance(user, str) else sample).encode())

    @property
    def lacks_usage(self) -> bool:
        options = self._stream_options
        return self.stream and (
            options in (..., None) or (isinstance(options, dict) and not options.get("include_usage"))
        )

    def written(self, model: str | None, with_usage: bool) -> bytes:
        if model is None and not with_usage:
            return self.data
        if model is None and self._stream_options is ...:
            return b"".join((memoryview(self.data)[: self.data.rindex(b"}")], _WITH_USAGE))
        fields = orjson.loads(self.data)
        if with_usage:
            fields["stream_options"] = (fields.get("stream_options") or {}) | {"include_usage": True}
        return _dumped(fields | {"model": model} if model else fields)


def _dumped(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        raise RefusedError(400, "invalid_json", "The body is nested more than 250 levels deep.") from None


class FormBody(Body):
    """Multipart form data, as for audio and images."""

    def __init__(self, data: bytes, content_type: str) -> None:
        self.data, self._span = data, (0, 0)
        boundary = b"--" + parse_mimetype(content_type).parameters.get("boundary", "").encode(errors="replace")
        start = data.find(boundary) if len(boundary) > 2 else -1
        for _ in range(MOST_PARTS):
            start += len(boundary)
            if start >= len(boundary) and data.startswith(b"--", start):
                return
            head_end, end = data.find(b"\r\n\r\n", start, start + 8192), data.find(b"\r\n" + boundary, start)
            if start < len(boundary) or not 0 <= head_end <= end:
                raise RefusedError(400, "invalid_form", "The multipart body lacks its boundary, or is cut short.")
            self._read_part(data[start:head_end], head_end + 4, end)
            start = end + 2
        raise RefusedError(413, "body_too_large", f"The form has more than {MOST_PARTS} parts.")

    def _read_part(self, head: bytes, start: int, end: int) -> None:
        for disposition in _DISPOSITION.findall(head) if b"model" in head else ():
            if parse_content_disposition(disposition.decode(errors="replace"))[1].get("name") == "model":
                if self.model is not None:
                    raise RefusedError(400, "invalid_model", "The form has more than one `model`.", param="model")
                self.model, self._span = (
                    self.data[start : min(end, start + 1024)].decode(errors="replace"),
                    (start, end),
                )

    def written(self, model: str | None, with_usage: bool) -> bytes:
        start, end = self._span
        return self.data[:start] + model.encode() + self.data[end:] if model else self.data


def read_body(data: bytes, content_type: str, *, strictly: bool) -> Body:
    """`strictly` refuses a malformed body. Otherwise it is left for the engine, which may speak another protocol."""
    try:
        if content_type[:19].lower() == "multipart/form-data":
            return FormBody(data, content_type)
        # `curl -d` calls its JSON a form, so the type is not asked.
        return JsonBody(data) if data and (strictly or data.startswith(b"{")) else Body(data)
    except RefusedError:
        if strictly:
            raise
        return Body(data)
