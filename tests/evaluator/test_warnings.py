"""Embeddings that have the right shape but are not what the user thinks, and runs that score nothing."""

import shutil

import numpy as np
import pytest

import gce_eval
from schemas import CannotRun
from tests.builders.evaluator_inputs import rotation_columns, write_config
from tests.evaluator import command
from tests.evaluator.command import assert_refused, read_config, results, warning_codes
from tests.evaluator.conftest import SHORT_WINDOWS, sparse_floats, usual_flags

SHARD_ORDER, PER_SHARD = [0, 1, 10, 11, 2, 3], 40


@pytest.fixture(scope="module")
def library(data, tmp_path_factory):
    """Shards in the release's order, and vectors whose AUC is about that of a real descriptor, 0.93."""
    root, rng, shards = (
        tmp_path_factory.mktemp("library"),
        np.random.default_rng(0),
        np.repeat(SHARD_ORDER, PER_SHARD),
    )
    counts = rng.integers(2, 9, len(shards))
    columns = rotation_columns(counts, shards) | {
        "mol_blocks": [data.rotation_columns["mol_blocks"][0][:1] * count for count in counts],
        "torsion_deg": [np.zeros(count, np.float32) for count in counts],
    }
    write_config(root, "rotation", columns)
    rows = 1.4 * rng.normal(size=(len(counts), 8)).repeat(counts, axis=0) + rng.normal(size=(counts.sum(), 8))
    return root, rows, shards.repeat(counts)


def lose_a_row_in_the_last_shard(rows, shards):
    return np.vstack([np.delete(rows, np.argmax(shards == 3), axis=0), rows[:1]])


@pytest.mark.parametrize(
    ("change", "lost"),
    [
        (lambda rows, shards: rows, set()),
        (lambda rows, shards: rows[np.argsort(shards, kind="stable")], {10, 11, 2, 3}),
        (lambda rows, shards: np.roll(rows, 1, axis=0), set(SHARD_ORDER)),
        (lambda rows, shards: np.random.default_rng(0).permutation(rows), set(SHARD_ORDER)),
        (lose_a_row_in_the_last_shard, {3}),
    ],
    ids=["aligned", "numeric shard order", "shifted", "shuffled", "one row lost"],
)
def test_row_order_names_the_shards(change, lost, library, evaluate, tmp_path):
    root, rows, shards = library
    np.save(tmp_path / "a.npy", change(rows, shards))
    outcome = evaluate("rotation", "--dataset-dir", root, "--embeddings", tmp_path / "a.npy", "--dry-run")
    assert outcome.status == 0
    assert {shard for shard in SHARD_ORDER if f"shard {shard} from" in outcome.stderr} == lost
    assert ("[row-order]" in outcome.stderr) == ("see the warnings" in outcome.stdout) == bool(lost)


def test_chirality_is_judged_by_parent(data, evaluate, out, tmp_path):
    assert evaluate("chirality", "--max-molecules", 2).stderr == ""
    assert warning_codes(out) == []
    np.save(tmp_path / "a.npy", shifted := np.roll(data.chirality, 1, axis=0))
    outcome = evaluate("chirality", "--max-molecules", 2, "--embeddings", tmp_path / "a.npy")
    assert outcome.status == 0
    assert warning_codes(out) == ["row-order"]
    assert read_config(out)["warnings"][0]["message"] in outcome.stderr
    with pytest.warns(UserWarning, match="row-order"):
        gce_eval.evaluate_chirality(shifted, data.keys, data.counts, unsup_kmax=2)


@pytest.mark.parametrize("count", [1, 6, 7])
def test_constant_vectors_are_refused_in_over_half_of_the_molecules(count, data, evaluate, out, tmp_path):
    molecules = [rows * (at >= count) + rows[0] for at, rows in enumerate(data.per_molecule)]
    np.save(tmp_path / "a.npy", np.vstack(molecules))
    flags = ["rotation", "--embeddings", tmp_path / "a.npy"]
    outcome = evaluate(*flags)
    assert outcome.status == (count > 6)
    assert out.exists() == (count <= 6)
    assert f"{count} of 12 molecules have the same vector" in outcome.stderr
    assert evaluate(*flags, "--allow", "constant-vectors").status == 0
    assert "constant-vectors" in warning_codes(out)
    assert "constant-vectors" not in evaluate(*flags, "--shards", 2).stderr  # Only selected molecules count.


