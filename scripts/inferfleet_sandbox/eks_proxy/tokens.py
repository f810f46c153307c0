"""EKS's authenticator and access entries, as the API server's token webhook."""

import asyncio
import base64
import logging

from aiohttp import web

from inferfleet.model.base import Json
from inferfleet.model.resources import Resources
from inferfleet_sandbox import aws
from inferfleet_sandbox.plan import HANDLERS, LOOPBACK, Plan

log = logging.getLogger(__name__)
PREFIX = "k8s-aws-v1."
ADMIN_ROLE = "cluster-admin"


def _user(plan: Plan, cluster: str, token: str) -> Json | None:
    if not token.startswith(PREFIX):
        return None
    encoded = token.removeprefix(PREFIX)
    try:
        url = base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars="-_", validate=True).decode()
    except ValueError:
        return None
    settings, resources = plan.settings, Resources(plan.settings)
    role = aws.caller_arn(url, settings.clusters[cluster].name, aws.client_env(plan.aws_port, settings.home_region))
    for handler in HANDLERS:
        if role == resources.arn("iam", f"role/{resources.cluster_role(cluster, handler)}", cluster):
            return {"username": role, "groups": [resources.kubernetes_group(handler)]}
    if role == resources.arn("iam", f"role/{ADMIN_ROLE}", cluster):
        return {"username": role, "groups": ["system:masters"]}
    log.info("%s rejected a token: %s", cluster, f"{role} has no access entry" if role else "it is not valid")
    return None


async def serve(plan: Plan) -> None:
    async def review(request: web.Request) -> web.Response:
        asked = await request.json()
        user = await asyncio.to_thread(_user, plan, request.match_info["cluster"], asked["spec"]["token"])
        status = {"authenticated": True, "user": user} if user else {"authenticated": False}
        return web.json_response({"apiVersion": asked["apiVersion"], "kind": "TokenReview", "status": status})

    app = web.Application()
    app.router.add_post("/{cluster}", review)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, LOOPBACK, plan.token_port).start()
