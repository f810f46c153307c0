import asyncio
import logging
import sys

from inferfleet_sandbox.eks_proxy import throttle, tokens
from inferfleet_sandbox.eks_proxy.link import Link
from inferfleet_sandbox.plan import Plan


async def main(plan: Plan) -> None:
    async with asyncio.TaskGroup() as tasks:
        await tokens.serve(plan)
        for cluster, site in plan.sites.items():
            throttled = plan.folder.socket(cluster, "throttled")
            await throttle.serve(site, throttled)
            for server in await Link(site, throttled).listen(plan.folder.socket(cluster, "fault")):
                tasks.create_task(server.serve_forever())
        plan.folder.milestone("eks_proxy").touch()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    asyncio.run(main(Plan.read(sys.argv[1])))
