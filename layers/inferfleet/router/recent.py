"""Counts of things that were seen lately, in bounded memory."""


class Recent:
    """It remembers at least the last `size` different things, and at most twice as many."""

    __slots__ = ("_new", "_old", "_size")

    def __init__(self, size: int) -> None:
        self._size = size
        self._new: dict[int, int] = {}
        self._old: dict[int, int] = {}

    def see(self, thing: int) -> int:
        """Returns how often it has been seen, this time included."""
        if len(self._new) >= self._size:
            self._new, self._old = {}, self._new
        self._new[thing] = count = (self._new.get(thing) or self._old.get(thing, 0)) + 1
        return count
