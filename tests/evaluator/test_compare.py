"""`gce-eval compare`."""

import csv
import re
import shutil
import sys

import numpy as np
import pytest
from scipy import stats

from benchmarks.evaluator_coverage import SCENARIOS, coverage
from gce_eval.tools.compare import interval
from gce_eval.tools.comparison import Line, ModelComparison
from tests.evaluator.command import assert_refused, bit_vectors, gce_eval, read_rows
from tests.evaluator.conftest import SHARDS, sparse_floats, usual_flags, write_energies
from tests.evaluator.test_embeddings import dump

ODD_NAME = "=a_b|$c$"


@pytest.fixture(scope="module")
def runs(data, tmp_path_factory):
    """Two models' results, laid out as `run` does. The second has its rotation rows in another order."""
    root, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    noisy = data.rotation + rng.normal(size=data.rotation.shape)
    for shard in set(SHARDS):
        np.savez(
            root / f"{shard}.npz", noisy[np.repeat(SHARDS, data.rotation_columns["n_conformers"]) == shard]
        )
    np.savez(root / "traj.npz", **{name: rng.permutation(rows) for name, rows in data.traj.items()})
    for task, second in (("rotation", root), ("traj", root / "traj.npz")):
        assert gce_eval(*usual_flags(data, task, root / "a" / task)).status == 0
        assert gce_eval(*usual_flags(data, task, root / "b" / task), "--embeddings", second).status == 0
    return root / "a", root / "b"


def table(*arguments):
    outcome = gce_eval("compare", *arguments, "--format", "csv")
    assert outcome.status == 0, outcome
    return list(csv.DictReader(outcome.stdout.splitlines()))


def test_differences_are_paired_by_molecule(runs):
    lines = table(*runs)
    columns = "task metric model mean low high difference difference_low difference_high"
    assert list(lines[0]) == [
        *columns.split(),
        "molecules",
        "metric_version",
        "warnings",
        "pose",
        "diagnostic",
    ]
    assert lines == table(*runs)
    first, second = (line for line in lines if line["metric"] == "G_cka_rbf (euclidean)")
    a, b = ({r["key"]: r["G_cka_rbf"] for r in read_rows("rotation", run / "rotation")[1::2]} for run in runs)
    assert list(a) != list(b)
    expected = interval(np.array([b[key] - a[key] for key in sorted(a)]), np.arange(len(a)))
    assert [float(value) for value in list(second.values())[6:9]] == pytest.approx(expected)
    assert first["difference"] == ""
    assert float(first["mean"]) == pytest.approx(np.mean(list(a.values())))


def test_trajectories_are_the_unit_and_not_windows(runs):
    line = next(line for line in table(runs[0]) if line["metric"] == "spearman")
    means = np.reshape([row["spearman"] for row in read_rows("traj", runs[0] / "traj")], (2, 2)).mean(axis=1)
    expected = stats.t.interval(0.95, 1, means.mean(), stats.sem(means))
    assert line["molecules"] == "2"
    assert [float(line["low"]), float(line["high"])] == pytest.approx(np.clip(expected, -1, 1))


@pytest.mark.parametrize("name", ["10 trajectories", "40 parents, skewed"])
def test_intervals_cover(name):
    assert 0.92 <= coverage(SCENARIOS[name], 600) <= 0.98  # the standard error is 0.009


def test_each_mean_has_its_own_count_and_stays_in_its_range(runs):
    lines = {(line["metric"], line["model"]): line for line in table(*runs)}
    first, rows = str(runs[0] / "rotation"), read_rows("rotation", runs[0] / "rotation")[::2]
    defined = sum(np.isfinite(row["A1_spearman"]) for row in rows)
    assert int(lines["A1_spearman (cosine)", first]["molecules"]) == defined < len(rows)
    assert f"(n={defined})" in gce_eval("compare", *runs, "--format", "latex").stdout
    # With two trajectories, an interval is very wide.
    energy = [line for line in lines.values() if line["metric"] in ("EJS", "ROC_AUC", "PR_AUC")]
    assert max(float(line["high"]) for line in energy) == 1
    assert min(float(line["difference_low"] or 0) for line in energy) == -1


def test_a_diagnostic_stands_apart_and_gets_no_star(runs):
    line = table(*runs, "--metric", "AS (cosine)")[1]
    assert float(line["difference_low"]) > 0
    assert line["diagnostic"] == "True"
    for style in ("terminal", "markdown", "latex"):
        shown = gce_eval("compare", *(run / "rotation" for run in runs), "--format", style).stdout
        scores, diagnostics = shown.replace("\\", "").split("rotation diagnostics")
        assert "]*" in scores
        assert "AS " not in scores
        assert "]*" not in diagnostics
        assert "AS " in diagnostics


@pytest.mark.parametrize(
    ("low", "high", "star"), [(0.1, 0.3, True), (-0.3, -0.1, True), (-0.1, 0.1, False), (0, 0.1, False)]
)
def test_a_star_needs_an_interval_clear_of_zero(low, high, star):
    line = Line("traj", "EJS", "net", 0.5, 0.4, 0.6, (low + high) / 2, low, high)
    assert ModelComparison("traj", [line], 1, 0, {"net": {}}).cells(line)[2].endswith("*") == star


def test_many_molecules_get_the_normal_interval():
    values = np.random.default_rng(0).normal(size=50_000)
    mean, _, high = interval(values, np.arange(len(values)))
    assert high - mean == pytest.approx(1.96 * stats.sem(values), rel=0.1)


