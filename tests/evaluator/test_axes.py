"""The Python functions against the plain implementation."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import gce_eval
from gce_eval.metrics.stereoisomers import kmeans
from schemas import CannotRun
from tests.builders import evaluator_inputs as inputs
from tests.evaluator.command import bit_vectors, read_rows
from tests.oracles import evaluator as plain

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")  # toy vectors
both_versions = pytest.mark.parametrize("version", ["paper", "v2"])
every_space = pytest.mark.parametrize("space", ["cosine", "euclidean", "tanimoto"])


def in_space(rows, space):
    if space != "tanimoto":
        return rows, space
    return bit_vectors(
        (rows - rows.mean(axis=0)) @ np.random.default_rng(0).normal(size=(rows.shape[1], 70))
    ), "cosine"


def assert_agrees(row, expected, tolerance):
    found = {name: row[name] for name in expected}
    assert found == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)


@both_versions
@every_space
@pytest.mark.parametrize("window", [4, 90])
def test_energy(version, space, window):
    rows, energies = inputs.trajectory(np.random.default_rng(window), window + 1, width=16)
    rows, flag = in_space(rows, space)
    scores = gce_eval.evaluate_traj(
        {"m": rows},
        {"m": energies},
        metric_version=version,
        metric_embed=flag,
        window=window,
        window_scheme="shared",
        time_ordered=True,
    )
    (row,) = scores.rows.to_pylist()
    assert_agrees(row, plain.energy_window(rows[:-1], energies[:-1], version == "paper", flag, True), 1e-9)
    assert scores.details["metric_embed_resolved"] == {"m": space}


@both_versions
def test_whole_turns_change_no_score(version, data):
    blocks, angles = (data.rotation_columns[name] for name in ("mol_blocks", "torsion_deg"))
    turned = [some + 360 * (np.arange(len(some)) % 4 - 1) * (abs(some) < 180) for some in angles]
    plain_rows, turned_rows = (
        gce_eval.evaluate_rotation(data.rotation, blocks, some, metric_version=version).rows.to_pydict()
        for some in (angles, turned)
    )
    np.testing.assert_equal(turned_rows, plain_rows)


@both_versions
def test_a_blind_model_has_no_correlation_with_energy(version, data):
    energies = data.energies["rmd17_toluene"]
    blind = {"toluene": np.tile([1.0, 0], (len(energies), 1))}
    scores = gce_eval.evaluate_traj(
        blind,
        data.energies,
        allow="constant-vectors",
        metric_version=version,
        window=79,
        window_scheme="shared",
    )
    expected = {"spearman": np.nan, "kendall": np.nan, "dCor": 0, "cka_rbf": 0, "ROC_AUC": 0.5, "EJS": 0}
    assert_agrees(scores.rows.to_pylist()[0], expected, 1e-12)


@both_versions
@every_space
def test_geometry(version, space, data):
    blocks, torsions = data.rotation_columns["mol_blocks"], data.rotation_columns["torsion_deg"]
    rows, flag = in_space(data.rotation, space)
    scores = gce_eval.evaluate_rotation(rows, blocks, torsions, metric_version=version, metrics=[flag])
    start = 0
    for row, texts, angles in zip(scores.rows.to_pylist(), blocks, torsions, strict=True):
        some, start = rows[start : start + len(texts)], start + len(texts)
        assert row["space"] == space
        assert_agrees(
            row, plain.geometry(plain.best_rms(texts), some, angles, version == "paper", space), 1e-6
        )


@every_space
@pytest.mark.parametrize("value", [0, 0.1])
def test_equal_vectors_are_at_distance_zero(space, value, data):
    rows = np.full((len(data.rotation), 70), value, np.float32) * np.linspace(1, 2, 70, dtype=np.float32)
    rows[::2] *= 1 if value else -1  # The sign of a zero makes no difference.
    rows, flag = (bit_vectors(rows), "cosine") if space == "tanimoto" else (rows, space)
    allowed, columns = {"allow": ["zero-vectors", "constant-vectors"]}, data.rotation_columns
    geometry = gce_eval.evaluate_rotation(
        rows, columns["mol_blocks"], columns["torsion_deg"], metrics=flag, **allowed
    )
    assert set(geometry.rows["G_cka_rbf"].to_pylist()) == {0}
    windows = {"window": 30, "n_samples": 1, "legacy_traj_len": 40, "metric_embed": flag}
    energy = gce_eval.evaluate_traj(
        {"m": rows[:40]}, {"m": data.energies["rmd17_toluene"][:40]}, **windows, **allowed
    )
    assert energy.rows["EJS_tau"].to_pylist() == [0]
    parent = gce_eval.evaluate_chirality(rows[:9], ["A::en0", "A::en1"], [4, 5], distance=flag, **allowed)
    assert_agrees(parent.rows.to_pylist()[0], {"ESA_AUC": 0.5, "clarity": 0}, 0)


def test_extra_metrics(data):
    blocks, torsions = data.rotation_columns["mol_blocks"], data.rotation_columns["torsion_deg"]
    scores = gce_eval.evaluate_rotation(
        data.rotation, blocks, torsions, metrics=["euclidean"], extra_metrics=True
    )
    at = int(np.argmax([len(texts) for texts in blocks]))
    row, rmsd, delta = (
        scores.rows.to_pylist()[at],
        plain.best_rms(blocks[at]),
        plain.euclidean(data.per_molecule[at]),
    )
    d, z, rng = plain.upper(rmsd), plain.upper(delta), np.random.default_rng(0)
    slope, intercept = np.polyfit(z, d, 1)
    shuffled = [
        plain.upper(delta[np.ix_(order, order)]) for order in (rng.permutation(len(rmsd)) for _ in range(199))
    ]
    as_strong = sum(abs(stats.spearmanr(d, other).statistic) >= abs(row["C_mantel_r"]) for other in shuffled)
    expected = {
        "B_dcor": plain.dcor(rmsd, delta),
        "C_mantel_r": stats.spearmanr(d, z).statistic,
        "C_mantel_p": (1 + as_strong) / 200,
        "D_stress1": np.linalg.norm(d - slope * z - intercept) / np.linalg.norm(d),
        "D_fit_a": slope,
        "D_fit_b": intercept,
    }
    assert_agrees(row, expected, 1e-6)
    lines = scores.rows.select(["n_conformers", "D_stress1"]).to_pylist()
    assert {line["n_conformers"] for line in lines if np.isnan(line["D_stress1"])} == {2}
    n = len(rmsd)
    triplets = [(i, j, k) for i in range(n) for j in range(n) for k in range(n) if len({i, j, k}) == 3]
    share = np.mean([(rmsd[i, j] < rmsd[i, k]) == (delta[i, j] < delta[i, k]) for i, j, k in triplets])
    assert row["E_triplet_OP"] == pytest.approx(share, abs=0.01)  # 100,000 draws: six standard errors


@both_versions
@every_space
@pytest.mark.parametrize(
    ("counts", "copies"), [((1, 1), False), ((2, 1, 1), False), ((5, 2, 4), False), ((3, 3, 1), True)]
)
def test_chirality(version, space, counts, copies):
    rng, labels = np.random.default_rng(sum(counts)), np.repeat(range(len(counts)), counts)
    rows = (rng.normal(size=(3, 12))[labels] + rng.normal(size=(len(labels), 12))).astype(np.float32)
    rows, flag = in_space(rows[[0, 0, 2, 3, 3, 3, 6]] if copies else rows, space)
    keys = [f"P::en{label}" for label in range(len(counts))]
    (row,) = gce_eval.evaluate_chirality(
        rows, keys, counts, metric_version=version, distance=flag
    ).rows.to_pylist()
    assert_agrees(row, plain.chirality_parent(rows, labels, version == "paper", flag), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 64])
def test_kmeans_finds_scikit_learns_clusters(dtype, width):
    points = np.random.default_rng(width).normal(size=(40, width)).astype(dtype)
    for k, labels in enumerate(kmeans(points, 12), 2):
        assert adjusted_rand_score(labels, plain.kmeans(points, k)) == 1


def test_a_parent_pools_stereoisomers_that_lie_apart():
    rows = np.array([[0.0], [50], [0.1], [0.2], [7]])
    scores = gce_eval.evaluate_chirality(rows, ["A::en0", "B::en0", "A::en1", "C::en3"], [1, 1, 2, 1])
    found = scores.rows.select(["mol_id", "n", "mode"]).to_pydict()
    assert found == {
        "mol_id": ["A", "B", "C"],
        "n": [3, 1, 1],
        "mode": ["supervised+unsup", *["skip_small"] * 2],
    }


@pytest.mark.parametrize("task", ["chirality", "rotation", "traj"])
def test_function_and_command_agree(task, data, evaluate, out):
    columns = data.rotation_columns
    arguments = {
        "chirality": (data.chirality, data.keys, data.counts),
        "rotation": (data.rotation, columns["mol_blocks"], columns["torsion_deg"]),
        "traj": (data.traj, data.energies),
    }
    windows = {"window": 40, "n_samples": 2, "legacy_traj_len": 80} if task == "traj" else {}
    rows = getattr(gce_eval, f"evaluate_{task}")(*arguments[task], **windows).rows.to_pylist()
    assert evaluate(task).status == 0
    for written, row in zip(read_rows(task, out), rows, strict=True):
        row.pop("molecule", None)
        np.testing.assert_equal({name: written[name] for name in row}, row)


@pytest.mark.parametrize(
    ("task", "arguments", "keywords", "error", "message"),
    [
        ("chirality", (np.ones((3, 2)), ["A::en0"], [2]), {}, ValueError, "3 rows for 2"),
        ("chirality", (np.ones((2, 2)), ["A::en0"] * 2, [1, 1]), {}, ValueError, "appears twice"),
        ("chirality", (np.ones((2, 2)), ["A"], [2]), {}, ValueError, "is not like"),
        ("chirality", (np.ones((2, 2)), ["A::en0"], [1, 1]), {}, ValueError, "n_conformers"),
        ("chirality", ([[1], [1, 2]], ["A::en0"], [2]), {}, ValueError, "different lengths"),
        ("chirality", (np.ones((2, 2)), ["A::en0"], [2]), {"distance": "l1"}, ValueError, "distance"),
        ("rotation", (np.ones((2, 2)), [["", ""]], [[0]]), {}, ValueError, "a torsion angle for each"),
        ("rotation", (np.ones((1, 2)), [[""]], [[np.nan]]), {}, ValueError, "not finite"),
        ("traj", ({"a": np.ones((2, 2))}, {"b": [0.1, 0.2]}), {}, CannotRun, "no energies for a"),
        ("traj", ({"a": np.ones((2, 2))}, {"a": [0.1, np.inf]}), {}, ValueError, "finite numbers"),
        ("traj", ({"a": np.ones((2, 2))}, {"a": np.float32([0.1, 0.2])}), {}, ValueError, "lost precision"),
    ],
)
def test_functions_name_what_is_wrong(task, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        getattr(gce_eval, f"evaluate_{task}")(*arguments, **keywords)
