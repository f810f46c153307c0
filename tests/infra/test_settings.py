import json

import pytest

from inferfleet_stacks.context import SettingsError, parse_settings
from tests.infra.rig import VARIANTS, Apps

SAMPLE = VARIANTS["sample"]


def test_settings_may_be_a_map_json_text_or_a_file(tmp_path) -> None:
    (file := tmp_path / "settings.json").write_text(json.dumps(SAMPLE, indent=2), "utf-8-sig", newline="\r\n")
    assert parse_settings(json.dumps(SAMPLE)) == parse_settings(SAMPLE) == parse_settings(str(file))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "No settings"),
        ("{installation: main}", "not JSON"),
        ("{", "give a file as"),
        ("absent.json", "absent.json cannot be read"),
        ("[]", "must be a map"),
        ({}, "installation: is required"),
        ({**SAMPLE, "clusters": {"europe": {"name": "a"}}}, "clusters.europe: give its region"),
    ],
)
def test_bad_settings_are_explained(value: object, message: str) -> None:
    with pytest.raises(SettingsError, match=message):
        parse_settings(value)


def test_the_app_lists_every_error_without_a_traceback(apps: Apps) -> None:
    done = apps.run("invalid", {**SAMPLE, "account": "12", "alowed_namespaces": ["a"]})
    assert done.returncode == 1
    assert "account: must be a 12-digit AWS account id" in done.stderr
    assert "did you mean allowed_namespaces?" in done.stderr
    assert "Traceback" not in done.stderr
