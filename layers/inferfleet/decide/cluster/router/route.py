"""An endpoint's entry in the router's table."""

import contextlib

from inferfleet.decide.cluster.engine import key_sources, served_names, server_of
from inferfleet.decide.cluster.live import labels_of
from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.model.api.pod import SecretKey
from inferfleet.model.api.routing import WAKE_SECONDS, WAKE_SECONDS_BEHIND_ALB
from inferfleet.model.kinds import Objects
from inferfleet.model.state.assignment import Rendering, RevisionAssignment
from inferfleet.router import table

# The fields of a container's `valueFrom` and `envFrom`, and what the table calls each.
_KEY_REFERENCES = {"secretKeyRef": "secret", "configMapKeyRef": "config_map"}
_WHOLE_REFERENCES = {"secretRef": "secret", "configMapRef": "config_map"}


def route_of(build: Builder) -> table.Route | None:
    """A revision that is withheld is left out, so that no request can reach it."""
    assignment, router = build.assignment, build.assignment.router
    kept = sorted(assignment.kept, key=lambda one: one.revision == assignment.promoted)
    if router is None or not kept:
        return None
    routing, behind_alb = router.routing, assignment.gateway is not None and assignment.gateway.controller == "alb"
    usual_wait = WAKE_SECONDS_BEHIND_ALB if behind_alb else WAKE_SECONDS
    return table.Route(
        endpoint=assignment.endpoint,
        generation=assignment.generation,
        namespace=build.renderings[kept[-1].revision].namespace,
        path=assignment.path,
        models=router.models,
        arms=[_arm(build, one, router.engine_key) for one in kept if not one.withheld],
        stopped=not router.autoscaled and not any(one.replicas for one in kept),
        autoscaled=router.autoscaled,
        wake_timeout_seconds=usual_wait if routing.wake_timeout_seconds is None else routing.wake_timeout_seconds,
        **routing.model_dump(exclude={"wake_timeout_seconds", "forward", "forward_to"}),
        **router.logging.model_dump(),
    )


def _arm(build: Builder, assigned: RevisionAssignment, key: SecretKey | None) -> table.Arm:
    rendering, source = build.renderings[assigned.revision], build.sources.get(assigned.revision)
    spec = source.spec if source else {}
    return table.Arm(
        revision=assigned.revision,
        weight=assigned.weight,
        port=rendering.port,
        namespace=rendering.namespace,
        engine=rendering.framework,
        proven=assigned.served and not assigned.aborted,
        names=served_names(rendering),
        key_sources=_key_sources(rendering, key),
        max_ongoing=spec.get("max_ongoing_requests") or 0,
        max_queued=spec.get("max_queued_requests") or 0,
    )


def _key_sources(rendering: Rendering, given: SecretKey | None) -> list[dict[str, str]]:
    found: list[dict[str, str]] = []
    for source in key_sources(rendering, given):
        if isinstance(source, str):
            # Of several that set a variable, the last one wins.
            found += [
                {kind: whole[field]["name"], "key": source.removeprefix(whole.get("prefix", ""))}
                for whole in reversed(server_of(rendering).get("envFrom", []))
                for field, kind in _WHOLE_REFERENCES.items()
                if field in whole and source.startswith(whole.get("prefix", ""))
            ]
        elif source.get("value"):
            found.append({"value": source["value"]})
        else:
            named = ((kind, source.get("valueFrom", {}).get(field)) for field, kind in _KEY_REFERENCES.items())
            found += [{kind: one["name"], "key": one["key"]} for kind, one in named if one]
    return found


def path_in_table(objects: Objects) -> str | None:
    """The path of an endpoint's entry, as the cluster has it."""
    for live in objects.values():
        if table.ENTRY_LABEL in labels_of(live):
            with contextlib.suppress(ValueError):
                return table.loads(table.Route, live.get("data", {}).get(table.ENTRY_FILE, "")).path
    return None
