"""What a revision's pod template says of its engine: the names that it answers to, and where its API key is."""

import re
from itertools import takewhile

from inferfleet.decide.render.arguments import flag_value, model_by_position
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES
from inferfleet.model.state.assignment import Rendering

# A variable as Kubernetes or a shell fills it in.
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")


def server_of(rendering: Rendering) -> Json:
    return dict(rendering.template["spec"]["containers"][0])


def _words(rendering: Rendering) -> list[str]:
    """They are split again, since the flags may be inside one `sh -c` string."""
    server = server_of(rendering)
    return [
        word.strip("\"'") for part in (*server.get("command", []), *server.get("args", [])) for word in part.split()
    ]


def _variables(rendering: Rendering) -> dict[str, Json]:
    return {variable["name"]: variable for variable in server_of(rendering).get("env", [])}


def _filled_in(rendering: Rendering, word: str) -> str:
    return _VARIABLE.sub(lambda found: _variables(rendering).get(found[1], {}).get("value", ""), word)


def model_of(rendering: Rendering) -> list[str]:
    """What the engine is told to load, and which revision of it."""
    words, engine = _words(rendering), ENGINES[rendering.framework]
    named = flag_value(words, engine.model_flags) or (model_by_position(words) if engine.by_position_after else None)
    told = [named or "$INFERFLEET_MODEL", flag_value(words, ("--revision",)) or "$INFERFLEET_MODEL_REVISION"]
    return [_filled_in(rendering, word) for word in told]


def served_names(rendering: Rendering) -> list[str]:
    """Empty if it answers to any name, or if the template does not show which."""
    engine, words = ENGINES[rendering.framework], _words(rendering)
    if not engine.several_names:
        return []
    flagged = [at for at, word in enumerate(words) if word.partition("=")[0].replace("_", "-") in engine.name_flags]
    if flagged:
        _, _, value = words[flagged[-1]].partition("=")
        names = [value] if value else list(takewhile(lambda word: not word.startswith("-"), words[flagged[-1] + 1 :]))
    else:
        # A script of the user's may pass any name, so only the engine's own entrypoint is known to use the model's.
        names = (
            [] if server_of(rendering).get("command", []) not in ([], list(engine.program)) else model_of(rendering)[:1]
        )
    names = [_filled_in(rendering, name) for name in names]
    return names if all(names) else []


def key_sources(rendering: Rendering, given: SecretKey | None) -> list[Json | str]:
    """Variables without their names, or the names of those that a Secret in `envFrom` may hold. The best is first."""
    if given:
        return [{"valueFrom": {"secretKeyRef": {"name": given.secret, "key": given.key}}}]
    flagged, variables = flag_value(_words(rendering), ("--api-key",)), _variables(rendering)
    if flagged and not _VARIABLE.fullmatch(flagged):
        return [{"value": flagged}]
    names = [_VARIABLE.sub(r"\1", flagged)] if flagged else ENGINES[rendering.framework].key_variables
    return [variables.get(name, name) for name in names]
