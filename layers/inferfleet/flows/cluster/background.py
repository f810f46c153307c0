"""Work that a survey runs beside itself, per endpoint, so that a slow scrape holds up no observation."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

from pydantic import BaseModel

from inferfleet.adapters.log import log_error
from inferfleet.adapters.store.cluster_state import ClusterState
from inferfleet.model.resources import Partition

M = TypeVar("M", bound=BaseModel)


class Background(Generic[M]):
    """Each job takes the endpoint's last result, which is kept in the state table, and gives the next."""

    def __init__(self, state: ClusterState, kind: Partition, model: type[M], on_result: Callable[[str], None]) -> None:
        self._state, self._kind, self._model, self._on_result = state, kind, model, on_result
        self._pool = ThreadPoolExecutor(8)
        self._free = threading.Event()
        self._free.set()
        self._results: dict[str, M | None] = {}
        self._running: dict[str, Future[None]] = {}
        self._begun: dict[str, tuple[float, object]] = {}

    @property
    def busy(self) -> bool:
        """This is true until each finished job has been collected."""
        return bool(self._running)

    def hold(self, *, held: bool) -> None:
        """While it is held, jobs wait to begin."""
        (self._free.clear if held else self._free.set)()

    def collect(self, name: str) -> None:
        if name in self._running and self._running[name].done():
            del self._running[name]

    def load(self, names: Collection[str]) -> None:
        """Reads the last results in one batch, since the table may be in another region."""
        if missing := [name for name in names if name not in self._results]:
            self._results |= dict.fromkeys(missing) | self._state.recall(self._kind, self._model, missing)

    def latest(self, name: str, question: object, every: float | None, job: Callable[[M | None], M]) -> M | None:
        """The result so far. The job starts if the question is new, or was last put `every` seconds ago."""
        self.load([name])
        at, asked = self._begun.get(name, (0.0, None))
        due = asked != question or (every is not None and time.time() - at >= every * 0.9)
        result = self._results[name]
        if due and name not in self._running:
            self._begun[name] = (time.time(), question)
            self._running[name] = self._pool.submit(self._run, name, job)
            self._running[name].add_done_callback(lambda _: self._on_result(name))
        return result

    def _run(self, name: str, job: Callable[[M | None], M]) -> None:
        self._free.wait()
        try:
            if (result := job(self._results[name])) != self._results[name]:
                self._state.write(self._kind, name, result)
            self._results[name] = result
        except Exception as error:
            log_error(f"could not bring the {self._kind} up to date", error, endpoint=name)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
