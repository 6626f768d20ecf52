"""Each metric's declared direction is the one in which a faithful embedding beats a meaningless one."""

import re

import numpy as np
import pytest

import gce_eval
from gce_eval.metrics import energy, geometry, stereoisomers
from gce_eval.tools.comparison import Line
from tests.builders import evaluator_inputs as inputs
from tests.helpers import CHECKOUT
from tests.oracles.evaluator import best_rms

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")
DECLARED = {
    "chirality": stereoisomers.METRICS,
    "rotation": geometry.ALL_METRICS,
    "traj": energy.METRICS,
}


def points_at(distances):
    """Return points in 20 dimensions that lie about these distances apart, by classical scaling."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    return np.pad(vectors * np.sqrt(values.clip(0)), ((0, 0), (0, 20 - len(distances))))


def score(task, faithful):
    rng = np.random.default_rng(0)
    if task == "chirality":
        rows = rng.normal(size=(24, 8)) + faithful * 30 * np.eye(3, 8).repeat(8, axis=0)
        return gce_eval.evaluate_chirality(rows, ["A::en0", "A::en1", "A::en2"], [8] * 3, metric_version="v2")
    if task == "rotation":
        blocks, torsions, _ = inputs.biaryls(rng, 8)
        # With two conformers, the line behind D_stress1 is only rounding noise.
        blocks, torsions = ([one for one in some if len(one) > 3] for some in (blocks, torsions))
        rows = np.vstack([points_at(best_rms(some)) for some in blocks])
        rows = rows if faithful else rng.normal(0, 0.001, rows.shape)
        options = {"metric_version": "v2", "metrics": ["euclidean"], "extra_metrics": True}
        return gce_eval.evaluate_rotation(rows, blocks, torsions, **options)
    energies = np.cumsum(rng.normal(size=201))
    rows = np.column_stack([np.cos(energies / 20), np.sin(energies / 20)])
    rows = rows if faithful else rng.normal(size=(201, 64))
    options = {"metric_version": "v2", "window": 200, "window_scheme": "shared", "time_ordered": True}
    return gce_eval.evaluate_traj({"m": rows}, {"m": energies}, **options)


@pytest.mark.parametrize("task", DECLARED)
def test_a_faithful_embedding_is_better_by_every_metric(task):
    good, bad = (score(task, faithful).rows for faithful in (True, False))
    ranked = [metric for metric in DECLARED[task] if metric.better and metric.name != "mirror_acc"]
    gains = {one.name: np.nanmean(good[one.name].to_numpy() - bad[one.name].to_numpy()) for one in ranked}
    assert all(abs(gain) > 1e-3 for gain in gains.values()), gains
    found = {name: "higher" if gain > 0 else "lower" for name, gain in gains.items()}
    assert found == {metric.name: metric.better for metric in ranked}
    for metric in ranked:
        values = np.hstack([good[metric.name], bad[metric.name]])
        np.testing.assert_allclose(np.clip(values, *metric.bounds), values, atol=1e-9)
    for name in (metric.name for metric in ranked if not metric.is_diagnostic):
        assert Line(task, name, "model", 0).heading == f"{name} {'↑' if found[name] == 'higher' else '↓'}"


def test_the_manual_defines_every_metric_with_its_direction():
    page, arrows = (CHECKOUT / "docs/metrics.md").read_text("utf-8"), {"higher": "↑", "lower": "↓", None: ""}
    documented = set(re.findall(r"^\| `([\w@]+)` ?([↑↓]?) ?(†?) \|", page, re.MULTILINE))
    declared = (one for some in DECLARED.values() for one in some)
    assert {(one.name, arrows[one.better], "†" * one.is_diagnostic) for one in declared} <= documented
