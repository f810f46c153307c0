"""One address and one key, through the real router as the stacks ship it."""

import asyncio
import base64
import json
import subprocess

import aiohttp
import openai
import pytest

from inferfleet.model import kinds
from inferfleet_sandbox.remote import NAMESPACE, until
from tests.e2e.harness import EU, US

HELLO = [{"role": "user", "content": "Hello there"}]
ROUTERS = "inferfleet-sandbox"


def models(client):
    return {model.id for model in client.models.list()}


def test_the_sdk_reaches_every_model_in_every_region(fleet, sdk):
    both, far = fleet.endpoint([US, EU]).write(), fleet.endpoint([EU], model_name="org/far").write()
    # The load balancer has target groups for one endpoint, and these two share the router's.
    for endpoint in (both, far):
        endpoint.reaches("HEALTHY")
    client = sdk(US)
    until(lambda: models(client) == {both.name, "org/far"})

    for model, region in ((both.name, US), ("org/far", EU)):
        raw = client.chat.completions.with_raw_response.create(model=model, messages=HELLO)
        assert (raw.headers["x-inferfleet-region"], bool(raw.headers["x-sim-pod"])) == (region, True)
        chunks = list(client.chat.completions.create(model=model, messages=HELLO, stream=True))
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == raw.parse().choices[0].message.content
        assert len(client.embeddings.create(model=model, input="a", encoding_format="float").data[0].embedding) == 64
        sound = client.audio.transcriptions.create(model=model, file=("a.wav", bytes(3 << 20)))
        assert sound.text == f"{3 << 20} bytes of sound"
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        client.chat.completions.create(model=far.name, messages=HELLO)

    async def talk():
        url, headers = f"{fleet.gateway_url(US)}{far.path}/v1/realtime", {"Authorization": f"Bearer {fleet.key}"}
        async with aiohttp.ClientSession() as http, http.ws_connect(url, headers=headers) as socket:
            await socket.send_str("ping")
            return await socket.receive_str()

    assert asyncio.run(talk()) == "ping"
    assert fleet.complete(US, both.path).status == 200
    assert fleet.complete(US, both.path, headers={}).status == 401
    assert "the" in fleet.cli("invoke", both.name, "Hello", "--key", fleet.key).stdout
    fleet.cli("invoke", both.name, "--path", "/metrics", "--key", fleet.key, code=1)
    assert not both.objects(kinds.ROUTE, EU) + both.objects(kinds.TARGET_GROUP, EU)

    twin = fleet.endpoint([US], model_name="org/far").write()
    assert twin.reaches("DEPLOY_FAILED")["status"]["failure"]["code"] == "MODEL_NAME_TAKEN"
    twin.write(desired_state="deleted")
    far.write(spec={"routing": {"forward": False}}).reaches("HEALTHY")
    until(lambda: fleet.complete(US, far.path).status == 404)
    far.write(desired_state="deleted")
    until(lambda: models(client) == {both.name})


def test_keys_are_created_limited_listed_and_revoked(fleet, sdk):
    one, other = fleet.endpoint().write(), fleet.endpoint().write()
    for endpoint in (one, other):
        endpoint.reaches("HEALTHY")
    made = fleet.cli("keys", "create", "Team-A", "--models", one.name, "--rpm", 3, "--expires", "1d")
    key = made.stdout.strip()
    assert (made.stdout, made.stderr) == (f"{key}\n", "")

    client = sdk(US, key)
    assert until(lambda: fleet.complete(US, other.path, headers={"Authorization": f"Bearer {key}"}).status == 403)
    assert models(client) == {one.name}
    with pytest.raises(openai.RateLimitError) as limited:
        _ask(client, one.name, times=5)
    assert 0 < int(limited.value.response.headers["Retry-After"]) <= 20
    assert "already" in fleet.cli("keys", "create", "team-a", code=1).stderr

    fleet.cli("keys", "revoke", "team-a")
    for region in (US, EU):
        until(
            lambda region=region: (
                fleet.complete(region, one.path, headers={"Authorization": f"Bearer {key}"}).status == 401
            ),
            2,
        )
    listed = {one["name"]: one for one in fleet.cli_json("keys", "list")}["team-a"]
    assert (listed["state"], listed["hint"], listed["policy"]["models"]) == ("revoked", key[-4:], [one.name])
    stored = fleet.clusters[US].list(kinds.CONFIG_MAP, namespace=ROUTERS)
    written = (
        fleet.logs() + json.dumps(stored) + "".join(p.read_text() for p in (fleet.directory / "logs").glob("*-pods/*"))
    )
    assert key not in written
    assert fleet.key not in written


def _ask(client, model, times):
    for _ in range(times):
        client.chat.completions.create(model=model, messages=HELLO)


def test_an_engine_with_a_key_of_its_own_works(fleet):
    fleet.clusters[US].create(kinds.SECRET, "engine", data={"VLLM_API_KEY": base64.b64encode(b"inner").decode()})
    ways = (
        {"env": {"VLLM_API_KEY": {"secret": "engine", "key": "VLLM_API_KEY"}}},
        {"env_from_secrets": ["engine"]},
        {"args": ["--api-key", "literal"]},
    )
    for endpoint in [fleet.endpoint(**spec).write() for spec in ways]:
        endpoint.reaches("HEALTHY")
        assert fleet.complete(US, endpoint.path).status == 200


def test_the_router_can_only_read_and_doctor_checks_it(fleet):
    def may(verb, resource, namespace):
        asked = [
            fleet.described["kubectl"],
            "--kubeconfig",
            fleet.described["clusters"][US]["kubeconfig"],
            "auth",
            "can-i",
        ]
        who = f"--as=system:serviceaccount:{ROUTERS}:router"
        return subprocess.run([*asked, verb, resource, "-n", namespace, who], capture_output=True).returncode == 0

    assert may("watch", "pods", NAMESPACE)
    refused = [("patch", "configmaps", ROUTERS), ("create", "events", NAMESPACE), ("list", "secrets", NAMESPACE)]
    assert not any(may(*one) for one in refused)
    pods = fleet.clusters[US].list(kinds.POD, namespace=ROUTERS)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    checks = [one for one in fleet.cli_json("doctor", code=1) if one["check"] in ("router", "rbac", "gateway")]
    assert {(one["check"], one["outcome"]) for one in checks} == {
        ("router", "pass"),
        ("rbac", "pass"),
        ("gateway", "pass"),
    }
