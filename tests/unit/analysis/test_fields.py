"""What `rollout.analysis` refuses."""

import re
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from inferfleet.model.api.analysis import Analysis
from inferfleet.model.base import problems
from tests.unit.analysis.fleet import settings

QUERY = {"name": "q", "url": "https://prometheus.example/a", "query": "up", "max": 1}


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ({"max_eror_rate": 0.1}, "did you mean max_error_rate?"),
        ({"max_error_rate": 5}, "max_error_rate: must be less than or equal to 1"),
        ({"latency_ratio": 0.2}, "latency_ratio: must be greater than or equal to 1"),
        ({"engine_metrics": False, "max_latency_ms": 10}, "max_latency_ms has no effect"),
        ({"prometheus": [QUERY | {"max": None}]}, "prometheus[0]: give min, max or both"),
        ({"prometheus": [QUERY | {"min": 2}]}, "min must not be above max"),
        ({"prometheus": [QUERY | {"query": "{{pod}}"}]}, "prometheus[0].query: has an unknown placeholder"),
        ({"prometheus": [QUERY, QUERY]}, "the same name"),
        ({"alarms": ["a" * 256]}, "alarms[0]: must be 1 to 255 characters"),
        ({"alarms": [f"a{n}" for n in range(21)]}, "at most 20"),
    ],
)
def test_a_mistake_is_named(written, problem):
    with pytest.raises(ValidationError) as refused:
        Analysis.model_validate(written)
    assert problem in problems(refused.value)[0]


def test_what_the_installation_does_not_allow_is_refused_by_field():
    queries = [QUERY, QUERY | {"name": "r", "url": f"{QUERY['url']}/../b", "regions": ["us-west-2"]}]
    analysis = Analysis.model_validate({"prometheus": queries, "alarms": {"ml-5xx", "billing"}})
    lines = analysis.refusals(settings(allowed_prometheus_urls=[QUERY["url"]], allowed_alarm_prefixes=["ml-"]))
    fields = [line.split(":")[0].removeprefix("rollout.analysis.") for line in lines]
    assert fields == ["prometheus[1].url", "prometheus[1].regions", "alarms[0]"]
    assert len(analysis.refusals(settings())) == 5


def test_the_manuals_examples_are_accepted():
    manual = (Path(__file__).parents[3] / "docs/analysis.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        assert Analysis.model_validate(yaml.safe_load(example)["rollout"]["analysis"]) != Analysis()
