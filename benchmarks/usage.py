"""The time and memory that a command takes."""

import subprocess
import sys
import time
from typing import NamedTuple

LAUNCHER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, code)
"""
"""Linux counts a parent's peak memory as its child's, so commands start from this small process."""


class Usage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The largest resident size of any one process."""
    exit_code: float

    def __str__(self):
        return f"{self.wall:.1f} s wall, {self.cpu:.1f} s CPU, {self.megabytes:.0f} MB"


def usage_of(module, *arguments, cwd=None):
    started = time.perf_counter()
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", module, *arguments]
    figures = subprocess.check_output(command, cwd=cwd).split()
    return Usage(time.perf_counter() - started, *map(float, figures))
