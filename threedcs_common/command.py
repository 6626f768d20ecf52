"""Run a command: tune its process, and turn the exception that ends it into a message and an exit code."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from threedcs_common.errors import CannotRun, DataAtFault
from threedcs_common.interrupts import handling_interrupts
from threedcs_common.output import printable

DATA_AT_FAULT, CANNOT_RUN, INTERRUPTED = 1, 2, 130


def run_command(command: Callable[[], object], prefix: str) -> None:
    def stop(message: str, code: int) -> NoReturn:
        print("\n".join(map(printable, f"{prefix}: {message}".split("\n"))), file=sys.stderr)
        sys.exit(code)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has an Å.
    try:
        try:
            with handling_interrupts():
                command()
        finally:
            sys.stdout.flush()  # An answer that could not be written must not end with exit code 0.
    except DataAtFault as error:
        stop(str(error), DATA_AT_FAULT)
    except CannotRun as error:
        stop(str(error), CANNOT_RUN)
    except OSError as error:
        stop(": ".join(filter(None, (str(error.filename or ""), error.strerror or str(error)))), CANNOT_RUN)
    except MemoryError:
        stop("out of memory; try fewer jobs", CANNOT_RUN)
    except SystemExit as stopped:
        if stopped.code == INTERRUPTED:  # This is how typer ends after Ctrl-C.
            stop("interrupted", INTERRUPTED)
        raise
    except Exception as error:
        # Python's own exit code for a crash is 1, which here would blame the data.
        if os.environ.get("THREEDCS_TRACEBACK"):
            raise
        stop(f"crashed: {error!r}; set THREEDCS_TRACEBACK=1 to see where", CANNOT_RUN)


def collect_garbage_rarely() -> None:
    """Make garbage collection rarer, and skip it at exit.

    Importing pandera and numba creates millions of permanent objects, which each collection would search.
    """
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
