"""The few calls that we make to a Kubernetes API, on objects as plain JSON.

Client libraries lack what matters here: a token that is renewed, Retry-After, deletes that name a UID, and watches
that can be ended before a Lambda freezes.
"""

import functools
import ssl
from collections.abc import Iterator, Sequence
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import urllib3
from pydantic_core import from_json, to_json

from inferfleet.adapters.aws.eks import Access
from inferfleet.model.base import Json
from inferfleet.model.failure import Code, FailureError
from inferfleet.model.kinds import OPTIONAL, POD, Kind, Ref
from inferfleet.model.names import MANAGER

PAGE = 500
WATCH_SECONDS = 120
LARGEST_SCRAPE = 8 << 20
TIMEOUT = urllib3.Timeout(connect=3, read=10)
RETRY = urllib3.Retry(
    # A sweep makes about twenty requests and fails if one does, so each is tried as often as client-go would.
    total=10,
    connect=1,
    read=1,
    other=0,
    redirect=False,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.1,
    backoff_jitter=0.1,
    backoff_max=0.5,
    retry_after_max=3,
    raise_on_status=False,
)
# No stored object has this version. The API ignores it when it creates, and answers 409 if the object exists.
_ONLY_IF_MISSING = {"resourceVersion": "1"}
_CODES = {400: Code.REJECTED, 401: Code.ACCESS_DENIED, 404: Code.API_MISSING, 413: Code.REJECTED, 422: Code.REJECTED}


class Credentials(Protocol):
    def access(self) -> Access: ...
    def forget(self) -> None: ...


class ApiError(FailureError):
    """`detail` is the server's own text, which may quote what was sent."""

    def __init__(self, status: int, what: str, detail: str) -> None:
        self.status, self.what, self.detail = status, what, detail
        code = _CODES.get(status, Code.CLUSTER_UNREACHABLE)
        if status == 403:
            code = Code.ACCESS_DENIED if " cannot " in detail else Code.REJECTED
        if status == 500 and "failed to create typed patch object" in detail:
            code = Code.REJECTED
        hint = "; check the access entry, and apply `inferfleet cluster rbac`" if code is Code.ACCESS_DENIED else ""
        super().__init__(code, f"{what}: HTTP {status}{hint}")


@functools.lru_cache(maxsize=4)
def _pool(url: str, ca_pem: str) -> urllib3.HTTPConnectionPool:
    # The chain and the host name are verified, but not by the strict profile, which older EKS clusters' CAs fail.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=ca_pem)
    return urllib3.connection_from_url(url, ssl_context=context, maxsize=32)


def _path(ref: Ref) -> str:
    return f"{ref.kind.path(ref.namespace)}/{quote(ref.name, safe='')}"


