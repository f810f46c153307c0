"""The item's own checks: how they are written, and what they accept."""

import json
import subprocess
import sys

import pytest

from inferfleet.checks import shipping
from inferfleet.checks.plan import PLAN_VARIABLE
from inferfleet.decide.render.admission import check
from tests.unit.checks.servers import Model, arm, plan, verdict
from tests.unit.installation import item, settings

PAGES = {"/infer": (200, '{"label": "cat", "score": 0.9}'), "/gone": (404, "no such model"), "/text": (200, "plain")}
LABELLED = {"type": "object", "required": ["label"], "properties": {"score": {"minimum": 0.5}}}


def own(expect, path="/infer", **request):
    written = {"request": {"path": path} | request, "expect": expect}
    return verdict(Model(routes=("/v1/completions",), pages=PAGES), own=[written], skip="all")


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ({"status": 200}, {"status": 201}, "HTTP 200, not 201"),
        ({"contains": "cat"}, {"contains": "dog"}, "does not contain 'dog'"),
        ({"pattern": r"0\.\d"}, {"pattern": "^cat"}, "does not match"),
        ({"min_length": 30}, {"min_length": 31}, "fewer than 31"),
        ({"max_length": 30}, {"max_length": 29}, "more than 29"),
        ({"json_schema": LABELLED}, {"json_schema": LABELLED | {"required": ["box"]}}, "box"),
        ({"max_seconds": 60}, {"max_seconds": 1e-9}, "may take"),
    ],
)
def test_each_expectation_can_pass_and_fail(good, bad, words):
    assert own(good) == ("passed", "passed mine")
    outcome, message = own(bad)
    assert (outcome, words in message) == ("failed", True)


def test_an_error_may_be_what_is_expected_and_text_is_no_json():
    assert own({"status": 404, "contains": "no such"}, "/gone").outcome == "passed"
    assert "is not JSON" in own({"json_schema": LABELLED}, "/text").message


@pytest.mark.parametrize("stream", [False, True])
def test_the_generated_text_is_judged_unless_the_body_is_asked_for(stream):
    request = {"path": "/v1/completions", "body": {"prompt": "Hello", "max_tokens": 1, "stream": stream}}
    assert own({"pattern": "^ Hello$"}, **request).outcome == "passed"
    assert own({"contains": "finish_reason", "of": "body"}, **request).outcome == "passed"


def test_the_shipped_program_runs_with_nothing_installed(tmp_path):
    (program := tmp_path / shipping.FILE).write_bytes(shipping.archive())
    start = (
        f"import pathlib, sys; sys.path.insert(0, {str(program)!r}); from inferfleet.checks import main; "
        f"main.TERMINATION_LOG = pathlib.Path({str(tmp_path / 'report')!r}); sys.exit(main.main())"
    )
    with arm(Model(pages=PAGES)) as pods:
        asked = plan(pods, own=[{"request": {"path": "/infer"}, "expect": {"json_schema": LABELLED}}])
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", start], env={PLAN_VARIABLE: json.dumps(asked._asdict())}, check=True
        )
    assert json.loads((tmp_path / "report").read_text())["outcomes"] == "p"


REQUEST = {"name": "a", "request": {"path": "/"}}


@pytest.mark.parametrize(
    ("rollout", "words"),
    [
        ({"checks": [{"name": "a"}]}, "rollout.checks[0]: give exactly one of request and container"),
        ({"checks": [REQUEST, REQUEST]}, "rollout.checks: two checks have the same name"),
        ({"checks": [REQUEST | {"expect": {"pattern": "("}}]}, "expect.pattern: is not a regular expression"),
        ({"checks": [REQUEST | {"expect": {"contain": "a"}}]}, "contains"),
        ({"checks": [REQUEST | {"expect": {"min_length": 2, "max_length": 1}}]}, "must not be above"),
        ({"checks": [REQUEST | {"expect": {"json_schema": {"type": "text"}}}]}, "is not a JSON Schema"),
        ({"checks": [REQUEST | {"expect": {"json_schema": {"$ref": "http://127.0.0.1:9/a"}}}]}, "must point into"),
        ({"checks": [REQUEST | {"expect": {"json_schema": {"prefixItems": [{}]}}}]}, "draft 7"),
        ({"checks": [{"name": "a", "request": {"path": "/", "headers": {"a\r\nb": "c"}}}]}, "header's name"),
        ({"checks": [{"name": "a", "container": {"image": "a:1"}, "expect": {"status": 404}}]}, "goes with a request"),
        ({"builtin_checks": {"skip": ["probability"]}}, "rollout.builtin_checks.skip"),
    ],
)
def test_a_check_that_cannot_work_is_refused_by_name(rollout, words):
    accepted, problems = check(item({}, rollout=rollout), settings())
    assert (accepted, words in "\n".join(problems)) == (None, True), problems