@pytest.mark.filterwarnings("error")
def test_a_lone_conformer_is_not_constant():
    scores = gce_eval.evaluate_chirality(np.eye(4), ["A::en0", "B::en0", "C::en0", "C::en1"], [1] * 4)
    assert len(scores.rows) == 3


def test_zero_vectors_are_refused_in_over_half_of_the_conformers(data, evaluate, tmp_path):
    def score(zeros, **options):
        rows = np.arange(1.0, 7)[:, None] * (np.arange(6) >= zeros)[:, None]
        return gce_eval.evaluate_chirality(rows, ["A::en0", "A::en1"], [3, 3], **options)

    with pytest.warns(UserWarning, match="3 of 6 conformers have a vector of zeros, first in A::en0"):
        score(3)
    with pytest.raises(ValueError, match="--allow zero-vectors"):
        score(4)
    with pytest.warns(UserWarning, match="zero-vectors"):
        score(4, allow=["zero-vectors"])
    np.save(tmp_path / "a.npy", np.vstack([rows * (at < 4) for at, rows in enumerate(data.per_molecule)]))
    assert evaluate("rotation", "--embeddings", tmp_path / "a.npy", "--shards", 0).stderr == ""


@pytest.mark.parametrize("code", ["tanimoto-on-floats", "same-embeddings"])
def test_trajectories_that_would_get_a_wrong_score(code, data, evaluate, out, tmp_path):
    flags, embeddings = ["--embeddings", tmp_path / "a.npz"], sparse_floats(data)
    if code == "same-embeddings":
        embeddings = dict.fromkeys(embeddings, embeddings["rmd17_toluene"])
    else:
        flags += ["--metric-embed", "tanimoto"]
    np.savez(tmp_path / "a.npz", **embeddings)
    for mode in ([], ["--dry-run"]):
        assert_refused(evaluate("traj", *flags, *mode), 1, f"--allow {code}")
    assert evaluate("traj", *flags, "--allow", code).status == 0
    assert warning_codes(out) == [code]


def score_axis(data, task, change, **options):
    """Score the usual embeddings of an axis from Python, after `change` was applied to each matrix."""
    if task == "chirality":
        rows = change(data.chirality)
        return gce_eval.evaluate_chirality(rows, data.keys, data.counts, unsup_kmax=3, **options)
    if task == "rotation":
        columns = (data.rotation_columns[name] for name in ("mol_blocks", "torsion_deg"))
        return gce_eval.evaluate_rotation(change(data.rotation), *columns, **options)
    embeddings = {name: change(rows) for name, rows in data.traj.items()}
    return gce_eval.evaluate_traj(embeddings, data.energies, **SHORT_WINDOWS, **options)


def codes_of(caught):
    return [warning.message.args[0] for warning in caught]


@pytest.mark.parametrize("task", ["chirality", "rotation", "traj"])
@pytest.mark.parametrize("source", [lambda at: at // 3 * 3, lambda at: at % 20], ids=["batches", "scattered"])
def test_most_conformers_with_another_ones_vector(source, task, data, recwarn):
    score_axis(data, task, lambda rows: rows[source(np.arange(len(rows)))], allow=["constant-vectors"])
    assert "shared-vectors" in codes_of(recwarn)


@pytest.mark.filterwarnings("error")
def test_half_of_the_conformers_may_share_vectors(data):
    assert score_axis(data, "traj", lambda rows: np.vstack([rows[:60], rows[:20]])).rows


ONE_DIRECTION = {
    "one column": lambda rows: rows[:, :1] - 4e5,
    "scaled copies": lambda rows: (2 + abs(rows[:, :1])) * np.float32([1, -3, 7]),
    "a huge column": lambda rows: np.column_stack([rows, np.full(len(rows), 1e10)]),
}


@pytest.mark.parametrize("change", ONE_DIRECTION.values(), ids=ONE_DIRECTION)
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("traj", {}),
        ("traj", {"metric_embed": "euclidean"}),
        ("chirality", {"distance": "cosine"}),
        ("rotation", {"metrics": ["cosine"]}),
    ],
)
def test_vectors_of_one_direction_are_refused_where_length_is_ignored(task, options, change, data):
    with pytest.raises(ValueError, match=r"the same direction.*ignore length.*--allow constant-vectors"):
        score_axis(data, task, change, **options)


