import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator

from inferfleet.decide.render.admission import check
from inferfleet.model.api.item import Item
from inferfleet.model.api.rollout import RolloutPolicy
from inferfleet.model.api.spec import Spec
from inferfleet_cli.main import cli
from tests.unit.installation import item

SCHEMA = json.loads(CliRunner().invoke(cli, ["schema"]).stdout)
VALIDATOR = Draft7Validator(SCHEMA)
EXAMPLES = sorted((Path(__file__).parents[2] / "examples/endpoints").glob("*.yaml"))
VALUES = [
    *(None, "", [], {}, True, 0, 1, 2.0, 0.5, "1", " 2 ", "0.5", "a", "/a", "a:1", "SPOT", " Report", "ifnotpresent"),
    *(["a", 1, True], ["US-EAST-1"], {"a": 1, "b": None}, {"A": {"secret": "s", "key": 1}}, {"mode": "IGNORE"}),
    *([{"key": "a", "operator": "exists", "tolerationSeconds": "5"}], [{"weight": "10", "approve": "yes"}]),
    *({"requests": {"cpu": 0.5}}, {"weight": 5, "image": None}, {"spec": {"a": None}}, {"enabled": False}),
]


def test_it_is_a_schema_with_descriptions():
    Draft7Validator.check_schema(SCHEMA)
    assert SCHEMA["$defs"]["Spec"]["properties"]["replicas"]["description"] == Spec.model_fields["replicas"].description


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_fit(path):
    for written in yaml.safe_load_all(path.read_bytes()):
        VALIDATOR.validate(written)


def test_whatever_is_admitted_fits():
    items = [
        *(item({field: value}) for field in (*Spec.model_fields, "autoscaling", "gang") for value in VALUES),
        *(item(rollout={field: value}) for field in RolloutPolicy.model_fields for value in VALUES),
        *(item() | {field: value} for field in (*Item.model_fields, "ticket", "status") for value in VALUES),
    ]
    admitted = [written for written in items if check(written, None)[0]]
    assert len(admitted) > 300
    assert [written for written in admitted if not VALIDATOR.is_valid(written)] == []


@given(st.from_regex(r"[-a-zA-Z0-9.]{0,65}", fullmatch=True))
@settings(max_examples=50, deadline=None)
def test_names_are_judged_alike(name):
    assert VALIDATOR.is_valid(item(endpoint_name=name)) == bool(check(item(endpoint_name=name), None)[0])


@pytest.mark.parametrize(
    "written",
    [
        {"endpoint_name": "a"},
        item({"image": ""}),
        item({"replica": 2}),
        item({"replicas": 1.5}),
        item({"replicas": -1}),
        item({"replicas": "many"}),
        item({"port": 70000}),
        item({"framework": "torch"}),
        item({"args": "--port 1"}),
        item({"env": {"A": ["b"]}}),
        item({"canary": {"weight": 101}}),
        item({"volumes": [{"claim": "a"}]}),
        item(desired_state="runing"),
        item(rollout={"steps": [{"wait": 5}]}),
    ],
    ids=lambda written: str(written)[-40:],
)
def test_mistakes_do_not_fit(written):
    assert (check(written, None)[0], VALIDATOR.is_valid(written)) == (None, False)
