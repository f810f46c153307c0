"""What the stand-in says. It is the same for the same prompt, as a model's is at temperature 0."""

import math
import random
import re
import string
import zlib
from itertools import chain, cycle, islice
from typing import Any

from inferfleet.model.base import Json

WORDS = ("the", "model", "answers", "from", "a", "sandbox")
ECHOED, DIMENSIONS = 4, 64
_RUNNERS_UP = (" yes", " no", " well", " so")


def words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def tokens(prompt: str, count: int, *, garbage: bool) -> list[str]:
    """It begins with the prompt's last long words, which keeps it on the subject."""
    if garbage:
        letters = random.Random(prompt)
        return [" " + "".join(letters.choices(string.ascii_letters, k=5)) for _ in range(count)]
    subject = [word for word in words_in(prompt[-200:]) if len(word) > 3][-ECHOED:]
    return [f" {word}" for word in islice(chain(subject, cycle(WORDS)), count)]


def logprobs(token: str, top: int, drift: float) -> dict[str, float]:
    """The likeliest tokens, `token` first. `drift` moves that much probability from it to the others."""
    first = max(0.8 - drift, 0.21)
    others = dict.fromkeys(_RUNNERS_UP, math.log((1 - first) / len(_RUNNERS_UP)))
    return dict(islice(({token: 0.0} | others | {token: math.log(first)}).items(), top))


def embedding(text: str, drift: float, *, garbage: bool) -> list[float]:
    """Texts that share words lie close together."""
    noise = random.Random(text)
    vector = [noise.gauss(0, 1 if garbage else drift + 1e-6) for _ in range(DIMENSIONS)]
    for word in () if garbage else words_in(text.lower()):
        vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    length = math.hypot(*vector)
    return [value / length for value in vector]


def instance_of(schema: Json) -> Any:
    """A value that satisfies a simple JSON Schema."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type", "object") == "object":
        return {name: instance_of(part) for name, part in schema.get("properties", {}).items()}
    return {"string": WORDS[-1], "array": [], "boolean": True, "integer": 1, "number": 1}.get(schema["type"])
