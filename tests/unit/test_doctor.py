"""The judgements of `doctor`. The end-to-end tests run it on a real API server."""

import pytest

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.doctor import access, claims, gateways, nodes, pools
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.doctor import run_checks
from inferfleet.model.api.doctor import CHECKS, completed, silent
from inferfleet.model.api.settings import Gateway
from tests.unit.installation import AP, EU, US, settings

ALB = Gateway(name="inference", namespace="gateway", controller="alb")
LIVE = f"{gateways.API}/namespaces/gateway/gateways/inference"


def cluster(allowed=None, controller="gateway.k8s.aws/alb", programmed="True", own=None, shared=None, without=None):
    listener = {"name": "http", "protocol": "HTTP", "allowedRoutes": {"namespaces": allowed or {"from": "All"}}}
    kinds = {"resources": [{"name": name} for name in ("httproutes", "referencegrants", "targetgroupconfigurations")]}
    configurations = "/apis/gateway.k8s.aws/v1beta1/namespaces/{}/loadbalancerconfigurations/lb"
    objects = {
        **dict.fromkeys((gateways.API, f"{gateways.API}beta1", "/apis/gateway.k8s.aws/v1beta1"), kinds),
        LIVE: {
            "spec": {"gatewayClassName": "alb", "listeners": [listener]}
            | ({"infrastructure": {"parametersRef": {"name": "lb"}}} if own else {}),
            "status": {"conditions": [{"type": "Programmed", "status": programmed, "message": "no subnets"}]},
        },
        f"{gateways.API}/gatewayclasses/alb": {
            "spec": {"controllerName": controller}
            | ({"parametersRef": {"name": "lb", "namespace": "kube-system"}} if shared else {})
        },
        configurations.format("gateway"): {"spec": own},
        configurations.format("kube-system"): {"spec": shared},
        "/api/v1/namespaces/a": {"metadata": {"labels": {"routes": "yes"}}},
        "/api/v1/namespaces/b": {"metadata": {}},
    }
    return lambda path: None if path == without else objects.get(path)


def selecting(**selector):
    return cluster({"from": "Selector", "selector": selector})


@pytest.mark.parametrize(
    ("read", "outcome", "says"),
    [
        (cluster(), "pass", "is programmed"),
        (cluster(without=LIVE), "fail", "there is no Gateway gateway/inference"),
        (cluster(without="/apis/gateway.k8s.aws/v1beta1"), "fail", "no TargetGroupConfiguration"),
        (cluster({"from": "Same"}), "fail", "no routes from a, b"),
        (selecting(matchLabels={"routes": "yes"}), "fail", "no routes from b"),
        (selecting(matchExpressions=[{"key": "routes", "operator": "DoesNotExist"}]), "fail", "no routes from a"),
        (selecting(matchExpressions=[{"key": "routes", "operator": "NotIn", "values": ["no"]}]), "pass", "admits"),
        (cluster(controller="traefik.io/gateway-controller"), "fail", "the settings say alb"),
        (cluster(programmed="False"), "fail", "no subnets"),
    ],
)
def test_a_gateway(read, outcome, says):
    found = gateways.routing(read, ALB, ["a", "b"])
    assert (found.outcome, says in found.message, bool(found.fix)) == (outcome, True, outcome == "fail")


def idle(seconds, **more):
    return {"loadBalancerAttributes": [{"key": "idle_timeout.timeout_seconds", "value": str(seconds)}], **more}


@pytest.mark.parametrize(
    ("read", "outcome", "says"),
    [
        (cluster(), "fail", "60 s"),
        (cluster(own=idle(900)), "pass", "900 s"),
        (cluster(own=idle(900), shared=idle(30)), "fail", "30 s"),
        (cluster(own=idle(900), shared=idle(30, mergingMode="prefer-gateway")), "pass", "900 s"),
        (cluster(controller="eks.amazonaws.com/gateway-alb"), "unknown", "cannot be read"),
        (cluster(without=LIVE), "unknown", "missing"),
    ],
)
def test_an_idle_timeout(read, outcome, says):
    found = gateways.idle_timeout(read, ALB)
    assert (found.outcome, says in found.message) == (outcome, True)


