"""Runs `inferfleet weights list|verify|prune` on a cluster's shared cache, as a Job."""

from collections.abc import Collection

from inferfleet.decide.cluster.live import containers_of
from inferfleet.decide.cluster.observation.diagnosis import report_of
from inferfleet.decide.render.weights_pod import cache_job, runtime_config_map, runtime_name
from inferfleet.flows.cluster.context import ClusterContext
from inferfleet.flows.cluster.shared_files import ensure_config_map
from inferfleet.model import kinds
from inferfleet.model.base import Json
from inferfleet.model.failure import FailureError
from inferfleet.model.kinds import Ref
from inferfleet.model.resources import Partition
from inferfleet.model.state.requests import LIFETIME_SECONDS, CacheJob

REQUEST_LABEL = "inferfleet.io/errand"


def ensure_runtime(context: ClusterContext, name: str, namespace: str) -> None:
    """An older release's runtime that someone deleted comes back as this one's, which reads the same formats."""
    ensure_config_map(context.kube, runtime_config_map(name, namespace))


def _run(context: ClusterContext, request_id: str, asked: CacheJob) -> Json | None:
    """Starts the Job if need be, and returns its report once it has one."""
    ref, labels = Ref(kinds.JOB, asked.namespace, f"inferfleet-{request_id}"), {REQUEST_LABEL: request_id}
    if (job := context.kube.get(ref)) is None:
        ensure_runtime(context, runtime_name(), ref.namespace)
        spec = cache_job(context.settings, context.cluster_id, labels, asked.verb, asked.arguments)
        metadata = {"name": ref.name, "namespace": ref.namespace, "labels": labels}
        context.kube.apply(ref, ref.kind.header | {"metadata": metadata, "spec": spec}, None)
        return None
    for pod in context.kube.list(kinds.POD, ref.namespace, labelSelector=f"{REQUEST_LABEL}={request_id}")[0]:
        if report := next(filter(None, map(report_of, containers_of(pod))), None):
            return report
    ended = job.get("status", {}).get("failed")
    return {"outcome": "failed", "failure": {"message": f"{ref} ended without a report"}} if ended else None


def run_cache_jobs(context: ClusterContext, ids: Collection[str]) -> None:
    for request_id, asked in context.state.read_each(Partition.REQUEST, CacheJob, ids)[0].items():
        try:
            report = asked.report or _run(context, request_id, asked)
        except FailureError as error:
            report = {"outcome": "failed", "failure": error.failure.model_dump()}
        if report != asked.report:
            context.state.write(Partition.REQUEST, request_id, asked.but(report=report), LIFETIME_SECONDS)
