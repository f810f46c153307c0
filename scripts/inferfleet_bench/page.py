"""Times the dashboard at 10 and 1,000 endpoints. With `--screenshot FILE`, also pictures a real rollout."""

import argparse
import statistics
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page

from inferfleet.adapters.store.items import typed
from inferfleet.model import kinds
from inferfleet.model.api.item import KEY
from inferfleet.model.base import Json
from inferfleet.model.names import REVISION
from inferfleet_bench import rig
from inferfleet_bench.browser import CHROMIUM, chromium, dashboard
from inferfleet_sandbox.control import DEFAULT_REGIONS
from inferfleet_sandbox.load import load
from inferfleet_sandbox.remote import Remote, until

RUNS = 5
SIZES = (10, 1000)
NAME = "chat"
BATCH_WRITE_LIMIT = 25
# Both are timed inside the page, up to the frame that shows the result, so that the driver's delays do not count.
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_NOTE_FIRST_ROWS = f"""window.firstRows = new Promise((resolve) => new MutationObserver(async (_, observer) => {{
    if (!document.querySelector(".row-link")) return;
    observer.disconnect(); {_PAINTED}; resolve(performance.now());
}}).observe(document, {{childList: true, subtree: true}}))"""
_TIME_INPUT = f"""async (element, value) => {{
    const started = performance.now();
    if (value === null) element.click();
    else {{ element.value = value; element.dispatchEvent(new Event("input", {{bubbles: true}})); }}
    {_PAINTED}; return performance.now() - started;
}}"""
_FLEET_BYTES = "async () => (await (await fetch('api/fleet')).blob()).size"


def _rollout(remote: Remote) -> Json:
    return (remote.get(NAME) or {}).get("status", {}).get("rollout") or {}


def roll_out_and_fail(remote: Remote, first: Json) -> None:
    """A revision passes its first wave, and starts to fail requests in the second."""
    region = remote.regions[1]
    steps = [{"weight": weight, "hold_seconds": 8} for weight in (25, 50)]
    spec = first["spec"] | {"image": "vllm/vllm-openai:v0.26.1", "args": ["--max-model-len", "16384"]}
    spec["env"] = {"SIM_LATENCY_MS": "32"}
    policy = {"waves": [[one] for one in remote.regions], "steps": steps, "bake_seconds": 1}
    with load(remote, f"/inference/{NAME}", remote.regions[:2], per_second=100, workers=6):
        remote.put(first | {"spec": spec, "rollout": policy})
        until(lambda: {"wave": [region], "weight": 50}.items() <= _rollout(remote).items(), 240)
        revision, cluster = _rollout(remote)["revision"], remote.clusters[region]
        faults = {"sandbox.inferfleet.io/SIM_ERROR_RATE": "0.15"}
        for pod in cluster.list(kinds.POD, NAME):
            if pod["metadata"]["labels"][REVISION] == revision:
                cluster.patch(kinds.POD, pod["metadata"]["name"], {"metadata": {"annotations": faults}})
        until(lambda: _rollout(remote)["phase"] in ("rolling_back", "rolled_back"), 120)
    until(lambda: _rollout(remote)["phase"] == "rolled_back", 120)


def screenshot(remote: Remote, browser: Browser, file: Path) -> None:
    with dashboard(remote.described["env"]) as url, browser.new_context(viewport={"width": 1280, "height": 800}) as tab:
        page = tab.new_page()
        page.goto(f"{url}#/endpoint?name={NAME}")
        rollout = page.locator("#rollout:has(.plot)").bounding_box()
        assert rollout
        height = rollout["y"] + rollout["height"] + 12
        page.screenshot(path=file, full_page=True, clip={"x": 0, "y": 0, "width": 1280, "height": height})


def _copies(remote: Remote, model: Json, size: int) -> str:
    """A table of its own, which no function acts on."""
    dynamodb, table = remote.aws("dynamodb"), f"page-{size}"
    dynamodb.create_table(
        TableName=table,
        KeySchema=[{"AttributeName": KEY, "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": KEY, "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    names = [NAME, *(f"model-{number}" for number in range(1, size))]
    writes = [{"PutRequest": {"Item": typed(model | {KEY: name})}} for name in names]
    for start in range(0, size, BATCH_WRITE_LIMIT):
        dynamodb.batch_write_item(RequestItems={table: writes[start : start + BATCH_WRITE_LIMIT]})
    return table


def _visit(page: Page, url: str) -> dict[str, float]:
    def open_endpoint() -> None:
        page.get_by_role("link", name=NAME, exact=True).dispatch_event("click")
        page.locator("#history .entries").wait_for()

    page.add_init_script(_NOTE_FIRST_ROWS)
    page.goto(url)
    found = {"First load, with the scan (ms)": page.evaluate("window.firstRows")}
    page.reload()
    found["Reload (ms)"] = page.evaluate("window.firstRows")
    found["Search (ms)"] = page.get_by_role("searchbox").evaluate(_TIME_INPUT, "model-7")
    found["Clear the search (ms)"] = page.get_by_role("searchbox").evaluate(_TIME_INPUT, "")
    found["Sort by cost (ms)"] = page.locator("button[value=cost]").evaluate(_TIME_INPUT, None)
    found["Open an endpoint (ms)"] = 1000 * rig.seconds(open_endpoint)
    return found | {"The fleet's data (KB)": page.evaluate(_FLEET_BYTES) / 1000}


def timings(remote: Remote, browser: Browser, model: Json, size: int) -> dict[str, int]:
    where = ("--table", _copies(remote, model, size), "--installation", remote.settings.installation)
    runs = []
    for _ in range(RUNS):
        with dashboard(remote.described["env"], *where) as url, browser.new_context() as tab:
            runs.append(_visit(tab.new_page(), url))
    return {what: round(statistics.median(run[what] for run in runs)) for what in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, metavar="FILE")
    file = parser.parse_args().screenshot
    if not CHROMIUM:
        sys.exit("this benchmark needs chromium on PATH")
    with rig.sandbox(DEFAULT_REGIONS) as remote, chromium() as browser:
        first = rig.item(NAME, remote.regions, replicas=4, env={"SIM_LATENCY_MS": "40"})
        remote.put(first)
        until(lambda: rig.state_of(remote, NAME) == "HEALTHY", 120)
        healthy = until(lambda: remote.get(NAME))
        roll_out_and_fail(remote, first)
        if file:
            screenshot(remote, browser, file)
        rig.await_rest(remote)
        columns = [timings(remote, browser, healthy, size) for size in SIZES]
    head = (f"Median of {RUNS}", *(f"{size:,} endpoints" for size in SIZES))
    rig.print_table("Dashboard", head, ((what, *(column[what] for column in columns)) for what in columns[0]))


if __name__ == "__main__":
    main()
