"""Who may call what, and how much."""

import asyncio
import base64
import json
import time

from inferfleet.router.table import Listing
from tests.unit.router.rig import CHAT, chat, until


async def test_without_a_good_key_nothing_is_told_and_nothing_reached(region):
    expired, revoked = (
        region.cluster.put_key("old", expires_at=time.time() - 1),
        region.cluster.put_key("gone", revoked=True),
    )
    (engine,) = await region.serving()
    for path in (CHAT, f"/inference/llm{CHAT}", "/v1/models", "/nowhere"):
        codes = [(await region.ask(path=path, key=key)).code for key in (None, "wrong", expired, revoked)]
        assert codes == [(401, f"{why}_api_key") for why in ("missing", "invalid", "expired", "invalid")]
    assert engine.got == []
    for headers in ({"x-api-key": region.key}, {"authorization": f"bearer  {region.key}"}):
        assert (await region.ask(key=None, headers=headers)).status == 200
    assert not any(region.key in str(got.headers) for got in engine.got)


async def test_a_key_sees_and_reaches_only_its_models(region):
    key = region.cluster.put_key("team", models=["team.a/*", "llm"])
    for name, model in (("small", "team.a/small"), ("big", "teamXa/big")):
        region.cluster.put(Listing(name, f"/inference/{name}", [model], ["eu-west-1"]))
    await region.serving()

    listed = json.loads((await region.send("GET", "/v1/models", key=key)).body)["data"]
    assert [one["id"] for one in listed] == ["llm", "team.a/small"]
    assert json.loads((await region.send("GET", "/v1/models/team.a/small", key=key)).body)["id"] == "team.a/small"
    assert (await region.send("GET", "/v1/models/teamXa/big", key=key)).code == (404, "model_not_found")
    for body, path in ((chat(model="teamXa/big"), CHAT), (chat(model="none"), CHAT), (chat(), f"/inference/big{CHAT}")):
        assert (await region.ask(body, path, key=key)).code == (403, "model_not_allowed")


async def test_router_pods_share_a_limit_on_requests(region):
    key = region.cluster.put_key("slow", requests_per_minute=5)
    await region.serving(routers=2)
    replies = [await region.ask(key=key) for _ in range(10)]
    assert [reply.status for reply in replies] == [200] * 5 + [429] * 5
    assert (replies[-1].code, replies[-1].headers["Retry-After"]) == ((429, "rate_limit_exceeded"), "12")
    assert (await region.ask()).status == 200


async def test_tokens_are_limited_by_what_the_engine_counted(region):
    key = region.cluster.put_key("thrifty", tokens_per_minute=25)
    await region.serving()
    statuses = [(await region.ask(chat("word " * 1000, stream=True), key=key)).status for _ in range(4)]
    assert statuses == [200, 200, 200, 429]


async def test_a_burst_or_a_hang_up_does_not_slip_past_the_limit_on_tokens(region):
    key = region.cluster.put_key("thrifty", tokens_per_minute=1000)
    (engine,) = await region.serving()
    engine.gate.clear()
    first = asyncio.create_task(region.ask(chat("word " * 1000), key=key))
    await until(lambda: engine.in_flight)
    assert (await region.ask(key=key)).status == 429
    first.cancel()
    await until(lambda: not engine.in_flight)
    assert (await region.ask(key=key)).status == 429


async def test_an_engine_gets_its_own_key_in_place_of_the_callers(region):
    region.cluster.secrets["engine"] = {"data": {"key": base64.b64encode(b"first\n").decode()}}
    sources = [{"secret": "absent", "key": "key"}, {"secret": "engine", "key": "key"}]
    (old,) = await region.serving(arms=[{"key_sources": sources}], policy="round_robin")
    await region.ask()
    region.cluster.secrets["engine"] = {"data": {"key": base64.b64encode(b"second").decode()}}
    (new,) = await region.engines()

    async def reached():
        return (await region.ask()).pod == new.host

    await until(reached)
    await region.ask()
    assert [{got.headers["Authorization"] for got in one.got} for one in (old, new)] == [
        {"Bearer first"},
        {"Bearer second"},
    ]


async def test_where_the_gateway_authenticates_no_key_is_asked_and_the_header_passes(region):
    (engine,) = await region.engines()
    await region.route()
    await region.start(require_keys=False)
    assert [(await region.ask(key=key)).status for key in (None, "the-gateways")] == [200, 200]
    assert engine.got[1].headers["Authorization"] == "Bearer the-gateways"