def test_the_energy_axis_refuses_directions_that_float32_cannot_tell_apart(data):
    with pytest.raises(ValueError, match="the same direction"):
        score_axis(data, "traj", lambda rows: np.column_stack([rows, np.full(len(rows), -4e5)]))


@pytest.mark.filterwarnings("error")
def test_a_direction_that_turns_slowly_is_not_constant():
    angles = np.linspace(0, 1, 10_000)
    rows = np.column_stack([np.cos(angles), np.sin(angles)])
    assert gce_eval.evaluate_traj({"m": rows}, {"m": angles}, **SHORT_WINDOWS).rows


def test_counts_that_are_never_zero_are_constant_as_bits(data):
    with pytest.raises(ValueError, match="the same bits"):
        score_axis(data, "traj", lambda rows: np.ceil(100 * abs(rows)), metric_embed="tanimoto")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("task", ["chirality", "rotation"])
def test_a_constant_column_changes_no_euclidean_score(task, dtype, data, recwarn):
    def scores(size):
        def widen(rows):
            return np.column_stack([rows, np.full(len(rows), size)]).astype(dtype)

        rows = score_axis(data, task, widen).rows.to_pylist()
        return [row for row in rows if row.get("space") != "cosine"]

    plain = scores(0)
    assert codes_of(recwarn).count("constant-vectors") == 0
    for found, expected in zip(scores(1.23456789e14), plain, strict=True):
        assert found == pytest.approx(expected, nan_ok=True)
    assert any("their cosine scores mean nothing" in str(one.message) for one in recwarn) == (
        task == "rotation"
    )


def test_a_copy_that_was_cut_to_a_shorter_trajectory_is_the_same(data):
    rows, energies = data.traj["rmd17_toluene"], data.energies["rmd17_toluene"]
    with pytest.raises(ValueError, match="b has the embeddings of a"):
        gce_eval.evaluate_traj(
            {"a": rows, "b": rows[:-1]}, {"a": energies, "b": energies[1:]}, **SHORT_WINDOWS
        )


@pytest.mark.parametrize("failing", [6, 7])
def test_a_mean_over_under_half_of_the_molecules_is_refused(failing, data, evaluate, tmp_path):
    blocks = data.rotation_columns["mol_blocks"]
    junk = [["junk"] * len(some) if at < failing else some for at, some in enumerate(blocks)]
    write_config(tmp_path / "data", "rotation", data.rotation_columns | {"mol_blocks": junk})
    outcome = evaluate("rotation", "--dataset-dir", tmp_path / "data")
    assert outcome.status == (failing > 6)
    assert "[failed-molecules]" in outcome.stderr


def test_only_the_same_job_replaces_results_unasked(data, out, tmp_path):
    usual = [flag for flag in usual_flags(data, "traj", out) if flag != "--overwrite"]
    assert [command.gce_eval(*usual).status for _ in range(2)] == [0, 0]
    before = results(out)
    for flags, phrase in (
        (["--metric-version", "paper"], "--metric-version v2, not paper"),
        (["--model-name", "other"], "--model-name custom, not other"),
        (["--molecules", "toluene"], "--molecules"),
    ):
        assert_refused(command.gce_eval(*usual, *flags), 2, phrase, "--overwrite")
    other_task = [flag for flag in usual_flags(data, "rotation", out) if flag != "--overwrite"]
    assert_refused(command.gce_eval(*other_task), 2, "the task traj")
    assert results(out) == before


