"""An installation's settings on disk: in a `cdk.json`, or in a file of their own."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from inferfleet.model.api.settings import Settings

option = click.option(
    "--settings",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default="cdk.json",
    show_default=True,
    help="The CDK app's cdk.json, or a file of the settings alone.",
)


def _settings_in(written: Any) -> Any:
    in_app = isinstance(written, dict) and isinstance(written.get("context"), dict)
    return written["context"].get("inferfleet") if in_app else written


def read(path: Path) -> "Settings":
    from pydantic import ValidationError

    from inferfleet.model.api.settings import Settings
    from inferfleet.model.base import problems

    try:
        return Settings.model_validate(_settings_in(json.loads(path.read_bytes())))
    except ValidationError as invalid:
        raise click.ClickException("\n".join(f"{path}: {line}" for line in problems(invalid))) from invalid
    except ValueError as invalid:
        raise click.ClickException(f"{path}: not valid JSON: {invalid}") from invalid


def update(path: Path, **fields: Any) -> None:
    written = json.loads(path.read_bytes())
    _settings_in(written).update(fields)
    path.write_text(json.dumps(written, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
