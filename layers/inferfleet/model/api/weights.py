"""The item's `spec.weights`."""

from typing import Annotated, Literal

from pydantic import Field

from inferfleet.model.base import AnyCase, SetOrList, Word, Written

MOST_FILES = 500


class WeightsPolicy(Written):
    mode: Annotated[Literal["preferred", "required", "disabled"], AnyCase] = Field(
        "preferred",
        description="`preferred` may leave loading to the engine, `required` never; `disabled` always does.",
    )
    files: Annotated[list[Word], SetOrList] = Field(
        [], max_length=50, description="Patterns of the files to fetch. By default all but duplicates of safetensors."
    )
    refresh: Word | None = Field(
        None, max_length=100, description="Any new text pins the source again; if it has moved, that is a rollout."
    )


def is_s3(source: str | None) -> bool:
    """Any `model_source` that is not in S3 is a Hugging Face id."""
    return source is not None and source.startswith("s3://")