def test_results_are_known_by_the_embeddings_and_not_by_their_path(data, out, tmp_path):
    usual = [flag for flag in usual_flags(data, "rotation", out) if flag != "--overwrite"]
    flags = [*usual, "--embeddings", shutil.copy(data.root / "rotation.npy", tmp_path / "emb.npy")]
    assert command.gce_eval(*usual).status == 0
    assert command.gce_eval(*flags).status == 0
    before, other = results(out), data.rotation.copy()
    other[-1, -1] += 1
    np.save(tmp_path / "emb.npy", other)
    assert_refused(command.gce_eval(*flags), 2, "other embeddings", "--overwrite")
    assert results(out) == before
    assert command.gce_eval(*flags, "--overwrite").status == 0
    assert results(out) != before


def test_evaluate_keeps_the_results_of_run(data, run, out):
    run("control:shape", model_name="custom")
    flags = ["--embeddings", out / "embeddings/rotation", "--output-dir", out / "rotation"]
    outcome = command.gce_eval("evaluate", "rotation", "--dataset-dir", data.root, *flags)
    assert_refused(outcome, 2, "those of `run`")


@pytest.mark.parametrize("beside_results", [False, True])
@pytest.mark.parametrize("name", ["summary.csv", "details.csv"])
def test_a_users_own_file_is_never_replaced(name, beside_results, evaluate, out):
    out.mkdir()
    if beside_results:
        assert evaluate("traj").status == 0
    (out / name).write_text("mine")
    assert_refused(evaluate("traj", "--overwrite"), 2, name, "is left alone")
    assert (out / name).read_text() == "mine"


def test_run_deletes_no_file_of_the_user(run, out):
    (out / "rotation").mkdir(parents=True)
    (summary := out / "rotation/summary.csv").write_text("mine")
    with pytest.raises(CannotRun, match="is left alone"):
        run("control:shape", resume=False, overwrite=True)
    assert summary.read_text() == "mine"


def test_models_may_take_turns_in_one_folder(evaluate):
    for name in ("a", "b", "a"):
        assert evaluate("chirality", "--max-molecules", 2, "--model-name", name).status == 0


def test_another_tasks_flag_is_accepted(evaluate, out):
    assert evaluate("traj").status == 0
    expected, outcome = results(out), evaluate("traj", "--unsup-kmax", "none", "--shards", 1, 2)
    assert outcome.status == 0
    assert results(out) == expected
    assert "no use for --unsup-kmax, --shards" in outcome.stderr


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_nothing_to_score_is_an_error(flags, data, evaluate, out, tmp_path):
    junk = [["junk"] * len(blocks) for blocks in data.rotation_columns["mol_blocks"]]
    write_config(tmp_path / "data", "rotation", data.rotation_columns | {"mol_blocks": junk})
    outcome = evaluate("rotation", "--dataset-dir", tmp_path / "data", *flags)
    assert_refused(outcome, 1, "nothing can be scored", data.rotation_columns["key"][0], "cannot be read")
    assert_refused(evaluate("chirality", "--per-mol-min-n", 101, *flags), 1, "nothing can be scored")
    assert not out.exists()


def test_a_parent_over_the_limit_is_refused():
    with pytest.raises(CannotRun, match="B has 501 conformers, over the limit of 500"):
        gce_eval.evaluate_chirality(np.ones((503, 2)), ["A::en0", "B::en0", "B::en1"], [2, 500, 1])


@pytest.mark.parametrize(("offset", "has_an_outlier"), [(3e4, False), (4e5, True)])
def test_a_large_column_does_not_round_the_energy_axis_away(offset, has_an_outlier):
    energies = np.random.default_rng(0).normal(0, 10, 400)
    rows = np.column_stack([energies, np.full(len(energies), offset)])
    if has_an_outlier:
        rows[0] = 1
    scores = gce_eval.evaluate_traj(
        {"m": rows}, {"m": energies}, window=300, window_scheme="shared", n_samples=3
    )
    assert min(scores.rows["spearman"].to_pylist()) > 0.97


def test_a_result_that_was_edited_in_place_is_left_alone(evaluate, out):
    assert evaluate("traj").status == 0
    edited = (out / "summary.csv").read_text().replace("spearman", "Spearman")
    (out / "summary.csv").write_text(edited)
    assert_refused(evaluate("traj", "--overwrite"), 2, "summary.csv", "is left alone")
    assert (out / "summary.csv").read_text() == edited
