"""What `placement` and `spec.autoscaling` accept and refuse."""

from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import ValidationError

from inferfleet.model.api.autoscaling import Autoscaling, Metric
from inferfleet.model.api.placement import Placement
from inferfleet.model.api.schedule import Schedule
from inferfleet.model.api.settings import Settings
from inferfleet.model.base import problems

QUEUE = "https://sqs.us-east-1.amazonaws.com/111122223333/jobs"
SETTINGS = Settings(
    installation="test",
    account="111122223333",
    home_region="us-east-1",
    clusters={"us-east-1": {"name": "a"}, "eu-west-1": {"name": "b"}},
)
OFFICE = {"start": "0 8 * * mon-fri", "end": "0 19 * * mon-fri", "min_replicas": 2}


@pytest.mark.parametrize(
    ("model", "written", "problem"),
    [
        (Placement, {"minimum_vram": 24}, "did you mean minimum_vram_gb?"),
        (Placement, {"regions": 3}, "only 2 to choose from"),
        (Placement, {"allowed_regions": ["sa-east-1"]}, "no cluster in sa-east-1"),
        (Placement, {"allowed_regions": ["us-east-1"], "preferred_regions": ["eu-west-1"]}, "not in allowed_regions"),
        (Placement, {"architecture": ["arm64"]}, "architecture: must be"),
        (Autoscaling, {"schedules": [OFFICE | {"min_replicas": 1}]}, "schedules[0].min_replicas must be above"),
        (Autoscaling, {"schedules": [OFFICE | {"min_replicas": 11}]}, "at most 10"),
        (Schedule, OFFICE | {"start": "0 8 * *"}, "start: must be a cron expression of five fields"),
        (Schedule, OFFICE | {"start": "0 25 * * *"}, "start: is no cron expression: bad hour"),
        (Schedule, OFFICE | {"end": "0 8 31 2 *"}, "end: is no cron expression"),
        (Schedule, OFFICE | {"end": OFFICE["start"]}, "would never be in force"),
        (Schedule, OFFICE | {"timezone": "Europe/Berln"}, "timezone: unknown time zone; did you mean Europe/Berlin?"),
        (Schedule, OFFICE | {"timezone": "../etc/passwd"}, "timezone: unknown time zone"),
        (Autoscaling, {"min_replicas": 11}, "above max_replicas, which is 10"),
        (Autoscaling, {"metrics": [{"type": "ongoing_request"}]}, "metrics[0].type: unknown metric; did you mean"),
        (Autoscaling, {"metrics": [{"type": "gpu", "target": 50}]}, "the metrics are ongoing_requests"),
        (Autoscaling, {"metrics": [{"type": "cpu", "target": 0}]}, "metrics[0].target"),
        (Autoscaling, {"metrics": [{"type": "kv_cache", "target": 0.8}]}, "percentage"),
        (Autoscaling, {"metrics": [{"type": "sqs_queue_length"}]}, "queue_url is required"),
        (Autoscaling, {"metrics": [{"type": "cpu", "queue_url": QUEUE}]}, "only for sqs_queue_length"),
        (Autoscaling, {"metrics": [{"type": "cpu"}, {"type": "CPU"}]}, "twice"),
    ],
)
def test_refusals(model, written, problem):
    with pytest.raises(ValidationError) as refused:
        model.model_validate(written, context=SETTINGS)
    assert problem in "\n".join(problems(refused.value))


def test_dynamodbs_spellings_are_accepted():
    placement = Placement(regions=Decimal(2), required_tags={"tier=a", "pci"}, architecture="X86_64")
    assert (placement.required_tags, placement.architecture) == ({"pci": "", "tier": "a"}, "amd64")
    written = Autoscaling(enabled=True, max_replicas=Decimal(4), metrics=[{"type": "cpu", "target": Decimal(60)}])
    assert written.for_engine("vllm").metrics[0].per_replica == 60


@pytest.mark.parametrize(
    ("framework", "kind"), [("tgi", "ongoing_requests"), ("triton", "queued_requests"), ("generic", "cpu")]
)
def test_auto_takes_the_engines_best_metric(framework, kind):
    assert [metric.type for metric in Autoscaling().for_engine(framework).metrics] == [kind]


@pytest.mark.parametrize(
    ("moment", "on"),
    [
        ("2027-03-12T12:59:59Z", False),
        ("2027-03-12T13:00:00Z", True),
        ("2027-03-12T23:59:59Z", True),
        ("2027-03-13T00:00:00Z", False),
        ("2027-03-13T15:00:00Z", False),
        # The clocks have gone forward over the weekend.
        ("2027-03-15T12:00:00Z", True),
    ],
)
def test_a_schedule_follows_its_time_zones_clocks(moment, on):
    assert Schedule(**OFFICE, timezone="america/new york").is_on(datetime.fromisoformat(moment).timestamp()) is on


def test_zero_replicas_need_something_to_wake_them():
    (problem,) = Autoscaling(min_replicas=0).refusals("vllm", bool)
    assert "could wake it" in problem
    assert Autoscaling(min_replicas=0).refusals("vllm", bool, router=True) == []
    assert Autoscaling(min_replicas=0, schedules=[OFFICE]).refusals("vllm", bool) == []


def test_what_the_spec_or_the_settings_rule_out_is_refused():
    policy = Autoscaling(
        metrics=[{"type": "kv_cache"}, {"type": "cpu"}, {"type": "sqs_queue_length", "queue_url": QUEUE}]
    )
    assert policy.refusals("vllm", lambda url: url == QUEUE) == []
    engine, queue = policy.refusals("tgi", lambda url: False)
    assert "tgi does not report kv_cache" in engine
    assert queue.startswith("spec.autoscaling.metrics[2].queue_url")
    assert Placement(minimum_vram_gb=24).refusals(gpu_count=1) == []
    assert "gpu_count is 0" in Placement(minimum_vram_gb=24).refusals(gpu_count=0)[0]


@pytest.mark.parametrize("model", [Placement, Autoscaling, Metric, Schedule])
def test_every_field_is_described_and_in_the_manual(model):
    manual = (Path(__file__).parents[3] / "docs/capacity.md").read_text()
    assert [
        name for name, field in model.model_fields.items() if not field.description or f"`{name}`" not in manual
    ] == []
