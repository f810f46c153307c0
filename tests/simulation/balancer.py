"""AWS's load balancer, and the API that describes it. A target group has the name of its Service."""

from types import SimpleNamespace

from botocore.exceptions import ClientError


class Balancer:
    def __init__(self, cluster):
        self._cluster, self._stalled, self.readable = cluster, None, True
        self.unhealthy = False
        """It finds no target healthy, whatever Kubernetes says."""

    @property
    def stalled(self):
        return self._stalled is not None

    def _routes(self):
        return [
            live for (kind, _), named in self._cluster.objects.items() if kind == "HTTPRoute" for live in named.values()
        ]

    def stall(self):
        """The controller goes on accepting changes to routes, and none reaches the load balancer."""
        self._stalled = self._stalled or {route["metadata"]["uid"]: route for route in self._routes()}

    def in_force(self, route):
        return (self._stalled or {}).get(route["metadata"]["uid"], route)

    def catch_up(self):
        """Gives the routes that change."""
        late = [route for route in self._routes() if self.in_force(route)["spec"] != route["spec"]]
        self._stalled, self.readable, self.unhealthy = None, True, False
        return late

    def describe_target_groups(self, TargetGroupArns):
        if not self.readable:
            raise ClientError({"Error": {"Code": "AccessDenied"}}, "DescribeTargetGroups")
        return {"TargetGroups": [{"LoadBalancerArns": ["balancer"]}]}

    def describe_target_health(self, TargetGroupArn):
        endpoint, _, revision = TargetGroupArn.rpartition("--")
        pods = [pod for pod in self._cluster.serving(endpoint) if pod.revision == revision]
        state = {"TargetHealth": {"State": "unhealthy" if self.unhealthy else "healthy"}}
        return {"TargetHealthDescriptions": [state] * len(pods)}

    def get_paginator(self, operation):
        def rule(route):
            backends = self.in_force(route)["spec"]["rules"][0]["backendRefs"]
            groups = [{"TargetGroupArn": one["name"], "Weight": one["weight"]} for one in backends]
            return {"Actions": [{"ForwardConfig": {"TargetGroups": groups}}]}

        page = {"Listeners": [{"ListenerArn": "listener"}], "Rules": [*map(rule, self._routes())]}
        return SimpleNamespace(paginate=lambda **_: [page])
