"""Sends requests to an endpoint, as its own clients would."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import urllib3

from inferfleet.client.endpoints import Client
from inferfleet.client.errors import InferfleetError
from inferfleet.model.base import Json, as_map

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# A model with no chat template, and a server with no such route, answer with one of these.
_NO_CHAT = (400, 404, 405, 422, 501)


@dataclass(frozen=True)
class Answer:
    """An endpoint's response. Its body can be read only once, by `chunks`, `objects` or `text`."""

    url: str
    response: urllib3.BaseHTTPResponse

    @property
    def status(self) -> int:
        return self.response.status

    @property
    def is_stream(self) -> bool:
        return self.response.headers.get("Content-Type", "").startswith("text/event-stream")

    def chunks(self) -> Iterator[bytes]:
        """Yields the body's bytes as they arrive."""
        try:
            while chunk := self.response.read1(1 << 16, decode_content=True):
                yield chunk
        except urllib3.exceptions.HTTPError as error:
            raise InferfleetError(f"the answer from {self.url} broke off: {error}") from error
        finally:
            self.response.close()

    def objects(self) -> Iterator[Any]:
        """The JSON body, or each event of a stream. An HTTP error is raised."""
        if self.status >= 300:
            body = b"".join(self.chunks()).decode(errors="replace")
            raise InferfleetError(f"{self.url} answered {self.status}: {body[:1000]}")
        for data in self._events() if self.is_stream else [b"".join(self.chunks())]:
            try:
                yield json.loads(data)
            except ValueError as error:
                raise InferfleetError(f"{self.url} did not answer with JSON") from error

    def text(self) -> Iterator[str]:
        """A completion's text, piece by piece."""
        for one in self.objects():
            if not isinstance(one, dict) or not isinstance(one.get("choices"), list):
                raise InferfleetError(f"{self.url} did not answer with a completion: {json.dumps(one)[:1000]}")
            for choice in map(as_map, one["choices"][:1]):
                message = as_map(choice.get("message") or choice.get("delta"))
                yield str(choice.get("text") or message.get("content") or "")

    def _events(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self.chunks():
            *lines, rest = (rest + chunk).split(b"\n")
            found = (line.removeprefix(b"data:").strip() for line in lines if line.startswith(b"data:"))
            yield from (data for data in found if data not in (b"", b"[DONE]"))


def endpoint_url(client: Client, name: str, region: str | None = None) -> str:
    """Returns the URL in `region`. The default is a region with a ready replica, preferably the home region."""
    regions: dict[str, Json] = client.get(name).get("region_status") or {}
    if region is None:
        ready = [one for one, status in regions.items() if status.get("replicas_ready") and status.get("endpoint_url")]
        # An endpoint that is scaled to zero is `running`, and the router wakes it.
        ready = ready or [
            one for one, status in regions.items() if status.get("state") == "running" and status.get("endpoint_url")
        ]
        if not ready:
            raise InferfleetError(f"{name} has no ready replica; see `inferfleet status {name}`")
        region = client.region if client.region in ready else min(ready)
    if region not in regions:
        raise InferfleetError(f"{name} is not in {region}; it is in {', '.join(regions) or 'no region'}")
    if not (url := regions[region].get("endpoint_url")):
        raise InferfleetError(f"{name} has no URL in {region}, where it is {regions[region].get('state')}")
    return str(url)


def send(
    url: str,
    path: str = "",
    body: bytes | Mapping[str, Any] | None = None,
    *,
    method: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 600,
) -> Answer:
    """The method defaults to POST if there is a body, and GET if not. `timeout` limits each silence."""
    target = f"{url.rstrip('/')}/{path.lstrip('/')}"
    sent = urllib3.HTTPHeaderDict({} if body is None else {"Content-Type": "application/json"})
    sent.update(headers or {})
    try:
        response = urllib3.request(
            (method or ("GET" if body is None else "POST")).upper(),
            target,
            body=json.dumps(dict(body)).encode() if isinstance(body, Mapping) else body,
            headers=sent,
            # A generation is not cheap to repeat, and a redirect could carry the caller's key elsewhere.
            retries=False,
            redirect=False,
            timeout=urllib3.Timeout(connect=min(timeout, 10), read=timeout),
            preload_content=False,
        )
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        inside = "; that address works only inside the cluster, so forward a port to the Service and give --url"
        raise InferfleetError(f"no answer from {target}: {error}{inside if '.svc.' in url else ''}") from error
    return Answer(target, response)


def completion(prompt: str, *, max_tokens: int = 64, stream: bool = False, model: str | None = None) -> Json:
    """The body of a request to `COMPLETIONS`."""
    return {"prompt": prompt, "max_tokens": max_tokens, "stream": stream} | ({"model": model} if model else {})


def ask(url: str, body: Json, path: str | None = None, **options: Any) -> Answer:
    """Sends a `completion` as a chat if the model takes that. With a `path`, it is sent in the shape of that path."""
    chat = {key: value for key, value in body.items() if key != "prompt"}
    chat["messages"] = [{"role": "user", "content": body["prompt"]}]
    if path:
        return send(url, path, chat if path.rstrip("/").endswith("chat/completions") else body, **options)
    answer = send(url, CHAT, chat, **options)
    if answer.status not in _NO_CHAT:
        return answer
    answer.response.close()
    return send(url, COMPLETIONS, body, **options)


def complete(
    client: Client,
    name: str,
    prompt: str,
    *,
    region: str | None = None,
    max_tokens: int = 64,
    model: str | None = None,
    key: str | None = None,
) -> Iterator[str]:
    """The text, as it is generated. `key` is for the router."""
    body = completion(prompt, max_tokens=max_tokens, stream=True, model=model)
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return send(endpoint_url(client, name, region), COMPLETIONS, body, headers=headers).text()
