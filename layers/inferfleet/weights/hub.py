"""Requests to a Hugging Face hub. The token goes to the hub's own origin, and nowhere else."""

import json
import re
import urllib.request
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import urllib3

from .errors import WeightsCode, WeightsError
from .manifest import File
from .origin import CONNECT_SECONDS, PIECE, READ_SECONDS, require_range

ENDPOINT = "https://huggingface.co"
MOST_REDIRECTS = 8
LONGEST_ANSWER = 16 << 20
_REDIRECTS = 301, 302, 303, 307, 308
_BY_CODE = {
    "GatedRepo": (WeightsCode.GATED, "the model is gated, and needs a token that has been granted access"),
    "RepoNotFound": (WeightsCode.NOT_FOUND, "no such model, or it is private and needs a token that may read it"),
    "RevisionNotFound": (WeightsCode.NOT_FOUND, "no such revision"),
}
_BY_STATUS = {
    400: WeightsCode.NOT_FOUND,
    401: WeightsCode.ACCESS_DENIED,
    403: WeightsCode.ACCESS_DENIED,
    404: WeightsCode.NOT_FOUND,
    408: WeightsCode.TIMEOUT,
    410: WeightsCode.NOT_FOUND,
    416: WeightsCode.SOURCE_CHANGED,
    451: WeightsCode.ACCESS_DENIED,
}


def _origin(url: str) -> tuple[str, str | None, int]:
    # This uses the parser that makes the connection, so that the two cannot disagree about the host.
    parts = urllib3.util.parse_url(url)
    return parts.scheme or "", parts.host, parts.port or (443 if parts.scheme == "https" else 80)


@contextmanager
def _calling(what: str) -> Iterator[None]:
    """Gives network errors a code. The message names only their type, as their text may hold a signed URL."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        refused = isinstance(error, urllib3.exceptions.NewConnectionError)
        slow = isinstance(error, urllib3.exceptions.TimeoutError) and not refused
        raise WeightsError(
            WeightsCode.TIMEOUT if slow else WeightsCode.UNAVAILABLE, f"{what}: {type(error).__name__}"
        ) from None


class Hub:
    def __init__(self, endpoint: str | None = None, token: str | None = None, connections: int = 4) -> None:
        self._endpoint, self._token = (endpoint or ENDPOINT).rstrip("/"), (token or "").strip()
        if not re.fullmatch(r"https?://[^\s@?#]+", self._endpoint):
            raise WeightsError(WeightsCode.INVALID_OPTIONS, "the Hugging Face endpoint must be a plain http(s) URL")
        if not re.fullmatch(r"[!-~]*", self._token):
            raise WeightsError(WeightsCode.INVALID_OPTIONS, "the Hugging Face token has spaces or other odd characters")
        self._direct = urllib3.PoolManager(maxsize=connections)
        self._proxies = {
            scheme: self._through(url if "://" in url else f"http://{url}", connections)
            for scheme, url in urllib.request.getproxies().items()
            if scheme in ("http", "https") and not url.startswith("socks")
        }

    @staticmethod
    def _through(proxy: str, connections: int) -> urllib3.PoolManager:
        headers = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(proxy).auth)
        return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=connections)

    def _is_home(self, url: str) -> bool:
        return _origin(url) == _origin(self._endpoint)

    def _send(self, method: str, url: str, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        scheme, host, _ = _origin(url)
        if scheme not in ("https", urlsplit(self._endpoint).scheme):
            raise WeightsError(WeightsCode.UNAVAILABLE, "the hub redirected to an address without TLS")
        headers = headers | {"User-Agent": "inferfleet", "Accept-Encoding": "identity"}
        if self._token and self._is_home(url):
            headers["Authorization"] = f"Bearer {self._token}"
        proxied = scheme in self._proxies and not urllib.request.proxy_bypass(host or "")
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=READ_SECONDS)
        return (self._proxies[scheme] if proxied else self._direct).request(
            method, url, headers=headers, redirect=False, retries=False, preload_content=False, timeout=timeout
        )

    def _refusal(self, url: str, answer: urllib3.BaseHTTPResponse, what: str) -> WeightsError:
        # A download host's refusal is retryable: its signature may have expired, and the hub will give another.
        code = _BY_STATUS.get(answer.status, WeightsCode.UNAVAILABLE) if self._is_home(url) else WeightsCode.UNAVAILABLE
        code, why = _BY_CODE.get(answer.headers.get("X-Error-Code", ""), (code, f"HTTP {answer.status}"))
        wait = answer.headers.get("Retry-After", "")
        return WeightsError(code, f"{what}: {why}", retry_after=int(wait) if wait.isdecimal() else 0)

    @contextmanager
    def get(self, url: str, what: str, headers: dict[str, str] | None = None) -> Iterator[urllib3.BaseHTTPResponse]:
        with _calling(what):
            for _ in range(MOST_REDIRECTS):
                answer = self._send("GET", url, headers or {})
                try:
                    if answer.status in (200, 206):
                        yield answer
                        return
                    if answer.status not in _REDIRECTS:
                        raise self._refusal(url, answer, what)
                    url = urljoin(url, answer.headers.get("Location", ""))
                finally:
                    answer.close()
                    answer.release_conn()
        raise WeightsError(WeightsCode.UNAVAILABLE, f"{what}: too many redirects")

    def pages(self, path: str, what: str) -> Iterator[Any]:
        """The API's JSON answer, and those that it links as next."""
        url = f"{self._endpoint}/api/{path}"
        while url:
            with self.get(url, what) as answer:
                page = json.loads(b"".join(_at_most(answer, LONGEST_ANSWER)))
                following = re.search(r'<([^>]+)>;\s*rel="next"', answer.headers.get("Link", ""))
            url = urljoin(url, following[1]) if following else ""
            yield page

    def locate(self, repository: str, commit: str, name: str) -> str:
        """Where a file's bytes are. Fails if we may not read them."""
        url, what = f"{self._endpoint}/{repository}/resolve/{commit}/{quote(name)}", f"{repository}/{name}"
        with _calling(what):
            for _ in range(MOST_REDIRECTS):
                if not self._is_home(url):
                    return url
                answer = self._send("HEAD", url, {})
                answer.drain_conn()
                if answer.status == 200:
                    return url
                if answer.status not in _REDIRECTS:
                    raise self._refusal(url, answer, what)
                url = urljoin(url, answer.headers.get("Location", ""))
        raise WeightsError(WeightsCode.UNAVAILABLE, f"{what}: too many redirects")


def _at_most(answer: urllib3.BaseHTTPResponse, limit: int) -> Iterator[bytes]:
    while limit > 0 and (piece := answer.read(PIECE)):
        limit -= len(piece)
        yield piece


class Snapshot:
    """A model's files at one commit."""

    def __init__(self, hub: Hub, repository: str, commit: str) -> None:
        self._hub, self._repository, self._commit = hub, repository, commit
        # The hub limits the rate of requests, so it is not asked again for every range.
        self._located: dict[str, str] = {}

    def read(self, file: File, start: int, end: int) -> Generator[bytes, None, None]:
        url = self._located.get(file.name) or self._hub.locate(self._repository, self._commit, file.name)
        self._located[file.name] = url
        try:
            with self._hub.get(url, f"{self._repository}/{file.name}", {"Range": f"bytes={start}-{end - 1}"}) as answer:
                length = answer.headers.get("Content-Length")
                require_range(file, start, end, answer.headers.get("Content-Range"), int(length) if length else None)
                while piece := answer.read(PIECE):
                    yield piece
        except WeightsError:
            self._located.pop(file.name, None)
            raise
