"""The item's `spec.drift`."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from inferfleet.model.base import AnyCase, SetOrList, Word, Written, matching


class DriftPolicy(Written):
    mode: Annotated[Literal["repair", "report", "ignore"], AnyCase] = Field(
        "repair", description="What to do when someone else changes the endpoint's objects."
    )
    ignore: Annotated[
        list[
            Annotated[
                Word,
                matching(
                    r"([A-Za-z]+:)?(spec|metadata|data)([.\[][^*]{0,200}(\*[^*]{0,200}){0,2})?",
                    "must be a field such as spec.replicas or Service:spec.type, with at most two *",
                ),
            ]
        ],
        SetOrList,
    ] = Field([], max_length=50, description="Fields to leave alone, with all that is in them. `*` matches any text.")

    def ignores(self, kind: str, field: str) -> bool:
        for entry in self.ignore:
            of_kind, path = re.findall(r"^(?:([A-Za-z]+):)?(.*)", entry)[0]
            pattern = ".*".join(map(re.escape, path.split("*")))
            if of_kind.lower() in ("", kind.lower()) and re.match(rf"{pattern}($|[.\[])", field):
                return True
        return self.mode == "ignore"


WrittenDriftPolicy = Annotated[
    DriftPolicy,
    BeforeValidator(
        lambda value: {"mode": value} if isinstance(value, str) else value,
        json_schema_input_type=Literal["repair", "report", "ignore"] | DriftPolicy,
    ),
]
