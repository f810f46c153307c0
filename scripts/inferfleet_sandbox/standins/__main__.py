import asyncio
import logging
import sys

from inferfleet.model.kinds import POD
from inferfleet_sandbox.plan import Plan
from inferfleet_sandbox.standins import extension, provision
from inferfleet_sandbox.standins.api import Api, Mirror
from inferfleet_sandbox.standins.gangs import admission
from inferfleet_sandbox.standins.gangs.controller import Gangs
from inferfleet_sandbox.standins.gateway import Gateway
from inferfleet_sandbox.standins.kubelet import Kubelet
from inferfleet_sandbox.standins.logs import LogServer
from inferfleet_sandbox.standins.network import Network
from inferfleet_sandbox.standins.references import References
from inferfleet_sandbox.standins.routing import Routing
from inferfleet_sandbox.standins.runner.process import Machine
from inferfleet_sandbox.standins.usage import Usage


async def main(plan: Plan, cluster: str) -> None:
    site = plan.sites[cluster]
    api = Api(site)
    network, references = Network(site.pod_range, real=plan.traefik), References(api, site)
    http, tls = await extension.serve(site, Usage(api, references, network).routes + admission.ROUTES)
    tunnels = await network.accept_tunnels(plan.folder.socket(cluster, "pods"), site.tunnel_port, http, tls)
    await provision.install(api, plan, site)
    plan.folder.milestone(f"{cluster}-provisioned").touch()

    pods = Mirror(api, POD, fieldSelector="spec.nodeName!=")
    mirrors = [*references.mirrors, pods]
    # A stand-in that fails ends the process, so that the cause is the last thing in its log.
    async with tunnels, asyncio.TaskGroup() as tasks:
        kubelet = Kubelet(api, pods, references, network, Machine.of(plan, cluster), tasks)
        network.kubelet = LogServer(site, kubelet.containers, tasks).accept
        mirrors += Gangs(api, tasks).mirrors
        if not plan.traefik:
            routing = Routing(api, site, plan.settings.clusters[site.id], pods, tasks)
            mirrors += routing.mirrors
            await asyncio.start_unix_server(routing.answer, plan.folder.socket(cluster, "balancer"))
            await Gateway(routing, network).listen(site.gateway_port)
        for mirror in mirrors:
            tasks.create_task(mirror.follow())
            await mirror.listed.wait()
        await provision.prove(api, plan, site)
        plan.folder.milestone(f"{cluster}-ready").touch()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(main(Plan.read(sys.argv[1]), sys.argv[2]))
