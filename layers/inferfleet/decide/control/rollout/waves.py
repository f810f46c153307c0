"""Which regions change together."""

from collections.abc import Sequence

DEFAULT_WAVE_SIZES = (1, 2)


def first_wave(named: Sequence[Sequence[str]], left: list[str], begun: int) -> list[str]:
    """The next of the regions `left` to go, after `begun` waves. `named` is the policy's `waves`."""
    if named:
        return next(filter(None, ([region for region in wave if region in left] for wave in named)), left)
    sizes = DEFAULT_WAVE_SIZES[begun:]
    return left[: sizes[0]] if sizes else left


def all_waves(named: Sequence[Sequence[str]], left: list[str], begun: int) -> list[list[str]]:
    waves: list[list[str]] = []
    while left:
        waves.append(first_wave(named, left, begun + len(waves)))
        left = [region for region in left if region not in waves[-1]]
    return waves
