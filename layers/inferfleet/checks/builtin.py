"""The built-in checks: all that one pod is seen to do, as requirements for another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from inferfleet.checks import measures, prompts
from inferfleet.checks.examination import Examination
from inferfleet.checks.plan import Builtin, Plan, quoted
from inferfleet.checks.prompts import Prompt
from inferfleet.checks.server import CHAT, COMPLETIONS, EMBEDDINGS, FailedError

MOST_NAMES = 50
_FLAWS = {
    "empty": measures.is_empty,
    "repetitive": measures.is_repetitive,
    "unreadable": measures.is_unreadable,
    "nonsense": measures.is_off_topic,
}


class Question(NamedTuple):
    check: Builtin
    method: Callable[..., object]
    arguments: tuple[object, ...] = ()

    def put_to(self, pod: Examination) -> None:
        pod.once(self.method, *self.arguments)


def compared_prompts(model: Examination, plan: Plan) -> tuple[Prompt, ...]:
    long = model.long_prompt if "long_prompt" not in plan.skip else None
    return (*prompts.PROMPTS, *filter(None, [long]))


def questions(model: Examination, plan: Plan) -> Iterator[Question]:
    """The questions that suit this pod, those whose failure explains the most first."""
    return (question for question in _questions(model, plan) if question.check not in plan.skip)


def _questions(model: Examination, plan: Plan) -> Iterator[Question]:
    yield Question("chat", Examination.generates, (CHAT,))
    yield Question("completions", Examination.generates, (COMPLETIONS,))
    yield Question("embeddings", Examination.embeds)
    route, server = model.route, model.server
    for name in server.names[:MOST_NAMES]:
        if plan.same_weights or name not in server.arm.weights_names:
            yield Question("model_names", Examination.answers_to, (route or EMBEDDINGS, name))
    if server.context:
        yield Question("long_prompt", Examination.has_context, (server.context,))
    if route:
        yield from _about_text(model, route, plan)
    if model.passes(Examination.embeds):
        yield Question("sense", Examination.embeds_by_meaning)


def _about_text(model: Examination, route: str, plan: Plan) -> Iterator[Question]:
    asked = compared_prompts(model, plan)
    for long in asked[len(prompts.PROMPTS) :]:
        yield Question("long_prompt", Examination.answer, (route, long))
    for word, flaw in _FLAWS.items():
        yield Question("sense", Examination.avoids, (route, prompts.PROMPTS, flaw, word))
        if flaw is not measures.is_off_topic and (long_ones := asked[len(prompts.PROMPTS) :]):
            yield Question("long_prompt", Examination.avoids, (route, long_ones, flaw, word))
    if plan.same_weights:
        yield Question("probabilities", Examination.scores, (route, asked))
    yield Question("streaming", Examination.streams, (route,))
    if route == CHAT:
        yield Question("sense", Examination.stops)
        yield Question("json", Examination.gives_json)
        yield Question("tools", Examination.offered_a_tool, (False,))
        yield Question("tools", Examination.calls_a_tool, (True,))
        # Whether to call a tool is the model's own choice, which other weights may make differently.
        if plan.same_weights:
            yield Question("tools", Examination.calls_a_tool, (False,))


def distances(pod: Examination, model: Examination, plan: Plan) -> list[float]:
    """For each of the prompts that suit `model`."""
    ours, theirs = (one.once(Examination.answers, model.route, compared_prompts(model, plan)) for one in (pod, model))
    return [measures.distance(*pair) for pair in zip(ours, theirs, strict=True)]


def compare_probabilities(pod: Examination, model: Examination, plan: Plan) -> str:
    """Raises FailedError if they differ by more than rounding. Otherwise says how close they are."""
    apart = distances(pod, model, plan)
    if (overall := measures.overall(apart)) > plan.tolerance:
        worst = compared_prompts(model, plan)[apart.index(max(apart))]
        ours, theirs = (one.once(Examination.answer, model.route, worst) for one in (pod, model))
        # Under load an engine may differ from itself, since its sums depend on what else is in the batch.
        noise = measures.distance(theirs, model.answer(str(model.route), worst))
        if overall > plan.tolerance + noise:
            raise FailedError(
                f"with the same weights they are {overall:.3f} apart (at most {plan.tolerance:g}). To "
                f"{worst.shown} it says {quoted(ours.said)}, and {model.server.role} {quoted(theirs.said)}"
            )
    return f"{overall:.3f} apart"


def compare_embeddings(pod: Examination, model: Examination, plan: Plan) -> str:
    pairs = zip(pod.once(Examination.embeds), model.once(Examination.embeds), strict=True)
    if (least := min(measures.similarity(*pair) for pair in pairs)) < plan.min_similarity:
        raise FailedError(
            f"with the same weights, an embedding has a similarity of {least:.3f} to that of {model.server.role} "
            f"(at least {plan.min_similarity:g})"
        )
    return f"{least:.3f}"
