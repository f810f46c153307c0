"""Retries, other regions, and requests that are held."""

import asyncio
import random

import pytest

from inferfleet.router.table import Listing
from tests.unit.router.rig import CHAT, chat, event, failing, hanging_up, streaming, until
from tests.unit.router.test_choice import split

EU, AP = "eu-west-1", "ap-northeast-1"


async def error_event(request, body):
    response = await streaming(request)
    await response.write_eof(event({"error": {"message": "no", "code": 500}}))
    return response


@pytest.mark.parametrize(
    ("behave", "counted"), [(failing(500), "failed"), (failing(400), "refused"), (error_event, "failed")]
)
async def test_nobody_sees_a_bad_canary_and_its_failures_still_count(region, behave, counted):
    (canary,) = await region.engines(revision="canary", behave=behave)
    await region.serving(arms=split(50))
    replies = await asyncio.gather(*(region.ask(chat(stream=True)) for _ in range(200)))
    assert {reply.revision for reply in replies} == {"stable"}
    assert await region.counts("canary", counted) == len(canary.got) > 60
    assert await region.counts("stable", "succeeded") == 200 - len(canary.got)


async def test_the_old_revision_answers_for_a_new_one_that_fails_while_it_bakes(region):
    await region.engines(2, revision="new", behave=failing(503))
    await region.serving(arms=[{"weight": 0}, {"revision": "new", "weight": 100, "proven": True}])
    assert (await region.ask()).revision == "stable"


async def test_a_conversation_that_no_revision_can_answer_counts_once(region):
    await region.engines(revision="canary", behave=failing(500))
    await region.serving(arms=split(50), behave=failing(500))
    replies = [await region.ask(chat("poison", "a", f"b{turn}")) for turn in range(20)]
    assert {reply.status for reply in replies} == {500}
    assert await region.counts("canary", "failed") + await region.counts("stable", "failed") == 1


async def test_retries_that_do_not_help_are_held_to_a_budget(region):
    engines = await region.serving(3, behave=failing(500))
    assert {(await region.ask()).status for _ in range(400)} == {500}
    assert 420 < sum(len(engine.got) for engine in engines) < 500


@pytest.mark.parametrize(
    ("path", "fields", "route", "tries"),
    [
        ("/v1/embeddings", {}, {}, 3),
        ("/v1/embeddings", {}, {"retries": 0}, 1),
        (CHAT, {"store": True}, {}, 1),
        ("/v1/responses", {}, {}, 1),
        ("/orders", {}, {}, 1),
        ("/orders", {}, {"retry_paths": ["/orders"]}, 3),
    ],
)
async def test_only_what_is_safe_to_repeat_is_repeated(region, path, fields, route, tries):
    engines = await region.serving(4, arms=[{"engine": "generic"}], behave=failing(500), **route)
    assert (await region.ask(chat(**fields), f"/inference/llm{path}")).status == 500
    assert sorted(len(engine.got) for engine in engines) == [0] * (4 - tries) + [1] * tries


async def test_stables_refusal_is_the_callers_answer(region):
    engines = await region.serving(2, behave=failing(400))
    assert (await region.ask()).status == 400
    assert sum(len(engine.got) for engine in engines) == 1


async def test_a_pod_that_dies_loses_no_request_and_counts_as_one_failure(region):
    doomed, other = await region.serving(2, arms=[{"engine": "generic"}], policy="round_robin")
    doomed.gate.clear()
    asking = [asyncio.create_task(region.ask()) for _ in range(20)]
    await until(lambda: doomed.in_flight == 10)
    doomed.die()
    assert {reply.pod for reply in await asyncio.gather(*asking)} == {other.host}
    # It never arrives at the dead pod, so even what cannot be repeated goes elsewhere.
    assert {(await region.ask(path="/inference/llm/orders")).pod for _ in range(4)} == {other.host}
    assert await region.counts("stable", "failed") == 1


async def test_a_request_that_breaks_every_connection_is_given_up(region):
    engines = await region.serving(8, behave=hanging_up)
    assert (await region.ask()).code == (502, "model_unreachable")
    assert sum(len(engine.got) for engine in engines) == 5


