"""What reaches an engine, and what comes back."""

import asyncio
import gzip
import json

import aiohttp
import openai
import pytest
from aiohttp import web

from inferfleet.router import intake, table
from tests.unit.router.rig import CHAT, chat, event, streaming, until

FORM = {"Content-Type": "multipart/form-data; boundary=b"}


def form(*parts):
    fields = (b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return b"".join(fields) + b"--b--\r\n"


async def test_a_request_goes_by_its_model_byte_for_byte(region):
    (llm,), (other,) = await region.serving(), await region.engines(endpoint="other")
    await region.route(endpoint="other", models=["org/other"])
    body = b'{"messages": [{"role":"user","content":"\\"model\\": llm"}], "seed": 1.0e1, "model":"org/other"}'

    reply = await region.send("POST", f"{CHAT}?a=%20b", body, headers={"x-trace": "7"})

    assert (reply.pod, reply.headers["x-inferfleet-region"], llm.got) == (other.host, "us-east-1", [])
    (got,) = other.got
    assert (got.target, got.body, got.headers["x-trace"]) == (f"{CHAT}?a=%20b", body, "7")
    assert "Authorization" not in got.headers


@pytest.mark.parametrize("second", [b'"model"', b'"mod\\u0065l"', b'"\\u006Dodel"'])
async def test_the_engine_reads_the_model_that_the_router_read(region, second):
    (engine,) = await region.serving()
    assert (await region.send("POST", CHAT, b'{"model": "secret", %b: "llm"}' % second)).status == 200
    assert json.loads(engine.got[0].body, object_pairs_hook=list) == [("model", "llm")]


async def test_an_engine_that_knows_the_model_by_another_name_is_given_that(region):
    (engine,) = await region.serving(arms=[{"names": ["org/old"]}])
    await region.ask()
    await region.send("POST", "/v1/audio/transcriptions", form((b'name="model"', b"llm")), headers=FORM)
    await region.ask(chat(model="an-adapter"), f"/inference/llm{CHAT}")
    assert [json.loads(engine.got[at].body)["model"] for at in (0, 2)] == ["org/old", "an-adapter"]
    assert engine.got[1].body == form((b'name="model"', b"org/old"))


async def test_a_form_goes_by_its_model_wherever_that_stands(region):
    (engine,) = await region.serving()
    sound = b'\r\n--a\r\nContent-Disposition: form-data; name="model"\r\n\r\nother'
    body = form((b'name="file"; filename="name=\\"model\\".wav"', sound), (b"name=model", b"llm"))
    assert (await region.send("POST", "/v1/audio/transcriptions", body, headers=FORM)).status == 200
    assert engine.got[0].body == body


@pytest.mark.parametrize(
    ("body", "headers", "expected"),
    [
        (b"", {}, (400, "missing_model")),
        (b'{"messages": []}', {}, (400, "missing_model")),
        (b'{"model": "llm", ', {}, (400, "invalid_json")),
        (b'["llm"]', {}, (400, "invalid_json")),
        (b'{"model": ["llm"]}', {}, (400, "invalid_model")),
        (b'{"model": "llm", "a": %b}' % (b"[" * 2000 + b"]" * 2000), {}, (400, "invalid_json")),
        (b'{"model": "llm", "a": [%b0]}' % (b"0," * 2_100_000), {}, (413, "body_too_large")),
        (b'{"model": "nobody"}', {}, (404, "model_not_found")),
        (b"no gzip", {"Content-Encoding": "gzip"}, (400, "invalid_body")),
        (gzip.compress(b" " * (intake.MOST_BYTES + 1)), {"Content-Encoding": "gzip"}, (413, "body_too_large")),
        (form((b'name="model"', b"llm"))[:-9], FORM, (400, "invalid_form")),
        (b"--b--", {"Content-Type": "multipart/form-data"}, (400, "invalid_form")),
        (form((b'name="model"', b"llm"), (b'name="model"', b"other")), FORM, (400, "invalid_model")),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
async def test_a_bad_body_is_refused_in_openais_shape(region, body, headers, expected):
    (engine,) = await region.serving()
    assert (await region.send("POST", CHAT, body, headers=headers)).code == expected
    assert engine.got == []


async def test_32_mb_pass_and_more_is_refused_before_it_is_sent(region):
    (engine,) = await region.serving()
    body = json.dumps(chat("x" * (intake.MOST_BYTES - 100))).encode()
    assert (await region.send("POST", CHAT, body)).status == 200
    assert engine.got[0].body == body

    reader, writer = await asyncio.open_connection(region.places[0].host, region.places[0].port)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {region.key}\r\nExpect: 100-continue\r\n"
    writer.write(f"{head}Content-Length: {intake.MOST_BYTES + 1}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_bodies_that_wait_are_limited_together_and_let_go_of(region, monkeypatch):
    monkeypatch.setattr(intake, "MOST_HELD_BYTES", 25_000)
    (engine,) = await region.serving()
    engine.gate.clear()
    waiting = [asyncio.create_task(region.ask(chat("x" * 10_000))) for _ in range(2)]
    await until(lambda: engine.in_flight == 2)
    assert (await region.ask(chat("x" * 10_000))).code == (503, "router_overloaded")
    engine.gate.set()
    await asyncio.gather(*waiting)
    assert (await region.ask(chat("x" * 24_000))).status == 200


@pytest.mark.parametrize(
    ("engine", "path", "is_open"),
    [
        *(("vllm", path, True) for path in (CHAT, "/v1/models", "/tokenize", "/health", "/v1/responses/r/cancel")),
        *(
            ("vllm", path, False)
            for path in ("/metrics", "/sleep", "/v1/load_lora_adapter", "/a_future_admin_path", "/")
        ),
        *(("sglang", path, False) for path in ("/flush_cache", "/get_server_info", "/v1/loads")),
        *(("generic", path, True) for path in ("/", "/predict", "/my/metrics", "/a%20b")),
        *(("generic", path, False) for path in ("/metrics", "/metrics/", "/METRICS", "/%6detrics", "/wake_up")),
        *(("generic", path, False) for path in ("//metrics", "/a/../metrics", "/a/%2e%2e/metrics", "/metrics;a")),
        *(
            ("generic", path, False)
            for path in ("/%256detrics", "/v1/unload_lora_adapter", "/update_weights_from_disk")
        ),
        ("triton", "/v2/models/m/versions/1/infer", True),
        ("triton", "/v2/repository/models/m/unload", False),
    ],
)
async def test_an_engines_admin_and_metrics_paths_are_closed(region, engine, path, is_open):
    (pod,) = await region.serving(arms=[{"engine": engine}], path="/team/llm")
    reply = await region.ask(path=f"/team/llm{path}")
    assert ([got.target for got in pod.got], reply.status < 400) == ([path] * is_open, is_open)


async def test_admin_paths_are_closed_by_model_too_and_other_paths_lead_nowhere(region):
    (engine,) = await region.serving()
    assert (await region.ask(path="/v1/load_lora_adapter")).code == (404, "path_closed")
    for path in ("/metrics", "/status", "/inference/llm2/health", "/inference"):
        assert (await region.send("GET", path)).code == (404, "unknown_path")
    assert engine.got == []


async def test_each_event_is_passed_on_before_the_next_is_made(region):
    read = asyncio.Queue()

    async def lockstep(request, body):
        response = await streaming(request)
        for number in range(3):
            await response.write(event({"choices": [{"index": 0, "delta": {"content": str(number)}}]}))
            await read.get()
        return response

    await region.serving(behave=lockstep)
    words = []
    async with openai.AsyncOpenAI(base_url=f"{region.url()}/v1", api_key=region.key, timeout=5) as client:
        async for chunk in await client.chat.completions.create(**chat(stream=True)):
            words.append(chunk.choices[0].delta.content)
            read.put_nowait(None)
    assert words == ["0", "1", "2"]


async def test_a_stream_that_breaks_in_an_event_ends_with_an_error_that_the_sdk_raises(region):
    begun = asyncio.Event()

    async def breaking(request, body):
        response = await streaming(request)
        await response.write(event({"choices": [{"index": 0, "delta": {"content": "a"}}]}) + b'data: {"choi')
        await begun.wait()
        request.transport.abort()
        return response

    await region.serving(behave=breaking)
    async with openai.AsyncOpenAI(base_url=f"{region.url()}/v1", api_key=region.key) as client:
        chunks = aiter(await client.chat.completions.create(**chat(stream=True)))
        assert (await anext(chunks)).choices[0].delta.content == "a"
        begun.set()
        with pytest.raises(openai.APIError, match="stopped before the answer was complete"):
            await anext(chunks)
    assert await region.counts("stable", "failed") == 1


@pytest.mark.parametrize("begun", [False, True])
async def test_a_hang_up_reaches_the_engine(region, begun):
    async def endless(request, body):
        if begun:
            await (await streaming(request)).write(event({}))
        await asyncio.Event().wait()

    (engine,) = await region.serving(behave=endless)
    asking = asyncio.create_task(region.ask(chat(stream=True)))
    await until(lambda: engine.in_flight)
    asking.cancel()
    await until(lambda: not engine.in_flight)
    assert (await region.total("in_flight"), await region.counts("stable", "dropped")) == (0, 1)


async def test_a_slow_reader_holds_the_engine_back(region):
    written = []

    async def flood(request, body):
        response = await streaming(request)
        for _ in range(2000):
            await response.write(event({"text": "x" * 100_000}))
            written.append(None)
        return response

    await region.serving(behave=flood)
    headers = {"Authorization": f"Bearer {region.key}"}
    async with region.http.post(region.url() + CHAT, json=chat(stream=True), headers=headers):
        counts = [-1]
        while counts[-1] != len(written):
            counts.append(len(written))
            await region.statuses()
            await asyncio.sleep(0.1)
    # The kernel's own buffers take some megabytes.
    assert 0 < len(written) < 400


async def test_tokens_are_counted_by_key_and_model_and_the_caller_sees_only_the_usage_it_asked_for(region):
    await region.serving()
    plain, asked = chat(stream=True), chat(stream=True, stream_options={"include_usage": True})
    declined = chat(stream=True, stream_options={"include_usage": False})
    replies = [await region.ask(body) for body in (plain, declined, asked, chat())]
    assert [b"usage" in reply.body for reply in replies] == [False, False, True, True]
    assert replies[0].body.endswith(b'"two"}}]}\n\ndata: [DONE]\n\n')
    counted = [
        await region.metric("tokens_total", key="app", model="llm", type=kind) for kind in ("prompt", "completion")
    ]
    assert counted == [4 * 7, 4 * 3]


async def test_a_websocket_passes_both_ways_with_its_protocol_and_its_end(region):
    async def echo(request, body):
        socket = web.WebSocketResponse(protocols=["talk"])
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str() + "!")
        await socket.send_bytes(await socket.receive_bytes() * 2)
        await socket.close(code=4001, message=b"bye")
        return socket

    await region.serving(arms=[{"engine": "generic"}], behave=echo)
    options = {"headers": {"Authorization": f"Bearer {region.key}"}, "protocols": ["other", "talk"]}
    for path in ("/inference/llm/live", "/v1/realtime?model=llm"):
        async with region.http.ws_connect(region.url() + path, **options) as socket:
            await socket.send_str("hi")
            await socket.send_bytes(b"\x00")
            said = [(await socket.receive())[1:] for _ in range(3)]
        assert (socket.protocol, said) == ("talk", [("hi!", ""), (b"\x00\x00", ""), (4001, "bye")])
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await region.http.ws_connect(region.url() + "/inference/llm/live")


async def test_a_silent_engine_times_out_and_is_not_asked_twice(region):
    engines = await region.serving(2, timeout_seconds=0.1)
    for engine in engines:
        engine.gate.clear()
    assert (await region.ask()).code == (504, "model_timeout")
    assert sum(len(engine.got) for engine in engines) == 1


async def test_the_access_log_follows_the_route_and_holds_nothing_of_the_callers(region, capfd):
    await region.serving()
    await region.ask(chat("a-private-prompt"))
    await region.route(access_log="all")
    await region.ask(chat("a-private-prompt"), f"{CHAT}?token=a-private-query")
    await region.send("POST", CHAT, b'{"model": "a-private-name"}', key="a-private-key")
    await region.send("POST", CHAT, b'{"a-private-prompt')
    await region.route(access_log="none")
    await region.ask(path="/v1/load_lora_adapter")
    text = "".join(capfd.readouterr()) + "".join(await region._admin("/metrics"))
    (line,) = (json.loads(line) for line in text.splitlines() if '"message":"request"' in line)
    assert (line["key"], line["path"], line["status"], line["completion_tokens"]) == ("app", CHAT, 200, 3)
    assert "private" not in text
    assert region.key not in text


async def test_it_serves_from_its_last_table_without_the_api_and_catches_up(region):
    await region.serving()
    await region.cluster.stop()
    await until(lambda: _broken(region))
    assert (await region.ask()).status == 200
    region.cluster.put_key("app", revoked=True)
    await region.cluster.start()

    async def refused():
        return (await region.ask()).status == 401

    await until(refused)


async def _broken(region):
    return (await region.statuses())[0]["broken_watches"]


async def test_an_entry_that_cannot_be_read_leaves_the_last_in_force(region):
    await region.serving()
    route = await region.route()
    newer = table.dumps(route).replace('"format":1', '"format":2').replace("/inference/llm", "/moved")
    for text in (newer, "{", '{"format": 1, "endpoint": "llm"}'):
        region.cluster.put(route, text)
    await region.route(endpoint="other")
    assert (await region.ask(path=f"/inference/llm{CHAT}")).status == 200


async def test_a_stopping_router_finishes_its_requests(region):
    (engine,) = await region.serving()
    engine.gate.clear()
    asking, (stopping, task) = asyncio.create_task(region.ask()), region.stops[0]
    await until(lambda: engine.in_flight)
    stopping.set()
    await region.statuses()
    assert not task.done()
    engine.gate.set()
    assert (await asking).status == 200
    await task
