"""All that the router knows: the table's entries and the ready pods. `watch.py` keeps it current."""

from collections.abc import Callable

from inferfleet.router.endpoint import Endpoint
from inferfleet.router.keys import Keyring
from inferfleet.router.news import News
from inferfleet.router.pod import Pod
from inferfleet.router.table import Listing, Route


class Fleet:
    def __init__(self) -> None:
        self.news, self.keys = News(), Keyring()
        self.endpoints: dict[str, Endpoint] = {}
        self.pods: dict[str, Pod] = {}
        """By UID."""
        self.on_change: list[Callable[[Endpoint], None]] = []
        """These hear of an endpoint whose route or pods have changed."""
        self._routes: dict[str, tuple[Route, ...]] = {}
        # Two endpoints claim one name or path for a moment when it passes from one to the other.
        self._by_model: dict[str, list[Endpoint]] = {}
        self._by_path: dict[str, list[Endpoint]] = {}

    def _endpoint(self, name: str) -> Endpoint:
        if name not in self.endpoints:
            self.endpoints[name] = Endpoint(name, self.news)
        return self.endpoints[name]

    def _changed(self, endpoint: Endpoint) -> None:
        for listener in self.on_change:
            listener(endpoint)
        if not (endpoint.route or endpoint.listing or endpoint.pools):
            del self.endpoints[endpoint.name]

    def set_route(self, name: str, namespace: str, route: Route | None) -> None:
        """An endpoint that moves has a route in each of two namespaces for a moment, and the newer one counts."""
        routes = [one for one in self._routes.pop(name, ()) if one.namespace != namespace] + ([route] if route else [])
        if routes:
            self._routes[name] = tuple(routes)
        self._index(endpoint := self._endpoint(name), present=False)
        endpoint.set_route(max(routes, key=lambda one: one.generation, default=None))
        self._index(endpoint, present=True)
        self._changed(endpoint)

    def set_listing(self, name: str, listing: Listing | None) -> None:
        self._index(endpoint := self._endpoint(name), present=False)
        endpoint.listing = listing
        self._index(endpoint, present=True)
        self._changed(endpoint)

    def _index(self, endpoint: Endpoint, *, present: bool) -> None:
        for index, names in ((self._by_model, endpoint.models), (self._by_path, filter(None, [endpoint.path]))):
            for name in names:
                holders = [one for one in index.pop(name, ()) if one is not endpoint] + [endpoint] * present
                if holders:
                    index[name] = sorted(holders, key=lambda one: (one.route is None, one.name))

    def set_pod(self, uid: str, ready: tuple[str, str, str] | None) -> None:
        """`ready` has the endpoint, the revision and the address of a pod that takes requests."""
        pod = self.pods.get(uid)
        if ready and not pod:
            endpoint = self._endpoint(ready[0])
            self.pods[uid] = pod = Pod(uid, ready[2], endpoint.pool(ready[1]))
            # Round robin needs a steady order.
            pod.pool.pods = sorted([*pod.pool.pods, pod], key=lambda one: one.name)
            endpoint.changed()
            self._changed(endpoint)
        elif pod and not ready:
            del self.pods[uid]
            pod.pool.pods = [one for one in pod.pool.pods if one is not pod]
            (endpoint := self.endpoints[pod.pool.endpoint]).changed()
            self._changed(endpoint)

    @property
    def models(self) -> list[str]:
        return sorted(self._by_model)

    def by_model(self, model: str) -> Endpoint | None:
        holders = self._by_model.get(model)
        return holders[0] if holders else None

    def by_path(self, path: str) -> Endpoint | None:
        """The endpoint whose path is the longest that starts this one. No endpoint's path is longer than 120."""
        prefix = path[:121]
        while prefix:
            if holders := self._by_path.get(prefix):
                return holders[0]
            prefix = prefix.rpartition("/")[0]
        return None
