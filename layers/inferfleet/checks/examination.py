"""What one pod can do. Each question is put at most once, when its answer is first needed."""

import json
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from inferfleet.checks import measures, prompts
from inferfleet.checks.answers import Answer, generate
from inferfleet.checks.plan import Json, quoted
from inferfleet.checks.prompts import Prompt
from inferfleet.checks.server import CHAT, COMPLETIONS, EMBEDDINGS, MALFORMED, FailedError, RefusedError, Server

T = TypeVar("T")
# Stable carries real traffic meanwhile, so it is asked little at once.
AT_ONCE = 4
BRIEF_TOKENS = 48
# A candidate that has not finished by then may be a reasoning model, and is given this many before it fails.
PATIENT_TOKENS = 2048
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = {"name": "get_weather", "description": "Gives the weather in a city.", "parameters": _SCHEMA}
_TEXTS = ["The cat sleeps on the warm sofa.", "A cat sleeps on a soft sofa.", "Interest rates rose sharply in March."]


def _shaped(read: Callable[[], T]) -> T:
    try:
        return read()
    except MALFORMED:
        raise FailedError("the answer does not have OpenAI's shape") from None


class Examination:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._outcomes: dict[object, tuple[Any, FailedError | None]] = {}
        self._scores = True

    def on_trial(self) -> "Examination":
        """The same pod, to be asked again and more patiently whatever it has failed."""
        trial = Examination(self.server.put_on_trial())
        trial._outcomes = {key: outcome for key, outcome in list(self._outcomes.items()) if not outcome[1]}
        return trial

    def once(self, question: Callable[..., T], *arguments: object) -> T:
        """Calls one of the methods below, and remembers its result or its failure."""
        if (key := (question, arguments)) not in self._outcomes:
            try:
                self._outcomes[key] = _shaped(lambda: question(self, *arguments)), None
            except FailedError as error:
                self._outcomes[key] = None, error
        result, failure = self._outcomes[key]
        if failure:
            raise failure
        return result  # type: ignore[no-any-return]

    def passes(self, question: Callable[..., object], *arguments: object) -> bool:
        try:
            self.once(question, *arguments)
        except FailedError:
            return False
        return True

    @cached_property
    def route(self) -> str | None:
        """Where it generates text, if it does."""
        return next((path for path in (CHAT, COMPLETIONS) if self.passes(Examination.generates, path)), None)

    @cached_property
    def long_prompt(self) -> Prompt | None:
        """The longest that it takes."""
        sized = map(prompts.long_prompt, prompts.long_prompt_sizes(self.server.context))
        return next((one for one in sized if self.route and self.passes(Examination.answer, self.route, one)), None)

    def patiently(self, prompt: str, **options: Any) -> Answer:
        answer = generate(self.server, CHAT, prompt, BRIEF_TOKENS, **options)
        if answer.finish_reason == "length" and self.server.on_trial:
            most = min(PATIENT_TOKENS, (self.server.context or 2 * PATIENT_TOKENS) // 2)
            return generate(self.server, CHAT, prompt, most, **options)
        return answer

    def generates(self, path: str, name: str | None = None) -> None:
        options: Json = {"model": name} if name else {}
        if generate(self.server, path, "Hello", 1, **options).finish_reason is None:
            raise FailedError("the answer has no finish_reason")

    def answers_to(self, path: str, name: str) -> None:
        try:
            self.embeds(name) if path == EMBEDDINGS else self.generates(path, name)
        except RefusedError as refused:
            raise RefusedError(f"it refuses the model name {quoted(name, 100)}: {refused}") from None

    def has_context(self, tokens: int) -> None:
        if (own := self.server.context or tokens) < tokens:
            raise FailedError(f"its context is {own} tokens, where {tokens} were taken")

    def answer(self, path: str, prompt: Prompt) -> Answer:
        """With the probabilities, if the server gives them."""
        try:
            if self._scores:
                return generate(self.server, path, prompt.text, prompts.TOKENS, scored=True)
        except FailedError:
            pass
        answer = generate(self.server, path, prompt.text, prompts.TOKENS)
        self._scores = False
        return answer

    def answers(self, path: str, asked: tuple[Prompt, ...]) -> list[Answer]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return list(pool.map(lambda prompt: self.once(Examination.answer, path, prompt), asked))

    def scores(self, path: str, asked: tuple[Prompt, ...]) -> None:
        if not all(answer.likeliest for answer in self.once(Examination.answers, path, asked) if answer.said):
            raise RefusedError("it gives no logprobs")

    def avoids(self, path: str, asked: tuple[Prompt, ...], flaw: Callable[[Prompt, Answer], bool], word: str) -> None:
        """Stable has to be clearly free of the flaw, and the candidate clearly to have it."""
        answers = self.once(Examination.answers, path, asked)
        flawed = [(prompt, answer) for prompt, answer in zip(asked, answers, strict=True) if flaw(prompt, answer)]
        if len(flawed) <= len(asked) * (0.6 if self.server.on_trial else 0.4):
            return
        prompt, answer = flawed[0]
        # A model may open every answer with the same pleasantry, or with markup.
        if self.server.on_trial and not any(
            flaw(one, generate(self.server, path, one.text, BRIEF_TOKENS)) for one, _ in flawed[:2]
        ):
            return
        example = f"to {prompt.shown} it says {quoted(answer.said)}"
        raise FailedError(f"{len(flawed)} of {len(asked)} answers are {word}: {example}")

    def stops(self) -> None:
        for prompt in prompts.BRIEF:
            if (answer := self.patiently(prompt)).finish_reason != "length":
                return
        # Short of a trial it may only be wordy, so this counts as something that it does not offer.
        raise RefusedError(f"its answers are endless: to {quoted(prompt)} it says {quoted(answer.said)}")

    def streams(self, path: str) -> None:
        answer = generate(self.server, path, "Count from one to five.", 4, stream=True)
        if not (answer.said and answer.finish_reason):
            raise FailedError("the stream ends before its answer does" if answer.said else "the stream has no text")

    def gives_json(self) -> None:
        shape = {"type": "json_schema", "json_schema": {"name": "city", "schema": _SCHEMA}}
        _require_city(self.patiently("Give the capital of France as JSON.", response_format=shape).text)

    def offered_a_tool(self, forced: bool) -> Answer:
        choice = {"type": "function", "function": {"name": _TOOL["name"]}} if forced else "auto"
        tools = [{"type": "function", "function": _TOOL}]
        return self.patiently("What is the weather in Paris? Use the tool.", tools=tools, tool_choice=choice)

    def calls_a_tool(self, forced: bool) -> None:
        if not (answer := self.once(Examination.offered_a_tool, forced)).calls:
            raise FailedError(f"it calls no tool, and says {quoted(answer.text)}")
        arguments = answer.calls[0]["arguments"]
        _require_city(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def embeds(self, name: str | None = None) -> list[list[float]]:
        (body,) = self.server.ask(EMBEDDINGS, {"input": _TEXTS} | ({"model": name} if name else {}))
        vectors = [[float(value) for value in one["embedding"]] for one in body["data"]]
        if len(vectors) != len(_TEXTS) or not all(0 < math.hypot(*vector) < math.inf for vector in vectors):
            raise FailedError("an embedding is missing, zero or not a number")
        return vectors

    def embeds_by_meaning(self) -> None:
        text, alike, unlike = self.once(Examination.embeds)
        near, far = measures.similarity(text, alike), measures.similarity(text, unlike)
        # Stable has to tell them apart clearly. Random vectors are about as far from one text as from the other.
        if 1 - near > (1 - far) * (0.7 if self.server.on_trial else 0.6):
            raise FailedError(
                f"its embeddings are nonsense: alike texts have a similarity of {near:.2f}, and unlike {far:.2f}"
            )


def _require_city(text: str) -> None:
    try:
        json.loads(text)["city"]
    except MALFORMED:
        raise FailedError(f"{quoted(text)} is not the JSON that was asked for") from None
