"""Map a function over tasks in this process, in local workers or on Dask, with results in task order."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing import parent_process, resource_tracker
from typing import Any, TypeVar

from threedcs_common.command import collect_garbage_rarely
from threedcs_common.errors import CannotRun

Task = TypeVar("Task")
Result = TypeVar("Result")

IS_POSIX = os.name == "posix"
TASKS_AHEAD = 8
"""The number of tasks submitted ahead for each worker. It bounds the memory of waiting results."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# loky restarts a worker whose memory grows after its first task. Ours grow through lazy imports, not leaks.
WORKER_ENVIRONMENT = ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
Progress = Callable[[str, float, float], None]
"""A callback that takes a label for the work, the amount that is done, and the total amount."""

SERIAL_SECONDS = 4.0
"""Work that takes less than this is run serially, because starting workers would take longer."""


def worker_count(jobs: int | None) -> int:
    """Return the number of workers for `--jobs`. None and -1 mean every core that this process may use."""
    if jobs is None or jobs == -1:
        import loky

        return int(loky.cpu_count())
    if jobs < 1:
        raise CannotRun(f"the number of jobs must be 1 or more, or -1 for every core, not {jobs}")
    return jobs


def map_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task | None],
    *,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Generator[Result, None, None]:
    """Yield the function's result for each task, in the order of the tasks.

    A None among the tasks means that the next one is not ready, and that it should be asked for again.
    The function's own exceptions pass through, and a lost worker raises `CannotRun`. When leaving early,
    close the generator with `contextlib.closing` to stop the workers at once.
    """
    workers = worker_count(jobs)
    if scheduler:
        yield from _on_cluster(function, iter(tasks), scheduler)
    elif workers == 1:
        yield from (function(task) for task in tasks if task is not None)
    else:
        yield from _in_processes(function, iter(tasks), workers)


def _in_order(
    submit: Callable[[Task], Any],
    result: Callable[[Any], Any],
    tasks: Iterator[Task | None],
    ahead: Callable[[], int],
) -> Iterator[Any]:
    waiting: deque[Any] = deque()
    for task in tasks:
        if task is not None:
            waiting.append(submit(task))
        if waiting and (task is None or len(waiting) >= ahead()):
            yield result(waiting.popleft())
    while waiting:
        yield result(waiting.popleft())


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Block Ctrl-C inside the block.

    Workers that start here inherit the signal mask, so only this process gets Ctrl-C, and it then stops them.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _awaited(future: Future[Result]) -> Result:
    """Return the future's result. It polls, because a Ctrl-C just before a blocking wait would be lost."""
    while not future.done():
        wait([future], timeout=0.2)
    return future.result()


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        if IS_POSIX:
            while os.getppid() == parent:
                time.sleep(0.2)
        elif process := parent_process():  # On Windows, `getppid` goes on naming a parent that has died.
            process.join()
        os._exit(1)

    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _in_processes(
    function: Callable[[Task], Result], tasks: Iterator[Task | None], workers: int
) -> Iterator[Result]:
    # Unlike multiprocessing, loky does not run the caller's script again in each worker.
    import loky

    try:
        # Starting a tracker unblocks SIGINT, so that must not happen while workers are being started.
        if IS_POSIX:
            resource_tracker.ensure_running()
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_start_worker, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
        )
    except OSError as error:
        raise CannotRun(f"cannot start worker processes ({error}); try one job") from None

    def submit(task: Task) -> Any:
        with _interrupts_held():
            return pool.submit(function, task)

    try:
        yield from _in_order(submit, _awaited, tasks, lambda: TASKS_AHEAD * workers)
    except loky.BrokenProcessPool:
        raise CannotRun("a worker process died: it was killed, ran out of memory or crashed") from None
    finally:
        with _interrupts_held():
            pool.shutdown(wait=True, kill_workers=True)


def _on_cluster(
    function: Callable[[Task], Result], tasks: Iterator[Task | None], address: str
) -> Iterator[Result]:
    try:
        import distributed
    except ImportError:
        raise CannotRun("a scheduler needs Dask: install 3dcs-check with its `cluster` extra") from None

    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CannotRun(f"cannot reach the Dask scheduler at {address}: {error}") from None

    def threads() -> int:
        if client.status != "running":
            raise CancelledError
        return sum(client.nthreads().values())

    def result(future: Any) -> Any:
        last_seen = time.monotonic()
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if future.status == "error":
                    raise
            if threads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > NO_WORKER_SECONDS:
                raise CannotRun(f"the cluster at {address} has had no worker for {NO_WORKER_SECONDS} s")

    try:
        yield from _in_order(
            lambda task: client.submit(function, task, pure=False),
            result,
            tasks,
            lambda: TASKS_AHEAD * max(threads(), 1),
        )
    except distributed.KilledWorker:
        raise CannotRun("one task killed several Dask workers in turn; they may be short of memory") from None
    except (CancelledError, distributed.comm.core.CommClosedError, ConnectionError) as error:
        raise CannotRun(f"lost the Dask scheduler at {address} ({type(error).__name__})") from None
    except ImportError as error:
        raise CannotRun(f"the Dask workers need 3dcs-check installed: {error}") from None
    finally:
        client.close(timeout=CONNECT_SECONDS)


@dataclass(frozen=True)
class Executor:
    """Runs tasks with a number of local workers or on a Dask scheduler, and reports the progress."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress = lambda *_: None
    announce: Callable[[str], None] = lambda _: None
    """Tells the user something that should not wait for the end of the run."""

    def __post_init__(self) -> None:
        worker_count(self.jobs)

    def run(
        self,
        doing: str,
        function: Callable[[Task], Result],
        tasks: Iterable[Task | None],
        costs: Sequence[float],
    ) -> Generator[Result, None, None]:
        """Yield the function's results in order. `costs` has the estimated seconds of each task."""
        done, total = 0.0, sum(costs)
        is_short = self.jobs is None and total < SERIAL_SECONDS
        jobs = 1 if is_short else min(worker_count(self.jobs), len(costs) or 1)
        self.progress(doing, done, total)
        with closing(map_tasks(function, tasks, jobs=jobs, scheduler=self.scheduler)) as results:
            for result, cost in zip(results, costs, strict=True):
                yield result
                done += cost
                self.progress(doing, done, total)
