"""The Kubernetes objects that carry out an assignment."""

from inferfleet.decide.cluster.objects.budget import budget_spec, expected_replicas
from inferfleet.decide.cluster.objects.builder import Builder
from inferfleet.decide.cluster.objects.memory import memory_of
from inferfleet.decide.cluster.objects.workloads import workload_spec, workloads
from inferfleet.decide.cluster.traffic import traffic_of
from inferfleet.model.kinds import BUDGET, CONFIG_MAP, JOB, SERVICE, Objects, Ref
from inferfleet.model.state.assignment import Work


def desired_objects(work: Work, installation: str) -> Objects:
    """The objects are in the order of applying: what pods mount, then the workload, which takes longest to start."""
    build, assignment = Builder(work, installation), work.assignment

    def add_files(revision: str) -> None:
        if revision in work.files:
            build.add(build.ref(CONFIG_MAP, revision), work.files[revision], revision)

    for assigned in assignment.kept:
        revision, rendering = assigned.revision, work.renderings[assigned.revision]
        add_files(revision)
        for workload in workloads(assignment.endpoint, assigned, rendering):
            spec = workload_spec(workload, rendering, build.selector(revision))
            build.add(workload.ref, spec, revision, memory_of(work, assigned))
        build.add(build.ref(SERVICE, revision), build.service(revision), revision)
    if (warming := assignment.warming) and (weights := work.renderings[warming].weights) and weights.prefetch:
        add_files(warming)
        build.add(build.ref(JOB, warming), weights.prefetch, warming)
    traffic_of(assignment).add_objects(build)
    for namespace, expected in expected_replicas(work).items():
        build.add(Ref(BUDGET, namespace, assignment.endpoint), budget_spec(assignment, expected, build.selector()))
    return build.objects
