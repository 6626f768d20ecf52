"""Tune the garbage collector for a process that is ours: a command, a worker or an audit under pytest."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Make garbage collection rarer, and skip it at exit.

    Importing pandera and numba creates millions of permanent objects, which each collection would search.
    """
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