def node(instance_type, gpus=0, prefix=None):
    labels = {"node.kubernetes.io/instance-type": instance_type} | (
        {f"{prefix}/instance-family": "x"} if prefix else {}
    )
    return {"metadata": {"name": "n", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": str(gpus)}}}


def pool(key, *values, group="eks.amazonaws.com"):
    spec = {"nodeClassRef": {"group": group}, "requirements": [{"key": key, "operator": "In", "values": list(values)}]}
    return {"metadata": {"name": "pool"}, "spec": {"template": {"spec": spec}}}


BUILT_IN = pool("eks.amazonaws.com/instance-category", "c", "m", "r")


@pytest.mark.parametrize(
    ("flavour", "nodes", "node_pools", "outcome", "says"),
    [
        ("auto-mode", [node("m6i.large")], [BUILT_IN], "fail", "built-in pools launch none"),
        ("auto-mode", [], [BUILT_IN, pool("eks.amazonaws.com/instance-family", "g6e")], "pass", "pool can launch"),
        ("karpenter", [], [pool("kubernetes.io/arch", "amd64", group="karpenter.k8s.aws")], "pass", "pool can launch"),
        ("auto-mode", [node("g5.xlarge", 1)], [BUILT_IN], "fail", "come from managed nodes"),
        ("managed", [node("g5.xlarge", 1, "karpenter.k8s.aws")], [], "fail", "come from karpenter nodes"),
        ("managed", [node("g5.12xlarge", 4)], [], "pass", "4 devices"),
        ("managed", [node("g5.xlarge")], [], "fail", "offers no device"),
        ("managed", [node("i4i.large")], [], "unknown", "node groups cannot be seen"),
    ],
)
def test_gpu_pools(flavour, nodes, node_pools, outcome, says):
    found = pools.accelerators(flavour, nodes, node_pools)
    assert (found.outcome, says in found.message) == (outcome, True)


@pytest.mark.parametrize(
    ("mode", "phase", "outcome"),
    [("ReadOnlyMany", "Bound", "pass"), ("ReadWriteOnce", "Bound", "fail"), ("ReadWriteMany", "Pending", "fail")],
)
def test_a_claim(mode, phase, outcome):
    claim = {"spec": {"accessModes": [mode]}, "status": {"phase": phase}}
    assert claims.shared_claim(lambda _: claim, "models", "a").outcome == outcome


def test_the_rights_that_are_reviewed_follow_the_settings():
    def needs(region, function):
        return {
            (one["verb"], one["resource"], one["subresource"]) for one in access.needs(settings(), region, function)
        }

    assert ("get", "pods", "proxy") in needs(US, "survey") - needs(US, "reconcile")
    assert ("get", "loadbalancerconfigurations", "") in needs(EU, "reconcile") - needs(US, "reconcile")
    assert ("get", "persistentvolumeclaims", "") in needs(US, "reconcile") - needs(AP, "reconcile")


def test_a_silent_function_passes_nothing():
    vpc = {"subnet_ids": ["subnet-1"], "security_group_id": "sg-1"}
    private = settings(clusters={EU: {"name": "eu", "vpc": vpc}})
    silence = silent(private, EU, "survey", 45)
    first, *rest = completed(private, EU, "survey", {"route home": [silence]})
    assert (first.outcome, "NAT" in first.fix) == ("fail", True)
    assert [check.outcome for check in rest] == ["unknown"] * (len(CHECKS["survey"]) - 1)


class Api:
    """Knows survey, and has one ready pod that it fails to reach with `proxy`."""

    def __init__(self, known=True, proxy=None):
        self.known, self.proxy = known, proxy

    def ask(self, what, method, path, query=None, body=None):
        if not self.known:
            raise ApiError(401, what, "Unauthorized")
        return {"status": {"allowed": True, "userInfo": {"groups": ["inferfleet:test:survey"]}}}

    def each(self, *_, **__):
        server = {"image": "nvcr.io/nvidia/tritonserver:1", "ports": [{"name": "http", "containerPort": 8000}]}
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        yield {"metadata": {"name": "p"}, "spec": {"containers": [server]}, "status": ready}

    def scrape(self, *_):
        raise self.proxy


def checked(api):
    context = ClusterContext(settings(), US, api, *[None] * 6)
    return {check.check: check for check in run_checks(context, "survey")}


def test_a_refused_role_is_an_access_entry_to_make_and_not_a_network_fault():
    found = checked(Api(known=False))
    assert [check.outcome for check in found.values()] == ["pass", "pass", "fail", *["unknown"] * 3]
    assert (
        "role/inferfleet-test-us-east-1-survey --kubernetes-groups inferfleet:test:survey" in found["access entry"].fix
    )


def test_a_blocked_pod_proxy_names_the_metrics_port():
    found = checked(Api(proxy=ApiError(503, "read /metrics", "error trying to reach service: i/o timeout")))
    assert (found["pod proxy"].outcome, "port 8002" in found["pod proxy"].fix) == ("fail", True)
    assert checked(Api(proxy=ApiError(404, "read /metrics", "")))["pod proxy"].outcome == "pass"


@pytest.mark.parametrize(
    ("kind", "spec", "outcome"),
    [
        ("NodeClass", {}, "pass"),
        ("NodeClass", {"ephemeralStorage": {"size": "30Gi"}}, "fail"),
        ("EC2NodeClass", {}, "fail"),
        ("EC2NodeClass", {"blockDeviceMappings": [{"ebs": {"volumeSize": size}} for size in ("4Gi", "200Gi")]}, "pass"),
        ("EC2NodeClass", {"instanceStorePolicy": "RAID0"}, "unknown"),
    ],
)
def test_a_pools_disk_is_judged_before_it_has_a_node(kind, spec, outcome):
    group, plural = (
        ("eks.amazonaws.com", "nodeclasses") if kind == "NodeClass" else ("karpenter.k8s.aws", "ec2nodeclasses")
    )
    pool = {"spec": {"template": {"spec": {"nodeClassRef": {"group": group, "name": "gpu"}}}}}
    read = {f"/apis/{group}/v1/{plural}/gpu": {"kind": kind, "spec": spec}}.get
    assert nodes.disks(read, [], [pool]).outcome == outcome


def test_a_gpu_nodes_small_disk_fails_and_another_nodes_does_not_count():
    def node(name, **capacity):
        return {"metadata": {"name": name}, "status": {"capacity": {"ephemeral-storage": "20Gi"} | capacity}}

    assert nodes.disks({}.get, [node("cpu")], []).outcome == "unknown"
    assert (
        nodes.disks({}.get, [node("gpu", **{"nvidia.com/gpu": "1"})], []).message == "the node gpu has a disk of 20 GiB"
    )


@pytest.mark.parametrize(
    ("cluster", "ready", "outcome"),
    [
        ({}, None, "pass"),
        ({"nodes": "karpenter"}, None, "fail"),
        ({"nodes": "managed"}, 1, "fail"),
        ({"nodes": "managed"}, 2, "pass"),
        ({"nodes": "managed", "weights_mirror": False}, None, "unused"),
    ],
)
def test_the_pod_identity_agent_is_looked_for_where_pods_need_it(cluster, ready, outcome):
    agent = ready and {"status": {"numberReady": ready, "desiredNumberScheduled": 2}}
    read = {"/apis/apps/v1/namespaces/kube-system/daemonsets/eks-pod-identity-agent": agent}.get
    given = settings(clusters={EU: {"name": "eu"} | cluster}, weights={})
    assert nodes.pod_identity(read, given, EU).outcome == outcome
