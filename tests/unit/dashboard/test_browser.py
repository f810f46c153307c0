import re
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from botocore.exceptions import EndpointConnectionError
from playwright.sync_api import expect

from inferfleet.model.state.drift import Drift, DriftFinding, Sighting
from inferfleet_bench.browser import CHROMIUM, chromium
from inferfleet_cli.dashboard import sources
from tests.simulation import stories
from tests.simulation.product import simulated
from tests.simulation.stories import BAD, CRASH, NEW, start, waiting_at
from tests.simulation.world import World
from tests.unit.dashboard.account import HOSTILE, NAME, SECRET, awaiting_approval, listed, rollout_id, updated
from tests.unit.installation import AP, EU, US

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, server, monkeypatch):
    """Fails the test on a script error, a breach of the content policy, or a request to anywhere else."""
    for pace in ("BRISK_SECONDS", "CALM_SECONDS"):
        monkeypatch.setattr(sources, pace, 0.3)
    troubles = []
    with browser.new_context(base_url=server.url) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.on("console", lambda line: line.type == "error" and "net::" not in line.text and troubles.append(line.text))
        tab.on("request", lambda request: request.url.startswith(server.url) or troubles.append(request.url))
        yield tab
    assert troubles == []


def names(page):
    return page.locator(".row-link")


def test_totals_follow_the_filter_and_an_unknown_cost_is_never_zero(account, page):
    account.put(
        listed("chat", regions=[US, EU]),
        listed("embed", regions=[EU], gpus=8, cost_per_hour=None),
        listed("vision", "UNHEALTHY", "out of memory", cost_per_hour=10),
    )
    page.goto("./")
    expect(names(page)).to_have_text(["vision", "chat", "embed"])
    expect(page.locator(".tile b")).to_have_text(["3", "8", "14", "≥ $15.00"])
    page.get_by_role("button", name="GPUs").click()
    expect(names(page)).to_have_text(["embed", "chat", "vision"])
    page.get_by_label("Region", exact=True).select_option(EU)
    expect(page.locator(".tile b")).to_have_text(["2", "4", "10", "≥ $2.50"])
    page.get_by_role("searchbox").fill("EMB")
    page.reload()
    expect(page.locator(".tile b")).to_have_text(["1", "2", "8", "unknown"])
    assert "$0" not in page.inner_text("main")
    page.goto("./#/?q=memory")
    expect(names(page)).to_have_text(["vision"])


def test_a_thousand_endpoints_are_all_counted_and_found_and_scanned_seldom(account, page):
    account.put(
        *(listed(f"model-{n:03}", "UNHEALTHY" if n == 777 else "HEALTHY", regions=[US, EU]) for n in range(1000))
    )
    page.goto("./")
    expect(page.locator(".tile b")).to_have_text(["1,000", "4,000", "4,000", "$5,000.00"])
    expect(page.locator("#freshness")).to_contain_text("every 20 s")
    expect(names(page)).to_have_count(100)
    expect(names(page).first).to_have_text("model-777")
    page.get_by_role("button", name="Next").click()
    expect(names(page).first).to_have_text("model-099")
    page.get_by_role("searchbox").press_sequentially("model-99")
    expect(names(page)).to_have_text([f"model-99{n}" for n in range(10)])
    page.get_by_role("searchbox").clear()
    page.get_by_role("button", name="unhealthy").click()
    expect(names(page)).to_have_text(["model-777"])


