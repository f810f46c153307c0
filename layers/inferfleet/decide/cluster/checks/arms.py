"""What a check needs to know of a revision, read from its pod template: its weights, and where its API key is."""

import re

from inferfleet.checks.plan import Arm
from inferfleet.decide.render.arguments import flag_value, model_by_position
from inferfleet.decide.render.patches import PROBES
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.base import Json
from inferfleet.model.engines import ENGINES
from inferfleet.model.names import SERVING_PORT
from inferfleet.model.state.assignment import Rendering

# A variable as Kubernetes or a shell fills it in.
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")


def _server(rendering: Rendering) -> Json:
    return dict(rendering.template["spec"]["containers"][0])


def _words(rendering: Rendering) -> list[str]:
    """They are split again, since the flags may be inside one `sh -c` string."""
    server = _server(rendering)
    return [
        word.strip("\"'") for part in (*server.get("command", []), *server.get("args", [])) for word in part.split()
    ]


def _variables(rendering: Rendering) -> dict[str, Json]:
    return {variable["name"]: variable for variable in _server(rendering).get("env", [])}


def _model(rendering: Rendering) -> list[str]:
    """What the engine is told to load, and which revision of it."""
    words, engine, variables = _words(rendering), ENGINES[rendering.framework], _variables(rendering)
    named = flag_value(words, engine.model_flags) or (model_by_position(words) if engine.by_position_after else None)
    told = [named or "$INFERFLEET_MODEL", flag_value(words, ("--revision",)) or "$INFERFLEET_MODEL_REVISION"]
    return [_VARIABLE.sub(lambda found: variables.get(found[1], {}).get("value", ""), word) for word in told]


def same_weights(ours: Rendering, theirs: Rendering) -> bool:
    """A model that neither spec names may be inside the image, and so counts as new."""
    if ours.weights and theirs.weights and ours.weights.identity != theirs.weights.identity:
        return False
    return bool(_model(ours)[0]) and _model(ours) == _model(theirs)


def _key_sources(rendering: Rendering, given: SecretKey | None) -> list[Json | str]:
    """Variables without their names, or the names of those that a Secret in `envFrom` may hold. The best is first."""
    if given:
        return [{"valueFrom": {"secretKeyRef": {"name": given.secret, "key": given.key}}}]
    flagged, variables = flag_value(_words(rendering), ("--api-key",)), _variables(rendering)
    if flagged and not _VARIABLE.fullmatch(flagged):
        return [{"value": flagged}]
    names = [_VARIABLE.sub(r"\1", flagged)] if flagged else ENGINES[rendering.framework].key_variables
    return [variables.get(name, name) for name in names]


def _optional(source: Json) -> Json:
    return {
        kind: reference | {"optional": True} if kind.endswith("Ref") and kind != "fieldRef" else reference
        for kind, reference in source.items()
    }


def arm_of(rendering: Rendering, hosts: list[str], prefix: str, key: SecretKey | None) -> tuple[Arm, Json]:
    """Also the `env` and `envFrom` that give the check's container the key, so that no function has to read it.

    The Secrets are optional, since stable's may be in another namespace. A key that is missing shows as a 401.
    """
    server, env, names = _server(rendering), [], []
    sources = _key_sources(rendering, key)
    for index, source in enumerate(sources):
        names.append(prefix + (source if isinstance(source, str) else f"KEY_{index}"))
        if isinstance(source, dict):
            taken = {"valueFrom": _optional(source["valueFrom"])} if "valueFrom" in source else source
            env.append(taken | {"name": names[-1]})
    whole = server.get("envFrom", []) if any(isinstance(source, str) for source in sources) else []
    env_from = [_optional(one) | {"prefix": prefix + one.get("prefix", "")} for one in whole]
    probed = [server[name].get("httpGet", {}).get("port") for name in PROBES if name in server]
    source = rendering.weights.pin.source if rendering.weights else _model(rendering)[0]
    arm = Arm(
        hosts=hosts,
        port=rendering.port,
        key_variables=names,
        speaks_http=rendering.port in probed or SERVING_PORT in probed,
        weights_names=[source, source.partition("@")[0], _model(rendering)[0]],
    )
    return arm, {"env": env, "envFrom": env_from}
