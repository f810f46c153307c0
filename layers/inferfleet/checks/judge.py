"""Judges pods: a candidate against stable, a revision that has no stable, or every pod against the others."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from inferfleet.checks import builtin, measures, own
from inferfleet.checks.examination import Examination
from inferfleet.checks.plan import SKIP_SETTING, Arm, Builtin, Plan, Result
from inferfleet.checks.server import BlockedError, BrokenError, FailedError, RefusedError, Server

PODS_AT_ONCE = 16
# The most typical pod is looked for among this many, since each is compared with each.
MOST_TYPICAL_OF = 9
_ADVICE = {"probabilities": ", as with quantization,", "similarity": ", as with quantization,"}


def judge(plan: Plan) -> list[Result]:
    """One result for each of the candidate's pods."""

    def examined(arm: Arm, role: str) -> list[Examination]:
        return [Examination(Server(arm, host, plan.timeout_seconds, role)) for host in arm.hosts]

    if plan.every_pod:
        return _against_each_other(examined(plan.candidate, "another pod"), plan)
    (candidate,) = examined(plan.candidate, "the new revision")
    stable = examined(plan.stable, "stable")[0] if plan.stable else None
    return [_with_own_checks(candidate, plan, lambda: _against(candidate, stable, plan))]


def _with_own_checks(pod: Examination, plan: Plan, builtins: Callable[[], Result]) -> Result:
    try:
        result = Result("skipped", "the built-in checks are off") if "all" in plan.skip else builtins()
        if result.outcome == "failed" or not plan.requests:
            return result
        for check in plan.requests:
            try:
                own.run(pod.server.put_on_trial(), check)
            except FailedError as failure:
                return Result("failed", f"check {check['name']} failed: {failure}")
    except BlockedError as blocked:
        return Result("blocked", str(blocked))
    names = ", ".join(check["name"] for check in plan.requests)
    return Result("passed", f"passed {names}" + ("" if result.outcome == "skipped" else f"; {result.message}"))


def _against(pod: Examination, model: Examination | None, plan: Plan) -> Result:
    """Requires of the pod all that `model` passes. It stops at the first failure."""
    if model is None or model.server.models is None or not (model.route or model.passes(Examination.embeds)):
        return _report(pod, plan)
    pod, passed = pod.on_trial(), dict[Builtin, str]()
    check: Builtin = "chat"
    try:
        for question in builtin.questions(model, plan):
            if model.passes(question.method, *question.arguments):
                check = question.check
                question.put_to(pod)
                passed[check] = builtin.compare_probabilities(pod, model, plan) if check == "probabilities" else ""
        if plan.same_weights and "similarity" not in plan.skip and model.passes(Examination.embeds):
            check = "similarity"
            passed[check] = builtin.compare_embeddings(pod, model, plan)
    except FailedError as failure:
        advice = f". If that is meant{_ADVICE.get(check, ',')} add {check} to {SKIP_SETTING}"
        return Result("failed", f"check {check} failed: {failure}" + ("" if plan.every_pod else advice))
    return Result("passed", "passed " + ", ".join(f"{name} ({how})" if how else name for name, how in passed.items()))


def _findings(pod: Examination, plan: Plan) -> dict[Builtin, FailedError | None]:
    """By check: None if it passes. What the server does not offer is left out."""
    found: dict[Builtin, FailedError | None] = {}
    for question in builtin.questions(pod, plan):
        try:
            question.put_to(pod)
            found.setdefault(question.check, None)
        except RefusedError:
            pass
        except FailedError as failure:
            found[question.check] = found.get(question.check) or failure
    return found


def _report(pod: Examination, plan: Plan) -> Result:
    """With nothing to compare it with, no built-in check fails a pod."""
    if pod.server.models is None:
        return Result("skipped", "it has no OpenAI-style HTTP API, so it is judged by its health")
    found = _findings(pod, plan._replace(same_weights=False))
    passes = ", ".join(check for check, failure in found.items() if failure is None)
    failures = [f"fails {check}: {failure}" for check, failure in found.items() if failure]
    said = "; ".join([f"passes {passes or 'none'}", *failures[:2]])
    return Result("reported", f"with nothing to compare it with, it {said}")


def _against_each_other(pods: list[Examination], plan: Plan) -> list[Result]:
    def score(pod: Examination) -> int:
        with suppress(BlockedError):
            if "all" not in plan.skip and pod.server.models is not None:
                return list(_findings(pod, plan).values()).count(None)
        return 0

    def verdict(pod: Examination) -> Result:
        # The most typical pod is held to the next. So of two that merely differ, both fail.
        model = ranked[0] if pod is not ranked[0] else next(iter(ranked[1:]), None)
        for check, failure in _findings(pod, plan).items() if pod.server.models is not None else ():
            if isinstance(failure, BrokenError):
                return Result("failed", f"check {check} failed: {failure}")
        return _against(pod, model, plan)

    with ThreadPoolExecutor(PODS_AT_ONCE) as pool:
        scores = list(pool.map(score, pods))
        best = [pod for pod, one in zip(pods, scores, strict=True) if one and one == max(scores)][:MOST_TYPICAL_OF]
        ranked = _by_typicality(best, plan) or pods[:1]
        return list(pool.map(lambda pod: _with_own_checks(pod, plan, lambda: verdict(pod)), pods))


def _by_typicality(pods: list[Examination], plan: Plan) -> list[Examination]:
    """The one that is nearest to the others comes first."""

    def gap(pod: Examination, other: Examination) -> float:
        try:
            if other.route:
                return measures.overall(builtin.distances(pod, other, plan))
            return 1 - measures.similarity(*(one.once(Examination.embeds)[0] for one in (pod, other)))
        except (FailedError, BlockedError):
            return 1

    return sorted(pods, key=lambda pod: sum(gap(pod, other) for other in pods))
