"""Which revision and which pod a request goes to, and how it waits for one."""

import asyncio
import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from inferfleet.router import news, prefixes
from inferfleet.router.choice import by_weight
from tests.unit.router.rig import chat, until


def words(seed, count=2000):
    return random.Random(seed).randbytes(count).hex()


def split(weight):
    return [{"revision": "canary", "weight": weight}, {"weight": 100 - weight}]


async def test_router_pods_keep_a_conversation_on_its_pod_and_spread_conversations(region):
    await region.serving(4, routers=2)
    homes = []
    for number in range(40):
        turns = [words(number), "an answer", "and then?", "another", "go on"]
        (home,) = {(await region.ask(chat(*turns[:count]))).pod for count in (1, 3, 5)}
        homes.append(home)
    assert len(set(homes)) == 4


async def test_a_router_learns_from_its_sibling_which_pod_has_a_prompt(region):
    await region.serving(4, routers=2)
    for number in range(5):
        # The header sends it to a pod that the conversation alone would seldom have chosen.
        turns = [words(number, 20_000), "an answer", "go on"]
        home = (await region.ask(chat(turns[0]), router=0, headers={"x-session-id": str(number)})).pod
        await asyncio.sleep(5 * news.GATHER_SECONDS)
        assert (await region.ask(chat(*turns), router=1)).pod == home


async def test_one_system_prompt_does_not_draw_everything_to_one_pod(region):
    await region.serving(4)
    system = {"role": "system", "content": words(0, 10_000)}
    bodies = [{"model": "llm", "messages": [system, *chat()["messages"]]} for _ in range(120)]
    counts = Counter([(await region.ask(body)).pod for body in bodies])
    assert len(counts) == 4
    assert max(counts.values()) < 60


async def test_a_pod_that_is_reading_a_long_prompt_is_passed_over_by_both_routers(region):
    engines = await region.serving(2, routers=2)
    for engine in engines:
        engine.gate.clear()
    long = asyncio.create_task(region.ask(chat(words(0, 300_000), stream=True), router=0))
    (busy,) = await until(lambda: [engine for engine in engines if engine.in_flight])
    (idle,) = set(engines) - {busy}
    await asyncio.sleep(5 * news.GATHER_SECONDS)
    others = [asyncio.create_task(region.ask()) for _ in range(10)]
    await until(lambda: busy.in_flight + idle.in_flight == 11)
    assert idle.in_flight == 10
    for engine in engines:
        engine.gate.set()
    await asyncio.gather(long, *others)


async def test_a_session_header_overrides_the_prompt(region):
    await region.serving(4, routers=2, session_header="x-chat")
    pods = {name: {(await region.ask(headers={"X-Chat": name})).pod for _ in range(6)} for name in "abcdefghijkl"}
    assert {len(found) for found in pods.values()} == {1}
    assert len(set().union(*pods.values())) > 1


async def test_round_robin_takes_turns(region):
    await region.serving(3, policy="round_robin")
    assert list(Counter([(await region.ask(chat("same"))).pod for _ in range(9)]).values()) == [3, 3, 3]


async def test_a_conversation_stays_on_one_revision_and_a_repeated_probe_follows_the_weights(region):
    await region.engines(2, revision="canary")
    await region.serving(2, routers=2, arms=split(30))
    sides = Counter()
    for number in range(150):
        turns = [f"question {number}", "an answer", "and then?"]
        (side,) = {(await region.ask(chat(*turns[:count]))).revision for count in (1, 3)}
        sides[side] += 1
    assert 25 < sides["canary"] < 65
    assert 30 < [(await region.ask(chat("ping"))).revision for _ in range(250)].count("canary") < 125


async def test_a_revision_with_no_weight_or_no_entry_gets_nothing(region):
    others = [*await region.engines(revision="canary"), *await region.engines(revision="withheld")]
    (stable,) = await region.serving(arms=split(0), queue_timeout_seconds=0.05)
    assert {(await region.ask()).revision for _ in range(20)} == {"stable"}
    stable.die()
    assert (await region.ask()).code == (503, "model_not_ready")
    assert not any(engine.got for engine in others)


async def test_beyond_the_limit_requests_wait_in_order_at_the_routers(region):
    (engine,) = await region.serving(routers=2, arms=[{"engine": "generic", "max_ongoing": 1, "max_queued": 4}])
    engine.gate.clear()
    asking = []
    for number in range(5):
        asking.append(asyncio.create_task(region.ask(chat(f"number {number}"))))
        await until(lambda number=number: _waiting(region, engine, number))
    refused = await region.ask()
    assert (refused.code, refused.headers["Retry-After"]) == ((503, "model_overloaded"), "1")
    asking.pop(2).cancel()
    await until(lambda: _waiting(region, engine, 3))
    engine.gate.set()
    assert {reply.status for reply in await asyncio.gather(*asking)} == {200}
    assert [got.body[-5:-4] for got in engine.got] == [b"0", b"1", b"3", b"4"]
    assert engine.most_in_flight == 1


async def _waiting(region, engine, count):
    return engine.in_flight == 1 and await region.total("queued") == count


async def test_a_burst_on_three_routers_never_exceeds_a_pods_limit(region):
    async def slow(request, body):
        await asyncio.sleep(0.01)
        return await engines[0].answer(request, body)

    engines = await region.serving(2, routers=3, arms=[{"max_ongoing": 4}], behave=slow)
    assert {reply.status for reply in await asyncio.gather(*(region.ask() for _ in range(150)))} == {200}
    assert [engine.most_in_flight for engine in engines] == [4, 4]


async def test_a_wait_has_a_limit(region):
    (engine,) = await region.serving(arms=[{"max_ongoing": 1}], queue_timeout_seconds=0.1)
    engine.gate.clear()
    first = asyncio.create_task(region.ask())
    await until(lambda: engine.in_flight)
    assert (await region.ask()).code == (503, "model_overloaded")
    engine.gate.set()
    await first


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 2**32), st.floats(0.1, 99), st.floats(0, 1))
def test_as_a_canarys_weight_grows_no_conversation_leaves_it(conversation, salt, weight, more):
    low, high = (
        by_weight([("canary", share), ("stable", 100 - share)], conversation, salt)
        for share in (weight, weight + more * (100 - weight))
    )
    assert (low, high) != ("canary", "stable")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 300_000), st.integers(0, 300_000), st.integers(0, 99))
def test_a_cache_knows_a_shared_prefix_to_within_a_sixteenth(shared, rest, seed):
    text, cache = random.Random(seed).randbytes(shared), prefixes.PrefixCache()
    cache.add(prefixes.hashes_of(text + b"a" * rest, 0), shared + rest)
    known = prefixes.bytes_in(cache.blocks_of(prefixes.hashes_of(b"head" + text + b"b" * 99_999, 4)))
    assert shared - max(shared / 16, 128) <= known <= shared


def test_a_cache_forgets_what_was_not_used_and_stays_small():
    cache, kept, dropped = prefixes.PrefixCache(), *(prefixes.hashes_of(words(n).encode(), 0) for n in "ab")
    cache.add(dropped, 4000)
    for number in range(1100):
        cache.add(kept, 0)
        cache.add(prefixes.hashes_of(words(number).encode(), 0), 4000)
    assert (cache.blocks_of(kept), cache.blocks_of(dropped)) == (len(kept), 0)
    assert len(cache._used_at) <= 2 * prefixes.MOST_BLOCKS
