"""What users write about the router, and what the cluster makes of it."""

import pytest
from pydantic import ValidationError

from inferfleet.decide.cluster.engine import served_names
from inferfleet.decide.cluster.router.status import PodStatus, RouterReport
from inferfleet.decide.render.admission import check
from inferfleet.decide.render.pod import render, revision_of
from inferfleet.model.api.router import Router
from inferfleet.model.base import problems
from tests.unit.installation import EU, GATEWAY, US, item, settings

ROUTED = settings(router=True)
ONE = {US: {"name": "us", "gateways": [GATEWAY]}}


@pytest.mark.parametrize(
    ("written", "on"),
    [(True, True), ("true", True), ({}, True), ({"max_replicas": 4}, True), (False, False), (None, False)],
)
def test_ways_of_turning_it_on(written, on):
    assert settings(router=written).router.enabled is on


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"router": {"min_replicas": 1}}, "router.min_replicas"),
        ({"router": {"min_replicas": 20}}, "must not be above max_replicas"),
        ({"router": {"authentication": "none"}}, "router.authentication"),
        ({"router": True, "allowed_namespaces": ["inferfleet-test"]}, "holds the keys' hashes"),
        ({"domain": "api.example.com", "clusters": ONE}, "domain: needs `router`"),
        ({"router": True, "domain": "api.example.com"}, "give one in ap-northeast-1 its `url`"),
        ({"router": True, "domain": "https://api.example.com", "clusters": ONE}, "must be a host name"),
        ({"router": True, "domain": "example.com", "clusters": ONE}, "inside a zone"),
        ({"router": True, "domain": " Models.Example.com. ", "clusters": ONE}, "is a gateway's `url` too"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, says):
    with pytest.raises(ValidationError) as refused:
        settings(**changes)
    assert says in "\n".join(problems(refused.value))


@pytest.mark.parametrize(
    ("spec", "installed", "says"),
    [
        ({"routing": {"retries": 1}}, settings(), "spec.routing: is carried out by the router"),
        ({"autoscaling": {"min_replicas": 0}}, settings(), "could wake it"),
        ({"image": "example.com/own:1", "max_ongoing_requests": 4}, settings(), "it needs the setting `router`"),
        ({"image": "example.com/own:1", "max_queued_requests": 4}, ROUTED, "it needs max_ongoing_requests"),
        ({"routing": {"policy": "fastest"}}, ROUTED, "spec.routing.policy"),
        ({"routing": {"forward_to": ["sa-east-1"]}}, ROUTED, "no cluster in sa-east-1"),
        ({"routing": {"forward": False, "forward_to": [EU]}}, ROUTED, "has no effect"),
        ({"routing": {"session_header": "my id"}}, ROUTED, "must be a header's name"),
        ({"logging": {"sample_rate": 0.1}}, ROUTED, "is only for access_log `all`"),
    ],
)
def test_items_that_cannot_work_are_refused(spec, installed, says):
    assert says in "\n".join(check(item(spec), installed)[1])


def test_no_endpoint_takes_the_routers_own_paths():
    assert "are the router's own" in "\n".join(check(item(ingress_path="/v1/chat"), ROUTED)[1])


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"model_source": "org/m"}, ["llm", "org/m"]),
        ({"args": ["--served-model-name", "a", "b", "--seed", 1]}, ["a", "b", "llm"]),
        ({"command": ["sh", "-c", "vllm serve m --served-model-name=$NAME"], "env": {"NAME": "mine"}}, ["mine"]),
        ({"command": ["./start.sh"]}, []),
        ({"image": "example.com/own:1"}, []),
    ],
)
def test_the_names_that_a_revision_answers_to(spec, names):
    revision = revision_of("llm", "gco-inference", check(item(spec), ROUTED)[0].spec)
    assert served_names(render("llm", revision, ROUTED, US)) == names


@pytest.mark.parametrize(
    ("loads", "silent", "present", "count"),
    [
        ([(0, 0)] * 2, {}, 2, 2),
        ([(0.9, 0.9)] * 2, {}, 2, 4),
        ([(1, 1)] * 12, {}, 12, 16),
        ([(0.1, 0.5)] * 4, {}, 4, 4),
        ([(0.1, 0.3)] * 4, {}, 4, 3),
        ([(0, 0)] * 3, {"router-3": "no answer"}, 4, 4),
    ],
    ids=["idle", "busy", "at the most", "a recent peak", "a lower peak", "one is silent"],
)
def test_it_scales_with_its_load(loads, silent, present, count):
    statuses = {f"router-{at}": PodStatus(cpu=now, peak_cpu=peak) for at, (now, peak) in enumerate(loads)}
    assert RouterReport(statuses=statuses, silent=silent).replicas(Router(), present) == count
