"""The settings that are deployed beside the handlers. This is apart from `wiring`, which is slow to import."""

import os
from functools import cache
from pathlib import Path

from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import SETTINGS_FILE, Resources


@cache
def resources() -> Resources:
    return Resources(Settings.model_validate_json((Path(os.environ["LAMBDA_TASK_ROOT"]) / SETTINGS_FILE).read_bytes()))
