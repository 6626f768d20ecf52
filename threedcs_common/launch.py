"""The entry points of both commands.

A user's project may have its own `schemas` or `checks`. This package has a unique name, so it can always be
imported, and it then makes sure that our packages are the ones found.
"""

import io
import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from typing import Any, TextIO

from threedcs_common.command import collect_garbage_rarely

PACKAGES = ("checks", "schemas", "molblocks", "gce_eval")
HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
LEAST_ADDRESS_SPACE = 1_500_000 * 1024


def prefer_own_packages() -> None:
    """Move each folder that would hide one of our packages to the end of the path. Workers inherit it."""

    def hides_ours(folder: str) -> bool:
        specs = (PathFinder.find_spec(name, [folder or os.curdir]) for name in PACKAGES)
        return os.path.realpath(folder) != HOME and any(spec and spec.origin for spec in specs)

    hiding = list(filter(hides_ours, sys.path))
    sys.path[:] = [folder for folder in sys.path if folder not in hiding] + hiding


class _Output(io.FileIO):
    """A file or pipe that stands for a standard stream.

    A reader that leaves early, such as `head`, is ignored, so that the run can still finish. Any other
    failure is raised only once, because Python would meet it again at exit, and then change the exit code.
    """

    has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self.has_failed else super().write(data)
        except BrokenPipeError:
            return len(data)
        except OSError:
            self.has_failed = True
            raise


def _written_in_full(stream: TextIO) -> TextIO:
    """Buffer the stream. Under PYTHONUNBUFFERED, Python does not notice a write that was cut short."""
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        return stream
    output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(output, stream.encoding, stream.errors, line_buffering=True)


def fit_into_address_space(command: str) -> None:
    """Under `ulimit -v`, stop the libraries from reserving memory in advance.

    OpenBLAS would otherwise retry for ever when it is refused its buffers.
    """
    if sys.platform != "linux":
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return
    # The cache scan loads few libraries, and so needs less.
    if limit < LEAST_ADDRESS_SPACE and sys.argv[1:2] != ["cache"]:
        need = f"loading the libraries takes {LEAST_ADDRESS_SPACE // 1024:,} kB"
        print(f"{command}: `ulimit -v` is {limit // 1024:,} kB, but {need}; raise it", file=sys.stderr)
        sys.exit(2)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")  # Arrow's default reserves 1 GB.


def _launch(command: str, module: str) -> None:
    """Prepare the process, and only then import the command's module and run it."""
    prefer_own_packages()
    sys.stdout, sys.stderr = _written_in_full(sys.stdout), _written_in_full(sys.stderr)
    fit_into_address_space(command)
    collect_garbage_rarely()
    import_module(module).main()


def check() -> None:
    _launch("3dcs-check", "checks.cli")


def evaluate() -> None:
    _launch("gce-eval", "gce_eval.cli")
