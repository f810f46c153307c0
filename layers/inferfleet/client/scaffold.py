"""Writes the CDK app that deploys an installation."""

import json
import os
import shlex
import sys
from pathlib import Path

from inferfleet.client.errors import InferfleetError
from inferfleet.model.base import Json

FILES = ("cdk.json", "app.py")
APP = '''\
"""Deploys inferfleet. Its settings are under the context key "inferfleet" in cdk.json."""

import sys

from aws_cdk import App

from inferfleet_stacks import BundleError, SettingsError, add_stacks, parse_settings

app = App()
try:
    add_stacks(app, parse_settings(app.node.try_get_context("inferfleet")))
except (SettingsError, BundleError) as error:
    sys.exit(str(error))
app.synth()
'''


def refuse_to_overwrite(directory: Path) -> None:
    if present := [str(directory / name) for name in FILES if os.path.lexists(directory / name)]:
        raise InferfleetError(f"{' and '.join(present)} would be overwritten; give another --dir, or --force")


def _python(directory: Path) -> str:
    """Returns this interpreter's path, relative if possible, since the CDK's `python3` may lack inferfleet."""
    python = Path(sys.executable)
    inside = python.is_relative_to(directory.absolute())
    return shlex.quote(f"./{python.relative_to(directory.absolute())}" if inside else str(python))


def write_app(directory: Path, settings: Json, *, overwrite: bool = False) -> list[Path]:
    if not overwrite:
        refuse_to_overwrite(directory)
    directory.mkdir(parents=True, exist_ok=True)
    config = {"app": f"{_python(directory)} app.py", "context": {"inferfleet": settings}}
    for name, text in zip(FILES, (json.dumps(config, indent=2) + "\n", APP), strict=True):
        with (directory / name).open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    return [directory / name for name in FILES]
