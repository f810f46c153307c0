"""Work on many threads that stops at the first failure."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from .deadline import Deadline

Job = TypeVar("Job")
Result = TypeVar("Result")


def each(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int, stop: Deadline) -> list[Result]:
    """Returns the results in order. On a failure it cancels `stop`, waits for every thread, and then raises."""
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work, job) for job in jobs]
        try:
            for future in as_completed(futures):
                future.result()
        except BaseException:
            stop.cancel()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]
