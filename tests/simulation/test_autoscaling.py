"""The autoscaler, where it meets rollouts and canaries."""

from tests.simulation.stories import NEW, OLD, TO_ZERO, change, sample, serving
from tests.simulation.world import US


def test_scaling_to_zero_completes_beside_a_held_canary():
    world, llm = serving()
    world.queue_length = 1
    change(llm, autoscaling=TO_ZERO, canary={"image": NEW})
    assert llm.ready(US) == [OLD, NEW]
    world.queue_length = 0
    world.settle(900)
    assert (llm.state, llm.pods(US)) == ("HEALTHY", [])


def test_turning_autoscaling_off_keeps_no_count_of_zero():
    world, llm = serving(autoscaling=TO_ZERO)
    world.run_until(lambda: not llm.pods(US))
    change(llm, autoscaling=None, replicas=1)
    assert llm.ready(US) == [OLD]


def test_an_idle_rollout_does_not_raise_a_count_that_follows_memory():
    # Each pod uses 55% of its request, whatever the load.
    autoscaling = {"min_replicas": 2, "max_replicas": 4, "metrics": [{"type": "memory", "target": 60}]}
    autoscaling |= {"look_back_seconds": 2, "upscale_delay_seconds": 0, "downscale_delay_seconds": 5}
    steps = {"steps": [{"weight": 10, "hold_seconds": 30}]}
    _, llm = serving(rollout=steps, autoscaling=autoscaling, resources={"requests": {"memory": "4Gi"}})
    change(llm, image=NEW)
    assert llm.ready(US) == [NEW] * 2


def test_an_endpoint_at_zero_whose_queue_cannot_be_read_is_unhealthy_and_says_why():
    world, llm = serving(autoscaling=TO_ZERO)
    world.run_until(lambda: not llm.pods(US))
    world.queue_length = None
    world.settle()
    assert llm.state == "UNHEALTHY"
    assert "queue" in llm.status["message"]
    pods = sample(world, lambda: len(llm.pods(US)))
    world.queue_length = 1
    world.settle()
    assert (llm.state, max(pods)) == ("HEALTHY", 1)
