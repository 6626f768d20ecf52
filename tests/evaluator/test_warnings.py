"""Embeddings that have the right shape but are not what the user thinks, and runs that score nothing."""

import numpy as np
import pytest

import gce_eval
from schemas import CannotRun
from tests.builders.evaluator_inputs import rotation_columns, write_config
from tests.evaluator.command import assert_refused, read_config, results, warning_codes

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
    assert (evaluate("chirality", "--max-molecules", 2).stderr, warning_codes(out)) == ("", [])
    np.save(tmp_path / "a.npy", shifted := np.roll(data.chirality, 1, axis=0))
    outcome = evaluate("chirality", "--max-molecules", 2, "--embeddings", tmp_path / "a.npy")
    assert (outcome.status, warning_codes(out)) == (0, ["row-order"])
    assert read_config(out)["warnings"][0]["message"] in outcome.stderr
    with pytest.warns(UserWarning, match="row-order"):
        gce_eval.evaluate_chirality(shifted, data.keys, data.counts, unsup_kmax=2)


def test_zero_and_constant_vectors(data, evaluate, out, tmp_path):
    def scored(task, rows):
        np.savez(tmp_path / "a.npz", **rows)
        outcome = evaluate(task, "--embeddings", tmp_path / "a.npz", "--output-dir", out / task)
        assert outcome.status == 0
        return warning_codes(out / task), outcome.stderr

    assert scored("rotation", {"z": data.rotation * 0})[0] == ["zero-vectors", "constant-vectors"]
    molecules, keys = [rows.copy() for rows in data.per_molecule], data.rotation_columns["key"]
    molecules[3][1], molecules[5][:] = 0, molecules[5][0]
    said = scored("rotation", {"z": np.vstack(molecules)})[1]
    assert f"1 conformers have a vector of zeros, first in {keys[3]}" in said
    assert f"1 molecules have the same vector for every conformer, first in {keys[5]}" in said
    assert scored("traj", data.traj | {"rmd17_toluene": np.ones((80, 8))})[0] == ["constant-vectors"]


def test_tanimoto_of_fractions(evaluate, out):
    assert "[tanimoto-on-floats]" in evaluate("traj", "--metric-embed", "tanimoto", "--dry-run").stderr
    assert (evaluate("traj", "--metric-embed", "tanimoto").status, warning_codes(out)) == (
        0,
        ["tanimoto-on-floats"],
    )


def test_replacing_other_results_is_said(evaluate):
    assert [evaluate("traj").stderr for _ in range(2)] == ["", ""]
    assert "--metric-version paper, not v2 [overwrites]" in evaluate("traj", "--metric-version", "v2").stderr


def test_another_tasks_flag_is_accepted(evaluate, out):
    assert evaluate("traj").status == 0
    expected, outcome = results(out), evaluate("traj", "--unsup-kmax", "none", "--shards", 1, 2)
    assert (outcome.status, results(out)) == (0, expected)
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
