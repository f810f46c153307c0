"""The AWS Load Balancer Controller's part: a TargetGroupBinding for each Service that a route sends to by IP."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable

from inferfleet.model.base import Json
from inferfleet.model.kinds import BINDING, TARGET_GROUP
from inferfleet_sandbox.aws.environment import ACCOUNT
from inferfleet_sandbox.plan import Site
from inferfleet_sandbox.standins.api import Api, Backlog, Key, Mirror, path_of

# The real one calls AWS first. Without a delay, nothing would show whether inferfleet waits for the binding.
PROVISION_SECONDS = 0.2


def _ip_service(namespace: str, configuration: Json | None) -> list[Key]:
    spec = (configuration or {}).get("spec", {})
    by_ip = spec.get("defaultConfiguration", {}).get("targetType") == "ip"
    return [(namespace, spec.get("targetReference", {}).get("name", ""))] if by_ip else []


class Balancer:
    def __init__(
        self, api: Api, site: Site, routed_port: Callable[[Key], int | None], tasks: asyncio.TaskGroup
    ) -> None:
        self._api, self._site, self._routed_port = api, site, routed_port
        self._by_ip: Counter[Key] = Counter()
        self._bound: set[Key] = set()
        self._backlog = Backlog(self._bind, tasks)
        self.mirrors = [Mirror(api, TARGET_GROUP)]
        self.mirrors[0].listeners.append(self._configuration_changed)

    def has_ip_targets(self, service: Key) -> bool:
        return self._by_ip[service] > 0

    def target_group(self, service: Key) -> str:
        digest = hashlib.sha256("/".join(service).encode()).hexdigest()
        name = f"k8s-{service[0].replace('-', '')[:8]}-{service[1].replace('-', '')[:8]}-{digest[:10]}"
        return f"arn:aws:elasticloadbalancing:{self._site.region}:{ACCOUNT}:targetgroup/{self._site.id}/{name}"

    def review(self, service: Key) -> None:
        if self.has_ip_targets(service) or service in self._bound:
            self._backlog.add(service)

    def _configuration_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        before, after = _ip_service(key[0], old), _ip_service(key[0], new)
        self._by_ip.subtract(before)
        self._by_ip.update(after)
        for service in before + after:
            self._backlog.add(service)

    async def _bind(self, service: Key) -> None:
        await asyncio.sleep(PROVISION_SECONDS)
        namespace, arn = service[0], self.target_group(service)
        name = arn.rpartition("/")[2]
        port = self._routed_port(service) if self.has_ip_targets(service) else None
        if port and service not in self._bound:
            self._bound.add(service)
            spec = {"serviceRef": {"name": service[1], "port": port}, "targetType": "ip", "targetGroupARN": arn}
            binding = {"apiVersion": BINDING.api_version, "kind": BINDING.name, "metadata": {"name": name}}
            await self._api.write("POST", path_of(BINDING, namespace), binding | {"spec": spec}, agent="balancer")
        elif not port and service in self._bound:
            self._bound.discard(service)
            await self._api.write("DELETE", path_of(BINDING, namespace, name), {}, agent="balancer")
