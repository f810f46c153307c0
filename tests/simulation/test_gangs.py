"""Replicas that are groups of pods."""

from tests.simulation.stories import CRASH, NEW, OLD, change, sample, serving
from tests.simulation.world import US

GANGS = {"replicas": 2, "gang": {"size": 2}}


def test_gangs_that_fill_the_cluster_roll_one_group_at_a_time():
    world, llm = serving(gpus=4, **GANGS)
    ready = sample(world, lambda: len(llm.ready(US)))
    change(llm, image=NEW)
    assert (llm.state, llm.ready(US), min(ready)) == ("HEALTHY", [NEW] * 2, 1)


def test_with_no_spare_gpu_the_sick_group_is_the_one_that_is_freed():
    world, llm = serving(gpus=4, **GANGS)
    world.clusters[US].sicken(next(pod for pod in llm.pods(US) if pod.index == 0))
    world.run(200)
    ready = sample(world, lambda: len(llm.ready(US)))
    change(llm, image=NEW)
    assert (llm.ready(US), min(ready)) == ([NEW] * 2, 1)


def test_with_gpus_to_spare_a_rollout_keeps_the_only_healthy_old_group_while_it_has_traffic():
    world, llm = serving(**GANGS)
    world.clusters[US].sicken(next(pod for pod in llm.pods(US) if pod.index == 0))
    world.run(200)
    unserved = sample(world, lambda: sum(share for share, ready in llm.traffic(US) if not ready))
    change(llm, image=NEW)
    assert (llm.ready(US), max(unserved)) == ([NEW] * 2, 0)


def test_a_gang_that_crashes_fails_after_max_constructor_retry_count():
    world, llm = serving(max_constructor_retry_count=3, **GANGS)
    llm.set(image=CRASH)
    world.run(600)
    assert (llm.failure, llm.ready(US)) == ("CRASH_LOOP", [OLD] * 2)
    assert 3 <= llm.loads(US).count(CRASH) <= 5
