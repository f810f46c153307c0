"""How far two models' answers are apart, and whether an answer makes sense."""

import math
import re
import unicodedata
from collections.abc import Sequence
from statistics import fmean

from inferfleet.checks.answers import Answer
from inferfleet.checks.prompts import Prompt

_COMMON = {"about", "after", "each", "have", "into", "that", "then", "these", "which", "with", "would", "been"}


def distance(ours: Answer, theirs: Answer) -> float:
    """The mean total variation between their probabilities, up to and including the first token that differs.

    After that token the two continue different texts, and are no longer comparable.
    """
    variations = []
    for token, other, p, q in zip(ours.tokens, theirs.tokens, ours.likeliest, theirs.likeliest, strict=False):
        variations.append(max(_excess(p, q), _excess(q, p)))
        if token != other:
            break
    return fmean(variations) if variations else float(ours.said != theirs.said)


def _excess(p: dict[str, float], q: dict[str, float]) -> float:
    """A token that `q` does not list may be as likely as the last that it does."""
    unlisted = min(q.values(), default=0)
    return sum(max(value - q.get(token, unlisted), 0) for token, value in p.items())


def overall(distances: Sequence[float]) -> float:
    """The root mean square, in which a fault that shows on one prompt alone is not averaged away."""
    return math.sqrt(fmean(one * one for one in distances))


def similarity(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The cosine."""
    lengths = math.hypot(*ours) * math.hypot(*theirs)
    return (
        sum(a * b for a, b in zip(ours, theirs, strict=True)) / lengths if lengths and len(ours) == len(theirs) else 0
    )


def is_empty(prompt: Prompt, answer: Answer) -> bool:
    return not answer.said.strip()


def is_repetitive(prompt: Prompt, answer: Answer) -> bool:
    text = answer.said.strip()
    repeated = max((len(found[0]) for found in re.finditer(r"(?s)(.{1,40}?)\1{3,}", f" {text}")), default=0)
    return len(text) > 7 and repeated > len(text) / 2


def is_unreadable(prompt: Prompt, answer: Answer) -> bool:
    """A model that draws its tokens at random mixes alphabets, and splits characters."""
    alphabets = {unicodedata.name(letter, "?").split()[0] for letter in answer.said if letter.isalpha()}
    return len(alphabets - {"HIRAGANA", "KATAKANA"}) > 2 or answer.said.count("\ufffd") > 1


def is_off_topic(prompt: Prompt, answer: Answer) -> bool:
    return not _stems(answer.said) & _stems(f"{prompt.text} {prompt.related}")


def _stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"[^\W\d_]{4,}", text.lower()) if word not in _COMMON}
