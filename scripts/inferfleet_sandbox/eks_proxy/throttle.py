"""An overloaded API server: it answers three requests in four with 429, and passes on the fourth."""

import itertools
import ssl
from contextlib import suppress
from pathlib import Path

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web
from yarl import URL

from inferfleet_sandbox.plan import Site

PASS_ONE_IN = 4
RETRY_SECONDS = 1
FORWARDED = ("Accept", "Authorization", "Content-Type", "User-Agent")
REFUSAL = {
    "apiVersion": "v1",
    "kind": "Status",
    "status": "Failure",
    "reason": "TooManyRequests",
    "message": "Too many requests, please try again later.",
    "details": {"retryAfterSeconds": RETRY_SECONDS},
    "code": 429,
}


async def serve(site: Site, path: Path) -> None:
    trusting = ssl.create_default_context(cadata=site.certificates.authority)
    api = ClientSession(connector=TCPConnector(ssl=trusting, limit=0), timeout=ClientTimeout())
    count = itertools.count(1)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        body = await request.content.read()
        if next(count) % PASS_ONE_IN:
            return web.json_response(REFUSAL, status=429, headers={"Retry-After": str(RETRY_SECONDS)})
        url = URL(site.api_url + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in FORWARDED if name in request.headers}
        async with api.request(request.method, url, data=body or None, headers=headers) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            with suppress(ClientError, ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response

    identity = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    identity.load_cert_chain(site.certificate_file, site.key_file)
    runner = web.ServerRunner(web.Server(handle, access_log=None, handler_cancellation=True))
    await runner.setup()
    await web.UnixSite(runner, path, ssl_context=identity).start()