def test_the_keyboard_is_enough_and_an_update_leaves_the_focus_where_it_was(account, page):
    account.put(listed("chat-a"), listed("chat-b"), listed("other"))
    page.goto("./")
    expect(names(page)).to_have_count(3)
    page.keyboard.type("/chat")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    account.put(listed("chat-b", "UNHEALTHY"))
    expect(names(page)).to_have_text(["chat-b", "chat-a"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("chat-b")
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("chat")
    expect(page.locator("#fleet").get_by_role("link", name="chat-b")).to_be_focused()


def test_it_says_when_aws_or_the_command_is_out_of_reach_and_keeps_what_it_had(account, client, page):
    def cut(**_):
        raise EndpointConnectionError(endpoint_url="http://127.0.0.1")

    account.put(listed("chat"))
    page.goto("./")
    expect(names(page)).to_have_text(["chat"])
    client._dynamodb.meta.events.register("before-call", cut)
    expect(page.get_by_role("alert")).to_have_text(re.compile("Cannot reach AWS.*showing what was read at"))
    expect(names(page)).to_have_text(["chat"])
    client._dynamodb.meta.events.unregister("before-call", cut)
    expect(page.get_by_role("alert")).to_be_empty()
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("is the command still running?")


def story(account, client, text):
    """An endpoint in mid-rollout, with `text` wherever people or clusters choose the words."""
    world = awaiting_approval(pod_annotations={"note": text})
    edited = DriftFinding(object="Deployment llm", field=text, change="changed", manager="kubectl-edit")
    repaired = Sighting(
        at=world.now, finding=DriftFinding(object="Service llm", field="", change="deleted", manager=None)
    )
    drift = Drift(findings=[edited], repair=True, recent=[repaired, Sighting(at=world.now, finding=edited)])
    with simulated():
        world.product.edit_observation(EU, NAME, drift=drift)
        world.product.converge(NAME)
    account.store(world)
    account.judge(US, rollout_id(client), latency=4)
    item = world.endpoint().item
    item["region_status"][US] |= {"gpus": 5, "cost_per_hour": 5.03, "instance_types": ["g5.xlarge"]}
    item["region_status"][US] |= {"scaling": text, "weights": text}
    item["status"]["placement"] = [
        {"region": US, "chosen": True, "instance_types": ["g5.xlarge"], "cost_per_hour": 4.02, "reason": "cheapest"},
        {"region": AP, "chosen": False, "reason": text},
    ]
    account.put(item)


def test_an_endpoint_shows_its_rollout_plots_history_drift_and_placement(account, client, page):
    story(account, client, "some words")
    page.goto("./#/endpoint?name=llm")
    expect(page.locator(".wave > b")).to_have_text([US, f"{EU}, {AP}"])
    expect(page.locator("[aria-current=step]")).to_have_text("50% + approval")
    expect(page.locator(".comparison .line")).to_contain_text("failingthe canary's mean latency")
    expect(page.locator(".plot")).to_have_count(5)
    latency = page.get_by_role("img", name="Mean latency")
    canary, stable = (float(latency.locator(f".{arm} circle").last.get_attribute("cy")) for arm in ("canary", "stable"))
    assert canary < stable - 30, "the slow canary is drawn above stable"
    expect(page.locator("#history li li", has_text="image")).to_have_text("imagerepo/good:1repo/good:2")
    expect(page.locator("#history li li", has_text="env.TOKEN")).to_contain_text("changed; value not shown")
    expect(page.locator("#drift tbody tr")).to_contain_text(["changed by kubectl-edit", "resolvedService llm"])
    expect(page.locator("#events")).to_contain_text("awaiting approval, step 2")
    expect(page.locator("#regions tr", has_text=US)).to_contain_text(
        re.compile(r"\$5.03g5.xlargeChecks passed.*Scaling some words")
    )
    expect(page.locator("#placement tbody tr")).to_contain_text(["$4.02cheapest", "unknownsome words"])
    assert SECRET not in page.content()


def test_a_failed_check_shows_in_its_region_and_in_the_history(account, page):
    account.store(updated({"image": "repo/good:1"}, {"image": "repo/garbled:1"}))
    page.goto("./#/endpoint?name=llm")
    expect(page.locator("#regions tr", has_text=US)).to_contain_text("check sense failed")
    expect(page.locator("#history .checks").first).to_have_text(f"Checks in {US} failed check sense failed")


def test_peoples_text_stays_text(account, client, page):
    name = f"{HOSTILE} ?a=b&c#d/%2e+ 模型 {'w' * 300}"
    account.put(listed(name, HOSTILE, HOSTILE, [HOSTILE, "__proto__"], error=HOSTILE, endpoint_url="javascript:1"))
    story(account, client, HOSTILE)

    def intact():
        expect(page.locator("main :is(img, script), main a:not([href^='#/'])")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.goto("./")
    expect(names(page)).to_have_text(["llm", name])
    intact()
    names(page).last.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator("#regions .error").first).to_have_text(HOSTILE)
    intact()
    page.goto("./#/endpoint?name=llm")
    for card in ("regions", "history", "events", "drift", "placement"):
        expect(page.locator(f"#{card}")).to_contain_text(HOSTILE)
    intact()


def test_an_empty_fleet_and_an_unknown_endpoint_say_so(page):
    page.goto("./")
    expect(page.locator("main")).to_contain_text("There are no endpoints yet")
    page.goto("./#/endpoint?name=gone")
    expect(page.locator("main")).to_contain_text("There is no such endpoint")


def on_call(account):
    """The real decisions' items for a fleet with every kind of trouble."""
    with simulated():
        world = World(gpus=10)
        plain = {"labels": {"team": "search"}}
        ends = {
            name: start(world, stories.item(regions, rollout) | plain, name)
            for name, regions, rollout in [
                ("chat-approval", [US], waiting_at(50)),
                ("chat-paused", [US], waiting_at(50)),
                ("embeddings-for-the-product-catalogue-in-every-language-bad", [US], None),
                ("embeddings-for-the-product-catalogue-in-every-language-dark", [US, AP], None),
                ("hotfix", [AP, US], None),
                ("huge", [EU], None),
            ]
        }
        ends["calm"] = start(world, stories.item([US]) | {"labels": {"team": "searchlight"}}, "calm")
        world.set_reachable(AP, False)
        for name, endpoint in ends.items():
            if name.startswith(("chat", "hotfix")) or name.endswith("bad"):
                endpoint.set(image=BAD if name.endswith("bad") else NEW)
        ends["huge"].set(replicas=12)
        world.run(900)
        ends["chat-paused"].command("pause")
        world.run(60)
    account.put(*(endpoint.item for endpoint in ends.values()))


def test_the_fleet_says_what_needs_a_person_and_with_which_command(account, page):
    on_call(account)
    page.goto("./")
    expect(page.locator("#needs .command")).to_have_text(
        [
            "inferfleet doctor",
            "inferfleet cluster list",
            "inferfleet rollout approve chat-approval",
            f"inferfleet rollout skip hotfix --in {AP}",
            "inferfleet rollout resume chat-paused",
            re.compile("inferfleet history embeddings-.*-bad"),
        ]
    )
    expect(page.locator("#needs li").first).to_contain_text("Its 2 endpoints may still serve")
    expect(page.locator("#pods small")).to_contain_text("2 out of sight")
    expect(page.get_by_role("row", name="language-dark").locator(".badge")).to_have_text("unreachable")
    expect(page.get_by_role("row", name="chat-approval").locator(".badge")).to_have_text("awaiting approval")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        cut = "one.scrollWidth > one.clientWidth + 1 || one.getBoundingClientRect().right > innerWidth"
        hidden = f"cells => cells.filter(one => {cut}).length"
        assert page.locator("#fleet tbody :is(th, p, .state)").evaluate_all(hidden) == 0
    for search, found in {"team=searchlight": ["calm"], "healthy": ["calm"], "no room": ["huge"], EU: ["huge"]}.items():
        page.get_by_role("searchbox").fill(search)
        expect(names(page)).to_have_text(found)


def test_spare_pods_hide_no_dead_ones_and_sleep_and_repairs_show(account, page):
    account.put(
        listed("down", replicas_ready=0),
        listed("surging", replicas_ready=4, drifted_at=datetime.now(UTC).isoformat()),
        listed("rare", replicas_ready=0, replicas_desired=0),
    )
    page.goto("./")
    expect(page.locator("#pods dd")).to_have_text("2of 4 asked for")
    expect(page.get_by_role("row", name="rare")).to_contain_text("asleep")
    expect(page.get_by_role("row", name="surging")).to_contain_text("drift repaired")


def test_a_revision_that_never_started_is_not_called_stable(account, page):
    account.store(updated({"image": CRASH}))
    page.goto("./#/endpoint?name=llm")
    expect(page.locator(".facts dt", has_text="revision")).to_have_text("Revision")


def test_an_ended_rollout_shows_the_steps_that_it_took(account, page):
    world = updated({"image": NEW}, {"image": BAD}, steps=[{"weight": 10}, {"weight": 50}])
    with simulated():
        world.endpoint().edit(rollout={"steps": [{"weight": 33}]})
        world.settle()
    account.store(world)
    page.goto("./#/endpoint?name=llm")
    expect(page.locator(".facts")).to_contain_text("Stable revision")
    expect(page.locator(".steps li")).to_have_text(["10%"])


def test_a_deleted_endpoint_names_its_way_back(account, page, monkeypatch):
    world = updated({"image": NEW})
    with simulated():
        world.endpoint().edit(desired_state="deleted")
        world.settle()
    account.store(world)
    monkeypatch.setattr(sources, "time", SimpleNamespace(time=lambda: world.now))
    page.goto("./#/endpoint?name=llm")
    expect(page.locator("main")).to_contain_text("inferfleet restore llm brings it back")
