"""Show the progress of a long job on standard error: as a bar on a terminal, and as plain lines in a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TaskProgressColumn, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 30.0


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield a function that takes the current step's name, the work done, and the total if it is known."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task, finished = bar.add_task("working", total=None), threading.Event()

    def show(step: str, done: float, total: float | None) -> None:
        bar.update(task, description=step, completed=done, total=total)
        # The bar is hidden between steps, so that it does not fight with a download's own bar.
        if console.is_terminal and (total is None or done < total):
            bar.start()
        elif console.is_terminal:
            bar.stop()

    if not console.is_terminal:
        # A thread keeps the lines coming while a single slow task runs.
        threading.Thread(target=_log_until, args=(finished, bar.tasks[0]), daemon=True).start()
    try:
        yield show
    finally:
        finished.set()
        if console.is_terminal:
            bar.stop()


def _log_until(finished: threading.Event, task: Task) -> None:
    while not finished.wait(SECONDS_BETWEEN_LINES):
        share = f"{task.percentage:.0f}% done, " if task.total else ""
        elapsed = timedelta(seconds=round(task.elapsed or 0))
        print(f"{task.description}: {share}{elapsed} elapsed", file=sys.stderr, flush=True)