async def test_under_random_faults_every_place_is_given_back(region):
    chance = random.Random(1)

    async def moody(request, body):
        await asyncio.sleep(chance.random() / 100)
        return await chance.choice([failing(500), hanging_up, error_event, *[engines[0].answer] * 3])(request, body)

    engines = await region.serving(3, routers=2, arms=[{"max_ongoing": 3}], behave=moody)
    asking = [asyncio.create_task(region.ask(chat("x" * 3000 + str(n), stream=bool(n % 2)))) for n in range(200)]
    for task in chance.sample(asking, 60):
        asyncio.get_running_loop().call_later(chance.random() / 2, task.cancel)
    await asyncio.wait(asking)
    for engine in engines:
        engine.behave, engine.most_in_flight = engine.answer, 0
        engine.gate.clear()
    last = [asyncio.create_task(region.ask()) for _ in range(9)]
    await until(lambda: [engine.in_flight for engine in engines] == [3, 3, 3])
    for engine in engines:
        engine.gate.set()
    await asyncio.gather(*last)


async def two_regions(region, here, there, regions=(EU,)):
    """`here` and `there` are a count of pods and a route's options, or None where the endpoint does not run."""
    other, engines = await region.another(EU), []
    for one, deployed in ((other, there), (region, here)):
        one.cluster.put(Listing("llm", "/inference/llm", ["llm"], list(regions)))
        if deployed:
            engines += await one.engines(deployed[0])
            await one.route(**deployed[1])
        # Each names the other, and a region that cannot be reached comes first.
        peers = {AP: f"http://{one.cluster.new_host()}:{one.cluster.port}"} | (
            {EU: other.url()} if one is region else {}
        )
        await one.start(peers=peers)
    return other, engines


@pytest.mark.parametrize("here", [None, (0, {}), (0, {"stopped": True}), (0, {"autoscaled": True})])
async def test_a_region_with_no_pod_forwards_and_wakes_nothing(region, here):
    other, (engine,) = await two_regions(region, here, (1, {}), (AP, EU))
    for path in (CHAT, f"/inference/llm{CHAT}"):
        reply = await region.ask(chat(stream=True), path)
        assert (reply.status, reply.headers["x-inferfleet-region"], b"usage" in reply.body) == (200, EU, False)
    assert (len(engine.got), await region.total("wakes")) == (2, 0)
    assert [await one.metric("tokens_total", type="prompt") for one in (region, other)] == [0, 14]


async def test_requests_under_way_go_to_another_region_when_the_last_pod_dies(region):
    _, (far, near) = await two_regions(region, (1, {}), (1, {}))
    near.gate.clear()
    asking = [asyncio.create_task(region.ask()) for _ in range(10)]
    await until(lambda: near.in_flight == 10)
    near.die()
    assert {reply.pod for reply in await asyncio.gather(*asking, region.ask())} == {far.host}


async def test_a_full_queue_spills_and_the_other_region_does_not_send_it_on(region):
    limited = {"arms": [{"max_ongoing": 1, "max_queued": 1}]}
    other, engines = await two_regions(region, (1, limited), (1, limited), (AP, EU, region.name))
    for engine in engines:
        engine.gate.clear()
    asking = [asyncio.create_task(region.ask()) for _ in range(4)]

    async def all_full():
        return [await one.total(field) for one in (region, other) for field in ("in_flight", "queued")] == [1] * 4

    await until(all_full)
    assert (await region.ask()).code == (503, "model_overloaded")
    for engine in engines:
        engine.gate.set()
    assert {reply.status for reply in await asyncio.gather(*asking)} == {200}


@pytest.mark.parametrize(
    ("here", "code"), [(None, (404, "model_not_here")), ((0, {"queue_timeout_seconds": 0}), (503, "model_not_ready"))]
)
async def test_a_confined_request_never_leaves(region, here, code):
    _, (engine,) = await two_regions(region, here, (1, {}), ())
    assert ((await region.ask()).code, engine.got) == (code, [])


@pytest.mark.parametrize("runs_here", [True, False])
async def test_a_request_wakes_one_region_and_is_held_until_a_pod_is_ready(region, runs_here):
    asleep = (0, {"autoscaled": True})
    other, _ = await two_regions(region, asleep if runs_here else None, asleep)
    woken, resting = (region, other) if runs_here else (other, region)
    assert (await region.ask(key="wrong")).status == 401
    assert (await region.ask(path="/inference/llm/metrics")).status == 404
    assert await woken.total("wakes") == 0
    asking = asyncio.create_task(region.ask())
    await until(lambda: woken.total("held"))
    assert [await one.total("wakes") for one in (woken, resting)] == [1, 0]
    (engine,) = await woken.engines()
    assert (await asking).pod == engine.host


async def test_past_its_limit_a_held_request_is_told_when_to_come_back(region):
    await region.serving(0, autoscaled=True, wake_timeout_seconds=0.1)
    reply = await region.ask()
    assert (reply.code, reply.headers["Retry-After"]) == ((503, "model_not_ready"), "10")
    await region.route(stopped=True)
    assert (await region.ask()).code == (503, "model_stopped")