def test_fingerprints_stand_beside_vectors(data, runs, evaluate, out, tmp_path):
    dump(tmp_path / "bits.pkl", bit_vectors(data.rotation - 2))
    assert evaluate("rotation", "--embeddings", tmp_path / "bits.pkl", "--model-name", "bits").status == 0
    lines = [line for line in table(runs[0] / "rotation", out) if line["metric"].startswith("A1")]
    assert [line["model"] for line in lines] == ["custom", "bits"] * 2
    assert lines[1]["mean"] == lines[3]["mean"]


def test_every_format_keeps_a_name_as_text(runs, evaluate, out, tmp_path):
    assert evaluate("traj", "--model-name", ODD_NAME).status == 0
    folders = (runs[1] / "traj", out)
    assert table(*folders)[1]["model"] == f"'{ODD_NAME}"
    shown = gce_eval("compare", *folders, "--plot", tmp_path / "a.svg").stdout
    assert all(text in shown for text in (ODD_NAME, "spearman ↑", "traj diagnostics"))
    assert (tmp_path / "a.svg").read_text().count(f"<!-- {ODD_NAME} -->") == 3
    markdown, latex = (
        gce_eval("compare", *folders, "--format", style).stdout for style in ("markdown", "latex")
    )
    assert markdown.startswith(r"| traj | custom | =a\_b\|\$c\$ | =a\_b\|\$c\$ - custom |")
    assert r"traj & custom & =a\_b" in latex
    assert r"iso\_R2 $\uparrow$ & " in latex


def test_metrics_can_be_chosen(runs):
    lines = table(*runs, "--metric", "ks", "--metric", "AS (cosine)", "--metric", "H_LIE@k")
    assert [line["metric"] for line in lines[::2]] == [
        "AS (cosine)",
        "H_LIE@k (cosine)",
        "H_LIE@k (euclidean)",
        "KS",
    ]
    assert_refused(gce_eval("compare", *runs, "--metric", "spearmann"), 2, "did you mean 'spearman'")


def test_transposing_puts_the_models_in_rows(runs, evaluate, out):
    assert evaluate("traj", "--model-name", "my_net").status == 0
    flags = [runs[1] / "traj", out, "--metric", "kendall", "--metric", "EJS", "--transpose"]
    lines = gce_eval("compare", *flags, "--format", "markdown").stdout.splitlines()
    assert lines[0] == "| traj | kendall ↑ | EJS ↑ |"
    assert [line.split(" | ")[0] for line in lines[2:5]] == ["| custom", r"| my\_net", r"| my\_net - custom"]
    assert re.search(r"traj +kendall ↑ +EJS ↑", gce_eval("compare", *flags).stdout)


def test_every_output_states_its_basis(data, runs, evaluate, out, tmp_path):
    np.savez(tmp_path / "a.npz", **sparse_floats(data))
    flags = [
        "--embeddings",
        tmp_path / "a.npz",
        "--metric-embed",
        "tanimoto",
        "--allow",
        "tanimoto-on-floats",
    ]
    assert evaluate("traj", *flags).status == 0
    texts = [
        gce_eval("compare", out, "--format", style).stdout for style in ("terminal", "markdown", "latex")
    ]
    assert gce_eval("compare", out, "--metric", "KS", "--plot", tmp_path / "a.svg").status == 0
    for text in (*texts, (tmp_path / "a.svg").read_text()):
        assert "traj: 2 molecules, metric version v2, unknown pose." in text
        assert "Warnings for custom: tanimoto-on-floats, not-probed." in text
    assert list(table(out)[5].values())[9:] == [
        "2",
        "v2",
        "tanimoto-on-floats not-probed",
        "unknown pose",
        "False",
    ]


def test_each_warning_is_named_once(runs):
    outcome = gce_eval("compare", runs[0] / "traj")
    assert (outcome.stdout + outcome.stderr).count("not-probed") == 1


def test_runs_that_differ_are_refused(data, runs, evaluate, out, tmp_path):
    write_energies(tmp_path / "other", {name: values * 1.1 for name, values in data.energies.items()})
    for flags, phrase in (
        (["--metric-version", "paper"], "--metric-version paper, not v2"),
        (["--random-seed", 1], "--random-seed 1, not 2025"),
        (["--molecules", "toluene"], "other molecules"),
        (["--dataset-dir", tmp_path / "other"], "other data"),
    ):
        assert evaluate("traj", *flags).status == 0
        assert_refused(gce_eval("compare", runs[0], out), 2, str(out), phrase)


def test_what_cannot_be_read_or_drawn(runs, tmp_path, monkeypatch):
    assert_refused(gce_eval("compare", tmp_path), 2, "no config.json")
    copy = shutil.copytree(runs[0] / "traj", tmp_path / "copy")
    (copy / "details.csv").write_text("a,b\n1,2\n")
    assert_refused(gce_eval("compare", copy), 2, "does not hold whole results")
    (copy / "config.json").write_text('{"format": 2}')
    assert_refused(gce_eval("compare", copy), 2, "its format is 2")
    assert_refused(gce_eval("compare", runs[0], "--plot", tmp_path / "a.txt"), 2, ".png")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert_refused(gce_eval("compare", runs[0], "--plot", tmp_path / "a.png"), 2, "`plot` extra")
