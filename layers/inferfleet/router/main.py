"""Starts the router, and stops it without losing a request."""

import asyncio
import gc
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import uvloop
from aiohttp import web

from inferfleet.router import table
from inferfleet.router.admin import Admin
from inferfleet.router.answer import new_session
from inferfleet.router.api import Access, Api
from inferfleet.router.attempt import Attempts
from inferfleet.router.dispatch import Dispatcher
from inferfleet.router.engine_keys import EngineKeys
from inferfleet.router.fleet import Fleet
from inferfleet.router.log import log
from inferfleet.router.metrics import Metrics
from inferfleet.router.proxy import Proxy
from inferfleet.router.regions import Regions
from inferfleet.router.siblings import Siblings
from inferfleet.router.table import Config
from inferfleet.router.upstream import Upstream
from inferfleet.router.wake import Waker
from inferfleet.router.watch import Watcher

# This is above an AWS load balancer's longest idle timeout, since it answers 502 if the router closes first.
KEEP_ALIVE_SECONDS = 4100
# Tokens and cookies that a gateway adds can be long.
LONGEST_HEADER = 32 << 10


def server(handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.Server:
    """A caller's hang-up cancels its handler, which closes the connection to the engine."""
    return web.Server(
        handle,
        handler_cancellation=True,
        access_log=None,
        keepalive_timeout=KEEP_ALIVE_SECONDS,
        max_field_size=LONGEST_HEADER,
    )


class Place(NamedTuple):
    """Where a router pod is. An empty host is every address, of IPv4 and IPv6."""

    uid: str
    host: str = ""
    port: int = table.PORT
    admin_port: int = table.ADMIN_PORT


async def serve(config: Config, access: Access, place: Place, stopping: asyncio.Event) -> None:
    loop, fleet = asyncio.get_running_loop(), Fleet()
    async with new_session() as session, asyncio.TaskGroup() as tasks:
        api, upstream, waker, metrics = Api(session, access), Upstream(session), Waker(config), Metrics(fleet)
        engine_keys, siblings = EngineKeys(api.read), Siblings(place.uid, fleet, session, place.admin_port)
        fleet.on_change += [engine_keys.prepare_all, waker.prepare]
        dispatcher = Dispatcher(Attempts(config, upstream, engine_keys), Regions(config, upstream), waker)
        proxy, admin = Proxy(config, fleet, dispatcher, metrics), Admin(fleet, siblings, metrics, waker, api)
        watches = Watcher(config, fleet, siblings).watches(api)
        running = [
            tasks.create_task(work) for work in (admin.sample_cpu(), siblings.beat(), *(watch for watch, _ in watches))
        ]
        admin_listening = await loop.create_server(private := server(admin.handle), place.host, place.admin_port)
        for _, listed in watches:
            await listed.wait()
        listening = await loop.create_server(public := server(proxy.handle), place.host, place.port, backlog=4096)
        admin.ready = True
        log("ready", endpoints=len(fleet.endpoints), pods=len(fleet.pods), keys=len(fleet.keys.by_name))

        # The preStop hook has given the gateway time to stop sending. What is under way is finished first.
        await stopping.wait()
        listening.close()
        log("stopping", requests=proxy.in_flight)
        while proxy.in_flight:
            await asyncio.sleep(0.05)
        admin_listening.close()
        for one in (public, private):
            one.pre_shutdown()
        await asyncio.gather(public.shutdown(1), private.shutdown(0.01))
        siblings.close()
        for task in running:
            task.cancel()


def run(config: Config, access: Access, place: Place) -> None:
    # aiohttp's messages about a malformed request quote it, keys and all.
    logging.disable(logging.CRITICAL)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    gc.set_threshold(20_000)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.get_loop().add_signal_handler(signal.SIGTERM, (stopping := asyncio.Event()).set)
        runner.run(serve(config, access, place, stopping))


def main() -> None:
    run(table.loads(Config, os.environ[table.CONFIG_VARIABLE]), Access.of_pod(), Place(os.environ[table.POD_VARIABLE]))
