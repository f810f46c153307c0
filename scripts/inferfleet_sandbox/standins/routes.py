"""An HTTPRoute, read as the Gateway API defines it. Defaults are applied here, since an open schema has none."""

import re
from dataclasses import dataclass, field

from inferfleet.model.api.settings import Gateway
from inferfleet.model.base import Json
from inferfleet_sandbox.standins.api import Key, key_of

# Envoy Gateway's default, which cuts a long generation unless the route says otherwise.
GENERIC_TIMEOUT = "15s"
UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


@dataclass
class Backend:
    service: Key
    port: int
    weight: int
    credit: int = 0


@dataclass
class Rule:
    namespace: str
    alb: bool
    backends: list[Backend]
    timeout: float | None
    rewrite: Json

    def pick(self) -> Backend | None:
        """Smooth weighted round robin, so that a split is exact over any whole cycle."""
        weighted = [backend for backend in self.backends if backend.weight > 0]
        if not weighted:
            return None
        for backend in weighted:
            backend.credit += backend.weight
        chosen = max(weighted, key=lambda backend: backend.credit)
        chosen.credit -= sum(backend.weight for backend in weighted)
        return chosen

    def rewritten(self, path: str, prefix: str) -> str:
        if "replacePrefixMatch" in self.rewrite:
            return str(self.rewrite["replacePrefixMatch"]).rstrip("/") + path.removeprefix(prefix) or "/"
        return str(self.rewrite.get("replaceFullPath", path))


@dataclass
class Route:
    age: tuple[str, Key]
    """Sorts the route that wins a tie first."""
    parents: list[tuple[Json, Gateway, bool]]
    """Each reference to a gateway of the settings, and whether it names a listener that exists."""
    matches: list[tuple[str, str, Rule]] = field(default_factory=list)
    """A match's type, its path (a prefix has no trailing slash), and its rule."""
    unsupported: list[str] = field(default_factory=list)

    @property
    def backends(self) -> list[Backend]:
        return [backend for _, _, rule in self.matches for backend in rule.backends]

    @property
    def accepted(self) -> bool:
        return not self.unsupported and any(listens for _, _, listens in self.parents)

    @property
    def alb(self) -> bool:
        return any(gateway.controller == "alb" for _, gateway, _ in self.parents)


def read(source: Json, gateways: list[Gateway]) -> Route:
    namespace, spec = key_of(source)[0], source.get("spec", {})
    parents = [
        (parent, gateway, parent.get("sectionName") in (None, gateway.section_name or "http"))
        for parent in spec.get("parentRefs", [])
        for gateway in gateways
        if (parent.get("namespace", namespace), parent["name"]) == (gateway.namespace, gateway.name)
    ]
    route = Route((source["metadata"]["creationTimestamp"], key_of(source)), parents)
    route.unsupported += ["hostnames"] if spec.get("hostnames") else []
    for written in spec.get("rules", []):
        filters = {each["type"]: each for each in written.get("filters", [])}
        route.unsupported += [name for name in filters if name != "URLRewrite"]
        timeout = _seconds(written.get("timeouts", {}).get("request", GENERIC_TIMEOUT))
        backends = [
            Backend((each.get("namespace", namespace), each["name"]), each.get("port", 0), each.get("weight", 1))
            for each in written.get("backendRefs", [])
        ]
        rewrite = filters.get("URLRewrite", {}).get("urlRewrite", {}).get("path", {})
        rule = Rule(namespace, route.alb, backends, None if route.alb else timeout or None, rewrite)
        for match in written.get("matches") or [{}]:
            kind, path = match.get("path", {}).get("type", "PathPrefix"), match.get("path", {}).get("value", "/")
            route.unsupported += [name for name in match if name != "path"]
            route.unsupported += [] if kind in ("PathPrefix", "Exact") else [kind]
            route.matches.append((kind, path.rstrip("/") if kind == "PathPrefix" else path, rule))
    return route


def _seconds(duration: str) -> float:
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\d+)(ms|h|m|s)", duration))
