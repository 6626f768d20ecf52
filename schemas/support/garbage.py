"""Tune the garbage collector for a process that is ours: a command, a worker or an audit under pytest."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Importing pandera and numba makes millions of lasting objects, which need not be searched so often."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