class Kube:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    def _send(
        self, what: str, method: str, path: str, query: Json, body: Any = None, media: str = "json", **options: Any
    ) -> urllib3.BaseHTTPResponse:
        options = {"retries": RETRY, "timeout": TIMEOUT, "redirect": False, **options}
        url = f"{path}?{urlencode({name: value for name, value in query.items() if value is not None})}".rstrip("?")
        for last in (False, True):
            access = self._credentials.access()
            headers = {
                "Authorization": f"Bearer {access.token}",
                "Content-Type": f"application/{media}",
                "User-Agent": MANAGER,
            }
            try:
                response = _pool(access.url, access.ca_pem).urlopen(
                    method, url, None if body is None else to_json(body), headers, **options
                )
            except urllib3.exceptions.HTTPError as error:
                reason = getattr(error, "reason", error)
                if isinstance(reason, urllib3.exceptions.SSLError):
                    self._credentials.forget()
                raise FailureError(Code.CLUSTER_UNREACHABLE, f"{what}: {_in_words(reason)}") from error
            if response.status != 401 or last:
                break
            response.drain_conn()
            self._credentials.forget()
        if response.status >= 300:
            raise ApiError(response.status, what, _status_message(response.data))
        return response

    def get(self, ref: Ref) -> Json | None:
        try:
            return dict(from_json(self._send(f"read {ref}", "GET", _path(ref), {}).data))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def pages(self, kind: Kind, namespace: str, *, cached: bool = False, **selectors: str) -> Iterator[Json]:
        """`cached` lets the API answer from memory, a moment behind. An expired page token is an `ApiError` of 410."""
        query: Json = {"limit": PAGE, "resourceVersion": "0" if cached else None, **selectors}
        while True:
            page = self.ask(f"list {kind.plural} in {namespace or 'the cluster'}", "GET", kind.path(namespace), query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query |= {"continue": token, "resourceVersion": None}

    def each(self, kind: Kind, namespace: str, *, cached: bool = False, **selectors: str) -> Iterator[Json]:
        """Yields the objects while holding one page at a time. A kind that the cluster lacks has none."""
        try:
            for page in self.pages(kind, namespace, cached=cached, **selectors):
                yield from page["items"] or []
        except ApiError as error:
            if error.status != 404:
                raise

    def list(self, kind: Kind, namespace: str, *, cached: bool = False, **selectors: str) -> tuple[list[Json], int]:
        """The objects, and the resource version that they are from; 0 for a kind that the cluster lacks."""
        for last in (False, True):
            found: list[Json] = []
            try:
                for page in self.pages(kind, namespace, cached=cached, **selectors):
                    found += page["items"] or []
                break
            except ApiError as error:
                if error.status == 404 and kind in OPTIONAL:
                    return [], 0
                if error.status != 410 or last:
                    raise
        return found, int(page["metadata"]["resourceVersion"])

    def watch(self, kind: Kind, namespace: str, selector: str, version: int) -> urllib3.BaseHTTPResponse:
        """A response whose lines are events."""
        query = {"watch": 1, "labelSelector": selector, "resourceVersion": version, "allowWatchBookmarks": "true"}
        return self._send(
            f"watch {kind.plural} in {namespace}",
            "GET",
            kind.path(namespace),
            query | {"timeoutSeconds": WATCH_SECONDS},
            timeout=urllib3.Timeout(connect=3, read=WATCH_SECONDS + 10),
            preload_content=False,
        )

    def apply(self, ref: Ref, wanted: Json, live: Json | None) -> Json:
        """Server-side apply. It fails with 409 unless the object is still `live` or, given None, still missing."""
        expected = {name: live["metadata"][name] for name in ("resourceVersion", "uid")} if live else _ONLY_IF_MISSING
        wanted = wanted | {"metadata": wanted["metadata"] | expected}
        query = {"fieldManager": MANAGER, "fieldValidation": "Strict", "force": "true" if live else None}
        return dict(from_json(self._send(f"apply {ref}", "PATCH", _path(ref), query, wanted, "apply-patch+yaml").data))

    def dry_run(self, ref: Ref, wanted: Json) -> Json:
        query = {"fieldManager": MANAGER, "fieldValidation": "Strict", "force": "true", "dryRun": "All"}
        return dict(from_json(self._send(f"try {ref}", "PATCH", _path(ref), query, wanted, "apply-patch+yaml").data))

    def set_managed_fields(self, ref: Ref, live: Json, entries: Sequence[Json]) -> Json:
        patch = {"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}}
        response = self._send(f"patch {ref}", "PATCH", _path(ref), {"fieldManager": MANAGER}, patch, "merge-patch+json")
        return dict(from_json(response.data))

    def delete(self, ref: Ref, live: Json) -> None:
        expected = {name: value for name, value in live["metadata"].items() if name in ("resourceVersion", "uid")}
        try:
            self._send(
                f"delete {ref}",
                "DELETE",
                _path(ref),
                {},
                {"preconditions": expected, "propagationPolicy": "Background"},
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def ask(self, what: str, method: str, path: str, query: Json | None = None, body: Json | None = None) -> Json:
        """Calls any path, and returns the answer."""
        return dict(from_json(self._send(what, method, path, query or {}, body).data))

    def log(self, namespace: str, pod: str, query: Json) -> Iterator[str]:
        """Yields a pod's log line by line, as it comes."""
        what, path = f"read the log of pod {pod}", f"{POD.path(namespace)}/{pod}/log"
        timeout = urllib3.Timeout(connect=3, read=None if query.get("follow") else 30)
        response = self._send(what, "GET", path, query, timeout=timeout, preload_content=False)
        try:
            yield from (line.decode(errors="replace").rstrip("\r\n") for line in response)
        except urllib3.exceptions.HTTPError as error:
            raise FailureError(Code.CLUSTER_UNREACHABLE, f"{what}: {_in_words(error)}") from error
        finally:
            response.close()

    def scrape(self, namespace: str, pod: str, port: int, page: str = "metrics", query: Json | None = None) -> str:
        path = f"{POD.path(namespace)}/{pod}:{port}/proxy/{page}"
        timeout = urllib3.Timeout(connect=3, read=5)
        what = f"read /{page} of pod {pod}"
        response = self._send(what, "GET", path, query or {}, retries=False, timeout=timeout, preload_content=False)
        try:
            text = response.read(LARGEST_SCRAPE + 1)
        except urllib3.exceptions.HTTPError as error:
            raise FailureError(Code.CLUSTER_UNREACHABLE, f"{what}: {_in_words(error)}") from error
        if len(text) > LARGEST_SCRAPE:
            response.close()
            raise FailureError(Code.REJECTED, f"{what}: it is over {LARGEST_SCRAPE >> 20} MB")
        return text.decode(errors="replace")


def _status_message(body: bytes) -> str:
    try:
        return str(from_json(body)["message"])
    except (ValueError, KeyError, TypeError):
        return ""


def _in_words(reason: BaseException) -> str:
    """The words are the same each time, so that a lasting failure is not news at every sweep."""
    if isinstance(reason, urllib3.exceptions.SSLError):
        return "the API's certificate does not verify" if "CERTIFICATE" in str(reason) else "the TLS handshake failed"
    if isinstance(reason, urllib3.exceptions.NewConnectionError):
        return "cannot connect to the API"
    return "the API timed out" if isinstance(reason, urllib3.exceptions.TimeoutError) else "the connection broke"
