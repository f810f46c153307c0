"""How requests are split over an endpoint's revisions. `service.Traffic` is the interface and its simplest case."""

from inferfleet.decide.cluster.traffic.alb import AlbTraffic
from inferfleet.decide.cluster.traffic.route import RouteTraffic
from inferfleet.decide.cluster.traffic.router import RouterTraffic
from inferfleet.decide.cluster.traffic.service import Traffic
from inferfleet.model.api.settings import Cluster, Gateway
from inferfleet.model.kinds import BUDGET, CONFIG_MAP, JOB, SERVICE, WORKLOADS, Kind
from inferfleet.model.state.assignment import Assignment

_BY_CONTROLLER = {"generic": RouteTraffic, "alb": AlbTraffic}


def traffic_through(gateway: Gateway | None) -> Traffic:
    return _BY_CONTROLLER[gateway.controller](gateway) if gateway else Traffic()


def traffic_of(assignment: Assignment) -> Traffic:
    direct = traffic_through(assignment.gateway)
    return RouterTraffic(assignment, direct) if assignment.router else direct


def traffic_in(cluster: Cluster) -> list[RouteTraffic]:
    return [_BY_CONTROLLER[gateway.controller](gateway) for gateway in cluster.gateways]


def owned_kinds(cluster: Cluster) -> list[Kind]:
    """The kinds that we write in this cluster."""
    routing = dict.fromkeys(kind for traffic in traffic_in(cluster) for kind in traffic.owned)
    return [*WORKLOADS, SERVICE, BUDGET, CONFIG_MAP, JOB, *routing]
