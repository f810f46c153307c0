"""How requests are split over an endpoint's revisions. `service.Traffic` is the interface and its simplest case."""

from inferfleet.decide.cluster.traffic.alb import AlbTraffic
from inferfleet.decide.cluster.traffic.route import RouteTraffic
from inferfleet.decide.cluster.traffic.service import Traffic
from inferfleet.model.api.settings import Cluster, Gateway
from inferfleet.model.kinds import BUDGET, CONFIG_MAP, JOB, SERVICE, WORKLOADS, Kind

_BY_CONTROLLER = {"generic": RouteTraffic, "alb": AlbTraffic}


def traffic_through(gateway: Gateway | None) -> Traffic:
    return _BY_CONTROLLER[gateway.controller](gateway) if gateway else Traffic()


def traffic_in(cluster: Cluster) -> list[Traffic]:
    return [traffic_through(gateway) for gateway in cluster.gateways]


def owned_kinds(cluster: Cluster) -> list[Kind]:
    """The kinds that we write in this cluster."""
    routing = dict.fromkeys(kind for traffic in traffic_in(cluster) for kind in traffic.owned)
    return [*WORKLOADS, SERVICE, BUDGET, CONFIG_MAP, JOB, *routing]
