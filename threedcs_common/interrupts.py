"""Make Ctrl-C and SIGTERM end a run by a KeyboardInterrupt, so that scratch files and workers are cleaned up.

Python ignores an exception that is raised in a finalizer or in a callback from C, so an interrupt that lands
there would be lost. Where numba calls back, to load a kernel or to return its arrays, it can even crash the
process. Such an interrupt is delivered a moment later instead.
"""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

UNINTERRUPTIBLE_MODULES = ("llvmlite", "numba.core.serialize", __name__)
RETRY_SECONDS = 0.01


class _Interrupt(KeyboardInterrupt):
    """Unlike its base class, this leaves the exit code of `python -m` alone when it passes through `exec`."""


@contextmanager
def handling_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt inside the block for Ctrl-C and for a batch system's SIGTERM."""
    earlier_hook = sys.unraisablehook

    def retry_ignored_interrupt(ignored: "sys.UnraisableHookArgs") -> None:
        if issubclass(ignored.exc_type, KeyboardInterrupt):
            _interrupt_soon()
        else:
            earlier_hook(ignored)

    signals = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores Ctrl-C.
        signals.append(signal.SIGINT)
    with ExitStack() as restoring:
        for number in signals:
            restoring.callback(signal.signal, number, signal.signal(number, _interrupt))
        restoring.callback(setattr, sys, "unraisablehook", earlier_hook)
        sys.unraisablehook = retry_ignored_interrupt
        yield


def _interrupt(_signal_number: int, frame: FrameType | None) -> None:
    modules = (caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame))
    if not any(str(module).startswith(UNINTERRUPTIBLE_MODULES) for module in modules):
        raise _Interrupt
    _interrupt_soon()


def _interrupt_soon() -> None:
    threading.Timer(RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
