"""Runs `inferfleet weights list|verify|prune` on a cluster's shared cache, as a Job."""

from collections.abc import Collection

from inferfleet.adapters.kubernetes.kube import ApiError
from inferfleet.decide.cluster.observation.diagnosis import containers_of, report_of
from inferfleet.decide.render.weights_pod import cache_job, runtime_config_map, runtime_name
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.requests import LIFETIME_SECONDS, CacheJob

ERRAND_LABEL = "inferfleet.io/errand"


def ensure_runtime(side: ClusterContext, name: str, namespace: str) -> None:
    """An older release's runtime that someone deleted comes back as this one's, which reads the same formats."""
    ref = Ref(kinds.CONFIG_MAP, namespace, name)
    if side.kube.get(ref) is None:
        try:
            side.kube.apply(ref, runtime_config_map(name, namespace), None)
        except ApiError as error:
            if error.status != 409:
                raise


def _run(side: ClusterContext, errand_id: str, upkeep: CacheJob) -> Json | None:
    """Starts the Job if need be. Its report, once it has one."""
    ref, labels = Ref(kinds.JOB, upkeep.namespace, f"inferfleet-{errand_id}"), {ERRAND_LABEL: errand_id}
    if (job := side.kube.get(ref)) is None:
        ensure_runtime(side, runtime_name(), ref.namespace)
        spec = cache_job(side.settings, side.region, labels, upkeep.verb, upkeep.arguments)
        metadata = {"name": ref.name, "namespace": ref.namespace, "labels": labels}
        side.kube.apply(
            ref, {"apiVersion": ref.kind.api_version, "kind": ref.kind.name, "metadata": metadata, "spec": spec}, None
        )
        return None
    for pod in side.kube.list(kinds.POD, ref.namespace, labelSelector=f"{ERRAND_LABEL}={errand_id}")[0]:
        if report := next(filter(None, map(report_of, containers_of(pod))), None):
            return report
    ended = job.get("status", {}).get("failed")
    return {"outcome": "failed", "failure": {"message": f"{ref} ended without a report"}} if ended else None


def tend(side: ClusterContext, ids: Collection[str]) -> None:
    for errand_id, upkeep in side.state.read(Partition.ERRAND, CacheJob, ids).items():
        try:
            report = upkeep.report or _run(side, errand_id, upkeep)
        except FailureError as error:
            report = {"outcome": "failed", "failure": error.failure.model_dump()}
        if report != upkeep.report:
            side.state.write(
                Partition.ERRAND, errand_id, upkeep.model_copy(update={"report": report}), LIFETIME_SECONDS
            )
