"""The monthly bill for 100 endpoints in 3 regions, from the calls that the functions make and AWS's list prices."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable

from inferfleet.model.api.settings import Timings
from inferfleet.model.resources import Metric, Resources
from inferfleet_bench import rig
from inferfleet_sandbox.aws.calls import Call
from inferfleet_sandbox.control import DEFAULT_REGIONS
from inferfleet_sandbox.folder import Folder
from inferfleet_sandbox.load import load
from inferfleet_sandbox.remote import Remote, until

ENDPOINTS, DAYS, ROLLOUTS_A_DAY = 100, 30, 10
MINUTES = DAYS * 24 * 60
# USD in us-east-1.
READ, WRITE, REQUEST, GB_SECOND = 0.125e-6, 0.625e-6, 0.2e-6, 0.0000133334
MESSAGE, EVENT, TRANSITION, LOG_BYTE = 0.5e-6, 1e-6, 0.025e-3, 0.5 / 2**30
ALARM, METRIC, DASHBOARD = 0.1, 0.3, 3.0
# Lambda holds five long polls of 20 s on an idle queue. It also logs about 400 bytes of its own per invocation.
POLLS_A_MINUTE, LAMBDA_LOG_BYTES = 15, 400
# A Lambda has a whole core from 1,769 MB, so a function of 512 MB computes this many times slower than here.
SLOWDOWN = 1769 / 512
# The real holds and bakes are this many times longer than the measured ones, with as many more scrapes.
HOLD = 30
STRETCH = Timings().hold_seconds / HOLD


def _bill(calls: list[Call], log_bytes: int, slowdown: float) -> dict[str, float]:
    lines: dict[str, float] = defaultdict(float)
    for call in calls:
        line, usd = {
            "lambda": ("Lambda", REQUEST + call.gb_seconds * slowdown * GB_SECOND),
            "dynamodb": ("DynamoDB", call.reads * READ + call.writes * WRITE),
            # A message is sent, received and deleted.
            "sqs": ("SQS", 3 * MESSAGE),
            # A call carries about two events; an answered task token is two transitions.
            "eventbridge": ("EventBridge", 2 * EVENT),
            "stepfunctions": ("Step Functions", 2 * TRANSITION if call.action == "SendTaskSuccess" else 0),
        }[call.service]
        lines[line] += usd
        log_bytes += LAMBDA_LOG_BYTES * (call.service == "lambda")
    lines["Logs"] += log_bytes * LOG_BYTE
    return lines


def _metered(remote: Remote, action: Callable[[], object], slowdown: float) -> dict[str, float]:
    def logged() -> int:
        return sum(path.stat().st_size for path in (Folder(remote.directory).aws / "lambda").rglob("*.log"))

    calls, size = len(remote.calls.read()), logged()
    action()
    rig.await_rest(remote)
    return _bill(remote.calls.read()[calls:], logged() - size, slowdown)


def _minute(remote: Remote) -> None:
    names = Resources(remote.settings)
    for region in remote.regions:
        remote.aws("lambda", region).invoke(FunctionName=names.function("survey"), Payload='{"sweep": true}')
    remote.aws("lambda").invoke(FunctionName=names.function("resync"), Payload="{}")


def _rollout(remote: Remote) -> None:
    written = rig.item("model-0", remote.regions, image="vllm/vllm-openai:v0.26.1") | {"request_id": "rollout"}
    with load(remote, "/inference/model-0", remote.regions, 20):
        remote.put(written)
        until(lambda: (remote.get("model-0") or {}).get("status", {}).get("state") == "HEALTHY", 600, every=1)


def _fixed(remote: Remote) -> dict[str, float]:
    templates = (
        json.loads(path.read_bytes()) for path in (Folder(remote.directory).aws / "cdk.out").glob("*.template.json")
    )
    types = Counter(resource["Type"] for template in templates for resource in template["Resources"].values())
    metrics = len(set(Metric) - {Metric.STATE})
    return {
        f"{types['AWS::CloudWatch::Alarm']} alarms": types["AWS::CloudWatch::Alarm"] * ALARM,
        f"{metrics} metrics": metrics * METRIC,
        "Dashboard": types["AWS::CloudWatch::Dashboard"] * DASHBOARD,
        "Polling the queues": len(remote.regions) * POLLS_A_MINUTE * MINUTES * MESSAGE,
    }


def main() -> None:
    timings = {
        "sweep_seconds": 3600,
        "inventory_seconds": 3600,
        "scrape_seconds": 5,
        "hold_seconds": HOLD,
        "bake_seconds": HOLD,
    }
    with rig.sandbox(DEFAULT_REGIONS, 128, overrides={"timings": timings}) as remote:
        names = [f"model-{number}" for number in range(ENDPOINTS)]
        for name in names:
            remote.put(rig.item(name, remote.regions))
        until(lambda: all(rig.state_of(remote, name) == "HEALTHY" for name in reversed(names)), 600, every=1)
        rig.await_rest(remote)
        _minute(remote)
        minutes = _metered(remote, lambda: list(map(_minute, [remote] * 5)), SLOWDOWN)
        # A rollout's functions mostly wait, which takes no longer on a smaller share of a core.
        rollout = _metered(remote, lambda: _rollout(remote), 1)
        idle = {line: usd / 5 * MINUTES for line, usd in minutes.items()} | _fixed(remote)
    busy = {
        line: idle.get(line, 0) + rollout.get(line, 0) * STRETCH * ROLLOUTS_A_DAY * DAYS for line in (*idle, *rollout)
    }
    rows = [(line, float(idle.get(line, 0)), float(usd)) for line, usd in busy.items()]
    rows.append(
        (f"**Total** (idle {rig.verdict(sum(idle.values()), at_most=15)})", sum(idle.values()), sum(busy.values()))
    )
    rig.print_table("The bill", ("USD a month", "Idle", f"{ROLLOUTS_A_DAY} rollouts a day"), rows)


if __name__ == "__main__":
    main()
