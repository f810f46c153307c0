"""Rollouts through real Traefik under steady load: the split, and the requests lost.

It runs itself in a network namespace. With a file as its argument, it also writes the figures there as JSON.
"""

import json
import os
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

from inferfleet.model.base import Json
from inferfleet_bench import rig
from inferfleet_sandbox import isolated, namespace
from inferfleet_sandbox.errors import SandboxError
from inferfleet_sandbox.load import Answer, failures, load
from inferfleet_sandbox.remote import Remote, until

REGION, NAME, PATH = "us-east-1", "llm", "/inference/llm"
REQUESTS = 2000
# Traefik takes up to two seconds to follow a change, so the sandbox's half second would be too short.
TIMINGS = {"drain_seconds": 3, "pre_stop_seconds": 3}
STEPS = [{"weight": weight, "hold_seconds": 1, "approve": True} for weight in (10, 50)]


class _Story:
    def __init__(self, remote: Remote) -> None:
        self.remote, self.item = remote, rig.item(NAME, [REGION], replicas=4)
        self.status: Json = {}

    def write(self, command: str | None = None, **spec: object) -> None:
        self.item["spec"] |= spec
        self.item["rollout"] = {"steps": STEPS, "bake_seconds": 1}
        # The checks would keep the failing canary from ever getting a request.
        self.item["rollout"] |= {"builtin_checks": {"skip": ["all"]}} if "env" in spec else {}
        self.item["request_id"] = uuid.uuid4().hex
        if command:
            at = {name: self.status["rollout"][name] for name in ("revision", "step")}
            self.item["rollout"]["command"] = {"id": self.item["request_id"], "action": command, **at}
        self.remote.put(self.item)

    def reach(self, goal: str, weight: int | None = None) -> None:
        def there() -> bool:
            self.status = (self.remote.get(NAME) or {}).get("status", {})
            rollout = self.status.get("rollout") or {}
            current = self.status.get("request_id") == self.item["request_id"]
            return (
                current
                and goal in (self.status["state"], rollout.get("phase"))
                and weight in (None, rollout.get("weight"))
            )

        until(there, 180, every=0.1)


def _share(counts: Counter[Answer], image: str) -> float:
    """The percentage of the next 1,000 answers that come from the image."""
    before = Counter(dict(counts))
    window = until(lambda: (since := Counter(dict(counts)) - before).total() >= 1000 and since, 120)
    assert isinstance(window, Counter)
    return 100 * window[REGION, image, 200] / window.total()


def _tally(counts: Counter[Answer]) -> Json:
    return {"requests": counts.total(), "lost": sum(failures(counts).values())}


def measure(remote: Remote) -> Json:
    story, figures = _Story(remote), {}
    story.write()
    story.reach("HEALTHY")
    until(lambda: remote.complete(REGION, PATH).status == 200)
    with load(remote, PATH, [REGION], 200, 4) as counts:
        story.write(image=(good := "vllm/vllm-openai:v0.26.1"))
        for weight in (10, 50):
            story.reach("awaiting_approval", weight)
            figures[f"split_{weight}"] = _share(counts, good)
            story.write("approve")
        story.reach("HEALTHY")
    promotion = _tally(counts)
    with load(remote, PATH, [REGION], 200, 4) as counts:
        story.write(image="vllm/vllm-openai:v0.26.2")
        story.reach("awaiting_approval", 10)
        story.write("approve")
        story.reach("awaiting_approval", 50)
        until(lambda: sum(dict(counts).values()) >= REQUESTS, 120)
        story.write("abort")
        story.reach("rolled_back")
    rollback = _tally(counts)
    with load(remote, PATH, [REGION], 200, 4) as counts:
        story.write(env={"SIM_ERROR_RATE": 1})
        first = last = until(lambda: failures(counts) and time.monotonic(), 120, every=0.01)
        failed = 0
        while (story.remote.get(NAME) or {})["status"]["rollout"]["phase"] != "rolled_back":
            if (now := sum(failures(counts).values())) > failed:
                failed, last = now, time.monotonic()
            time.sleep(0.05)
    assert isinstance(first, float)
    assert isinstance(last, float)
    return figures | {"promotion": promotion, "rollback": rollback, "bad": _tally(counts) | {"seconds": last - first}}


def main() -> None:
    with rig.sandbox([REGION], 5, overrides={"timings": TIMINGS}, traefik=True) as remote:
        figures = measure(remote)
    for path in sys.argv[1:]:
        Path(path).write_text(json.dumps(figures))
    rows = [
        *((f"Share of 1,000 requests at weight {weight}", f"{figures[f'split_{weight}']:.1f}%") for weight in (10, 50)),
        *(
            (f"Requests lost in a {name}", "{lost} of {requests}".format(**figures[name]))
            for name in ("promotion", "rollback")
        ),
        (
            "A canary that fails every request: first to last failure",
            "{seconds:.1f} s, {lost} requests".format(**figures["bad"]),
        ),
    ]
    rig.print_table("Traffic through Traefik, 4 replicas on 5 GPUs", ("What", "Measured"), rows)


if __name__ == "__main__":
    if not os.environ.get("INFERFLEET_CRDS") or not namespace.available():
        print("\nTraffic: skipped. It needs Linux namespaces, and the Gateway API schemas in INFERFLEET_CRDS.")
        sys.exit()
    try:
        namespace.require()
    except SandboxError:
        sys.exit(isolated.run([sys.executable, "-m", "inferfleet_bench.traffic", *sys.argv[1:]]))
    main()
