"""The questions. A change to them needs `make bench ONLY=checks` again, since the tolerance was chosen for these."""

import random
from typing import NamedTuple

# Each prompt is answered with this many tokens. One is asked of stable twice, which makes 144 in all.
TOKENS = 12
LONGEST_PROMPT, SHORTEST_LONG_PROMPT = 4000, 200
# The long prompt fills at most this share of the context, since tokenizers differ.
FILLED, TOKENS_PER_LINE = 0.7, 20


class Prompt(NamedTuple):
    text: str
    related: str = ""
    """Words that a sound answer may use, beside the prompt's own."""

    @property
    def shown(self) -> str:
        """For a message. A long prompt has its question at the end."""
        return repr(self.text if len(self.text) <= 60 else "…" + self.text[-55:].split(maxsplit=1)[1])


PROMPTS = (
    Prompt("Explain why the ocean tastes salty.", "water minerals sodium rivers rocks"),
    Prompt("Write a Python function that reverses a string.", "return code reversed"),
    Prompt("Translate into French: The library opens early on Monday.", "bibliothèque lundi ouvre"),
    Prompt("Name three planets, and one fact about each planet.", "earth mars jupiter mercury venus saturn"),
    Prompt("Give a recipe for tomato soup.", "ingredients onion garlic"),
    Prompt("A train covers 120 kilometres in two hours. Work out the train's speed.", "distance time kilometers"),
    Prompt("Begin a story about a lighthouse keeper.", "once light shore storm island"),
    Prompt(
        "Anna has a red bicycle, Boris has a green canoe, Carla has a yellow tractor and Dmitri has a blue sledge. "
        "Anna swaps with Carla, and then Boris swaps with Dmitri. List who has which vehicle after swapping."
    ),
    Prompt(
        "Repeat these words in order, exactly: copper, violin, meadow, lantern, harbour, walnut, glacier, compass, "
        "velvet, thunder, orchard, marble, falcon, ribbon, canyon, pepper."
    ),
    Prompt(
        "The town council met on Tuesday to discuss the old stone bridge, which has been closed since the spring "
        "floods. An engineer reported that two of its five arches are cracked, and that repairs would take eleven "
        "months. Shopkeepers on the north bank said that trade has halved, and asked for a ferry meanwhile. The mayor "
        "favoured a new steel bridge further downstream, but the historical society objected. After four hours the "
        "council voted seven to two for repairs, and set money aside for the ferry. Summarize the council meeting.",
        "bridge",
    ),
)
# A model that is told this stops within a few tokens.
BRIEF = ("Reply with the single word: yes", "What is 2 + 2? Give only the number.")
_PORTS = ("Oslo", "Lima", "Cairo", "Dublin", "Manila", "Quebec", "Naples", "Mumbai")
_CARGO = ("coffee", "timber", "copper", "wheat", "cotton", "rubber", "salt")


def long_prompt(tokens: int) -> Prompt:
    """Its answer is at its start, so that all of the context matters."""
    choose = random.Random(0)
    lines = (
        f"Ship {number} left {choose.choice(_PORTS)} with {choose.randint(2, 99)} crates of {choose.choice(_CARGO)}."
        for number in range(2, tokens // TOKENS_PER_LINE)
    )
    first, question = (
        "Ship 1 left Valparaiso with 64 crates of marmalade.",
        "Which port and cargo did the first ship have?",
    )
    return Prompt("\n".join([first, *lines, question]))


def long_prompt_sizes(context: int | None) -> list[int]:
    """Longest first. A server that does not state its context is tried with ever shorter ones."""
    longest = min(int(FILLED * context), LONGEST_PROMPT) if context else LONGEST_PROMPT
    return [longest >> halvings for halvings in range(5) if longest >> halvings >= SHORTEST_LONG_PROMPT]
