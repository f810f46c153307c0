"""What each revision did with its requests, as the canary analysis reads it.

The analysis takes requests to be independent, but a conversation stays on one revision, and its turns are alike. So a
request that no pod could answer counts once for its conversation, and only a few turns of a conversation are timed.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from inferfleet.router.recent import Recent

Outcome = Literal["succeeded", "failed", "refused", "dropped"]


@dataclass(slots=True)
class Counts:
    succeeded: int = 0
    failed: int = 0
    refused: int = 0
    """Answers with a 4xx."""
    dropped: int = 0
    """Callers that hung up."""
    latency_seconds: float = 0
    latency_count: int = 0
    first_token_seconds: float = 0
    first_token_count: int = 0
    per_token_seconds: float = 0
    per_token_count: int = 0


class Timing(NamedTuple):
    seconds: float
    first_token: float | None
    """None unless the answer was a stream."""
    tokens: int


class Tally:
    def __init__(self) -> None:
        self._turns, self._blamed = Recent(50_000), Recent(10_000)

    def count(self, counts: Counts, outcome: Outcome, conversation: int | None, *, answered_elsewhere: bool) -> None:
        """A request that another pod answered was a sound one, so its failure always counts."""
        suspect = outcome != "succeeded" and conversation is not None and not answered_elsewhere
        if not suspect or self._blamed.see(hash((id(counts), conversation, outcome))) == 1:
            setattr(counts, outcome, getattr(counts, outcome) + 1)

    def time(self, counts: Counts, timing: Timing, conversation: int | None, follows: bool, split: int | None) -> None:
        """`split` stands for the present weights, and is None while one revision has all of the traffic."""
        if conversation is not None and split is not None:
            turn = self._turns.see(hash((conversation, split)))
            # A conversation that has just moved to the canary finds its cache cold, which is no fault of the revision.
            if turn & (turn - 1) or (turn == 1 and follows):
                return
        seconds, first_token, tokens = timing
        counts.latency_seconds += seconds
        counts.latency_count += 1
        if first_token is not None:
            counts.first_token_seconds += first_token
            counts.first_token_count += 1
        if tokens > 1:
            counts.per_token_seconds += seconds - (first_token or 0)
            counts.per_token_count += tokens - (first_token is not None)
