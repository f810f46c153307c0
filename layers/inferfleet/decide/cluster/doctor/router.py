"""Whether the router takes requests, hears of changes, and can reach what it needs."""

from inferfleet.decide.cluster.doctor.access import rbac_fix
from inferfleet.decide.cluster.live import is_ready
from inferfleet.decide.cluster.router.status import RouterReport
from inferfleet.model.api.doctor import CheckResult, failed, passed, unknown
from inferfleet.model.api.settings import Settings
from inferfleet.model.resources import Resources
from inferfleet.router.table import ADMIN_PORT


def router(settings: Settings, cluster: str, report: RouterReport) -> list[CheckResult]:
    namespace, statuses = settings.router_namespace, report.statuses
    look = f"kubectl describe pods,httproutes --namespace {namespace}"
    if report.problem:
        return [failed(report.problem, f"{rbac_fix(cluster)}; then, after a sweep, {look}")]
    ready, found = sum(map(is_ready, report.pods)), []
    if ready < settings.router.min_replicas:
        found.append(failed(f"only {ready} of {settings.router.min_replicas} router pods are ready", look))
    for name, why in report.silent.items():
        fix = (
            f"let the cluster's security group reach the nodes on port {ADMIN_PORT}, and allow it in any NetworkPolicy"
        )
        found.append(failed(f"{name} cannot be asked, so rollouts wait: {why}", fix))
    for name, status in statuses.items():
        if status.broken_watches:
            found.append(failed(f"{name} cannot watch {', '.join(status.broken_watches)}", rbac_fix(cluster)))
        if status.siblings < ready - 1:
            fix = f"let the router's pods reach each other on port {ADMIN_PORT}"
            found.append(
                failed(f"{name} hears {status.siblings} of the other pods, so it limits and chooses alone", fix)
            )
        if status.wake_failure:
            queue = Resources(settings).queue
            fix = f"install the EKS Pod Identity Agent, or let the service account {namespace}/router send to {queue}"
            found.append(
                failed(f"{name} cannot wake endpoints ({status.wake_failure}), so that waits for a sweep", fix)
            )
    if len(settings.clusters) > 1 and not settings.clusters[cluster].url:
        found.append(
            unknown("no other region can forward requests to it", "give a gateway and its `url` in the settings")
        )
    return found or [passed(f"{ready} pods are ready, current, and hear each other")]
