"""Score molecular embeddings on the geometry, chirality and energy axes of 3DCS."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gce_eval.chirality import evaluate_chirality
    from gce_eval.plan import Scores
    from gce_eval.rotation import evaluate_rotation
    from gce_eval.tools.run import run
    from gce_eval.traj import evaluate_traj

__all__ = ["Scores", "evaluate_chirality", "evaluate_rotation", "evaluate_traj", "run"]


def __getattr__(name: str) -> Any:
    # The public names are imported on first use, so that --help waits for neither RDKit nor numba.
    if name in __all__:
        module = {"Scores": "plan", "run": "tools.run"}.get(name, name.removeprefix("evaluate_"))
        return getattr(importlib.import_module(f"gce_eval.{module}"), name)
    raise AttributeError(f"gce_eval has no attribute {name!r}")
