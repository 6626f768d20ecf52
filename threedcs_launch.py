"""Start the commands. This module has a name that no user's project has; `schemas` and `checks` do not."""

import os
import sys
from importlib.machinery import PathFinder

__all__: list[str] = []

PACKAGES = ("checks", "schemas", "molblocks", "gce_eval")
HOME = os.path.dirname(os.path.realpath(__file__))


def prefer_own_packages() -> None:
    """Move each folder that would hide one of our packages to the end of the path. Workers inherit it."""

    def hides_ours(folder: str) -> bool:
        specs = (PathFinder.find_spec(name, [folder or os.curdir]) for name in PACKAGES)
        return os.path.realpath(folder) != HOME and any(spec and spec.origin for spec in specs)

    hiding = list(filter(hides_ours, sys.path))
    sys.path[:] = [folder for folder in sys.path if folder not in hiding] + hiding


def check() -> None:
    prefer_own_packages()
    from checks.cli import main

    main()


def evaluate() -> None:
    prefer_own_packages()
    from gce_eval.cli import main

    main()
