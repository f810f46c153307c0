"""What the program is told, and what it reports."""

from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Builtin = Literal[
    "chat",
    "completions",
    "model_names",
    "long_prompt",
    "sense",
    "probabilities",
    "streaming",
    "json",
    "tools",
    "embeddings",
    "similarity",
]
Outcome = Literal["running", "passed", "failed", "blocked", "reported", "skipped"]
PLAN_VARIABLE = "INFERFLEET_CHECKS"
SKIP_SETTING = "rollout.builtin_checks.skip"


class Arm(NamedTuple):
    """Pods of one revision."""

    hosts: list[str]
    port: int
    key_variables: list[str]
    """The first of these that is set holds the API key."""
    speaks_http: bool
    """Kubernetes probes its port by HTTP, so a connection that fails is the network's doing."""
    weights_names: list[str]
    """The model names that come from its weights' source, and so rightly go with those weights."""


class Plan(NamedTuple):
    candidate: Arm
    stable: Arm | None
    every_pod: bool
    """The candidate's pods are compared with each other."""
    same_weights: bool
    skip: list[str]
    tolerance: float
    min_similarity: float
    timeout_seconds: float
    requests: list[Json]
    """The item's own checks. A header's value is the name of the variable that holds it."""


class Result(NamedTuple):
    outcome: Outcome
    message: str


def quoted(text: str, limit: int = 60) -> str:
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")[: limit + 12]
