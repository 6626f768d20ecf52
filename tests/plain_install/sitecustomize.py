"""Hide the libraries of the `test` extra that pandera would import, from the processes that tests start.

Those then run as in a user's plain install, and start a second sooner.
"""

import sys
from importlib.machinery import PathFinder


class PlainFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *more):
        return None if name in ("hypothesis", "pandas", "polars") else super().find_spec(name, *more)


sys.meta_path[sys.meta_path.index(PathFinder)] = PlainFinder
