"""What cannot take effect is refused by name."""

import pytest

from tests.simulation.stories import item, serving, start
from tests.simulation.world import US, World


def test_a_cluster_stack_refuses_an_assignment_with_a_field_that_it_does_not_know():
    world, llm = serving()
    llm.set(replicas=2)
    world.run_until(lambda: llm.state != "HEALTHY")
    world.product.add_unknown_field(US, "llm")
    world.settle()
    assert (len(llm.ready(US)), llm.state == "HEALTHY") == (1, False)
    assert "upgrade" in llm.regions[US]["error"].lower()


def test_a_patch_that_gives_a_preset_variable_a_value_from_wins_or_is_refused():
    variable = {"name": "VLLM_HTTP_TIMEOUT_KEEP_ALIVE", "valueFrom": {"secretKeyRef": {"name": "hf", "key": "token"}}}
    patch = {"spec": {"containers": [{"name": "server", "env": [variable]}]}}
    _, llm = serving(image="vllm/vllm-openai:v0.26.0", pod_patch=patch)
    assert llm.failure == "INVALID_CONFIG" or variable in llm.pods(US)[0].spec["containers"][0]["env"]


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_a_patch_that_leaves_requests_above_limits_is_refused(resource):
    resources = {"requests": {resource: "8"}, "limits": {resource: "4"}}
    llm = start(World(), item(pod_patch={"spec": {"containers": [{"name": "server", "resources": resources}]}}))
    assert (llm.failure, llm.objects(US)) == ("INVALID_CONFIG", [])
