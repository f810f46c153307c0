"""The routes that are in force. A load balancer gets a route after its controller has accepted that, or never."""

import asyncio

from inferfleet_sandbox.standins.api import Key
from inferfleet_sandbox.standins.routes import Route, Rule

# This is longer than the sandbox's drain behind a load balancer, so that waiting by the clock alone loses requests.
LAG_SECONDS = 4


class Listeners:
    def __init__(self) -> None:
        self.routes: dict[Key, Route] = {}
        self._fault = "up"
        self._refused: dict[Key, Route | None] = {}
        self._table: dict[tuple[str, str], Rule] | None = None

    def set_fault(self, fault: str) -> None:
        self._fault, refused, self._refused = fault, self._refused, {}
        for key, route in refused.items():
            self.change(key, route)

    def change(self, key: Key, route: Route | None) -> None:
        behind_balancer = any(one and one.alb for one in (route, self.routes.get(key)))
        if self._fault == "up" or not behind_balancer:
            self._refused.pop(key, None)
            self._apply(key, route)
            return
        self._refused[key] = route
        if self._fault == "balancer-lags":
            asyncio.get_running_loop().call_later(LAG_SECONDS, self._catch_up, key)

    def _catch_up(self, key: Key) -> None:
        if self._fault == "balancer-lags" and key in self._refused:
            self._apply(key, self._refused.pop(key))

    def _apply(self, key: Key, route: Route | None) -> None:
        self._table = None
        self.routes.pop(key, None)
        if route and route.accepted:
            self.routes[key] = route

    def match(self, path: str) -> tuple[Rule, str] | None:
        """The rule for a path, and the part of the path that it matched."""
        if self._table is None:
            self._table = {}
            for route in sorted(self.routes.values(), key=lambda route: route.age):
                for kind, value, rule in route.matches:
                    self._table.setdefault((kind, value), rule)
        segments = path.split("/")
        prefixes = [("PathPrefix", "/".join(segments[:count])) for count in range(len(segments), 0, -1)]
        return next(
            ((self._table[each], each[1]) for each in [("Exact", path), *prefixes] if each in self._table), None
        )
