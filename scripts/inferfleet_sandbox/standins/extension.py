"""The HTTPS service that the API server calls for an aggregated API or a webhook. It is reached only by tunnel."""

import ssl
from collections.abc import Iterable

from aiohttp import web

from inferfleet.model.base import Json
from inferfleet_sandbox.certificates import EXTENSION
from inferfleet_sandbox.plan import Site

# An ExternalName needs no endpoints, and this one could not lead off the machine.
HOST = "localhost"
PORT = 443
REFERENCE = EXTENSION | {"port": PORT}
SERVICE: Json = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": EXTENSION,
    "spec": {"type": "ExternalName", "externalName": HOST},
}


async def serve(site: Site, routes: Iterable[web.RouteDef]) -> tuple[web.Server, ssl.SSLContext]:
    application = web.Application(client_max_size=8 << 20)
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(site.certificate_file, site.key_file)
    assert runner.server
    return runner.server, context
