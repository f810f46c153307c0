"""Reads the settings from the CDK context."""

import json
from pathlib import Path

from pydantic import ValidationError

from inferfleet.model.api.settings import Settings
from inferfleet.model.base import problems

CONTEXT_KEY = "inferfleet"


class SettingsError(Exception):
    """The settings cannot be used. The message names every field at fault."""


def parse_settings(value: object) -> Settings:
    """`value` is a map from cdk.json, or what `-c inferfleet=...` gives: JSON, or the path of a file of it."""
    where = f'the CDK context key "{CONTEXT_KEY}"'
    if value is None:
        raise SettingsError(f"No settings: put them under {where} in cdk.json. See docs/install.md.")
    if isinstance(value, str):
        is_file = value.lower().endswith(".json")
        try:
            value = json.loads(Path(value).read_bytes() if is_file else value)
        except OSError as error:
            raise SettingsError(f"The settings' file {value} cannot be read: {error.strerror}") from None
        except ValueError as error:
            if is_file:
                raise SettingsError(f"The settings' file {value} is not JSON: {error}") from None
            advice = "The CDK CLI passes only a value's first line, so give a file as `-c inferfleet=settings.json`."
            raise SettingsError(f"The settings under {where} are not JSON: {error}. {advice}") from None
    try:
        return Settings.model_validate(value)
    except ValidationError as invalid:
        lines = "".join(f"\n  {line}" for line in problems(invalid))
        raise SettingsError(f"The settings under {where} are invalid:{lines}") from None
