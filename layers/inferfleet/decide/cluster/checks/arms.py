"""What a check needs to know of a revision, read from its pod template: its weights, and where its API key is."""

from inferfleet.checks.plan import Arm
from inferfleet.decide.cluster.engine import key_sources, model_of, server_of
from inferfleet.decide.render.patches import PROBES
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.base import Json
from inferfleet.model.names import SERVING_PORT
from inferfleet.model.state.assignment import Rendering


def same_weights(ours: Rendering, theirs: Rendering) -> bool:
    """A model that neither spec names may be inside the image, and so counts as new."""
    if ours.weights and theirs.weights and ours.weights.identity != theirs.weights.identity:
        return False
    return bool(model_of(ours)[0]) and model_of(ours) == model_of(theirs)


def _optional(source: Json) -> Json:
    return {
        kind: reference | {"optional": True} if kind.endswith("Ref") and kind != "fieldRef" else reference
        for kind, reference in source.items()
    }


def arm_of(rendering: Rendering, hosts: list[str], prefix: str, key: SecretKey | None) -> tuple[Arm, Json]:
    """Also the `env` and `envFrom` that give the check's container the key, so that no function has to read it.

    The Secrets are optional, since stable's may be in another namespace. A key that is missing shows as a 401.
    """
    server, env, names = server_of(rendering), [], []
    sources = key_sources(rendering, key)
    for index, source in enumerate(sources):
        names.append(prefix + (source if isinstance(source, str) else f"KEY_{index}"))
        if isinstance(source, dict):
            taken = {"valueFrom": _optional(source["valueFrom"])} if "valueFrom" in source else source
            env.append(taken | {"name": names[-1]})
    whole = server.get("envFrom", []) if any(isinstance(source, str) for source in sources) else []
    env_from = [_optional(one) | {"prefix": prefix + one.get("prefix", "")} for one in whole]
    probed = [server[name].get("httpGet", {}).get("port") for name in PROBES if name in server]
    source = rendering.weights.pin.source if rendering.weights else model_of(rendering)[0]
    arm = Arm(
        hosts=hosts,
        port=rendering.port,
        key_variables=names,
        speaks_http=rendering.port in probed or SERVING_PORT in probed,
        weights_names=[source, source.partition("@")[0], model_of(rendering)[0]],
    )
    return arm, {"env": env, "envFrom": env_from}
