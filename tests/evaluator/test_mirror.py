"""`mirror_acc`, which only a model that sees handedness can earn."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import gce_eval
import schemas
from gce_eval.metrics.stereoisomers import score_parent
from gce_eval.options import ChiralityOptions
from tests.evaluator import command
from tests.evaluator.command import bit_vectors, read_config, read_csv, results
from tests.evaluator.models import blind, positions, signed, usr

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")


@pytest.fixture
def run(sample, out):
    def call(model, folder=out, **options):
        return gce_eval.run(model, sample.folder, folder, tasks="chirality", unsup_kmax=2, **options)

    return call


def accuracies(scores):
    rows = scores["chirality"].rows.to_pylist()
    return {row["mol_id"]: row["mirror_acc"] for row in rows if not np.isnan(row["mirror_acc"])}


def tags(molecules):
    """A fingerprint of the stereo tags alone, as a graph model would see them."""
    return bit_vectors(
        [atom.GetChiralTag() == tag for atom in list(one.GetAtoms())[:64] for tag in TAGS]
        + [False] * 2 * (64 - one.GetNumAtoms())
        for one in molecules
    )


TAGS = (Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW)


def faint(molecules):
    """A model whose sense of handedness is no stronger than the differences between conformers."""
    rows = signed(molecules)
    return np.column_stack([rows[:, :4], rows[:, 4] + rows[:, 5] / 100])


def padded(molecules):
    """A mirror-blind model that averages over its batch's padding, and so depends on the batch."""
    return blind(molecules) * sum(map(len, positions(molecules))) / len(molecules)


def test_it_is_the_share_of_siblings_that_are_closer_than_their_mirror_images(run, sample, out):
    expected = {}
    for row in pq.read_table(sample.folder / "chirality").to_pylist():
        if row["n_conformers"] > 1 and not row["key"].endswith("achiral"):
            pair = [Chem.MolFromMolBlock(text, sanitize=False) for text in row["mol_blocks"][:2]]
            images = [Chem.Mol(molecule) for molecule in pair]
            for image in images:
                image.GetConformer().SetPositions(-image.GetConformer().GetPositions())
            a, b, a_image, b_image = faint(pair + images)
            hits = np.linalg.norm([a - b_image, b - a_image], axis=1) > np.linalg.norm(a - b)
            expected.setdefault(row["mol_id"], []).extend(hits)
    expected = {name: np.mean(hits) for name, hits in expected.items()}
    assert len(set(expected.values())) > 1
    assert accuracies(run(faint, batch_size=7)) == expected
    summary = read_csv(out / "chirality/summary.csv")[0]
    assert list(summary.items())[1] == ("mirror_acc_mean", pytest.approx(np.mean(list(expected.values()))))
    line = command.gce_eval("compare", out, "--format", "csv").stdout.splitlines()[1].split(",")
    assert (line[1], line[9]) == ("mirror_acc", str(len(expected)))
    assert float(line[4]) < float(line[3]) < float(line[5]) <= 1


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (usr, {"distance": "cosine"}, 0.5),
        (padded, {"batch_size": 22}, 0.5),
        (padded, {"batch_size": 3}, 0.5),
        (tags, {}, 1),
    ],
    ids=["shape", "padding", "tiny batches", "fingerprints"],
)
def test_only_handedness_earns_it(model, options, expected, run):
    def watched(molecules):
        assert len(molecules) <= options.get("batch_size", 256)
        return model(molecules)

    assert set(accuracies(run(watched, **options)).values()) == {expected}


@pytest.mark.parametrize(("gap", "expected"), [(-2e-5, 0), (-5e-6, 0.5), (5e-6, 0.5), (2e-5, 1)])
def test_a_tie_within_rounding_counts_half(gap, expected):
    quartet = 1e3 * np.array([[0], [1], [-gap], [1 + gap]])
    assert (
        score_parent(quartet[:2], np.zeros(2, int), quartet[None], ChiralityOptions())["mirror_acc"]
        == expected
    )


def test_the_chosen_distance_is_used():
    quartet = np.array([[1.0, 0], [1, 1], [9, 1], [9, 1]])  # The images are far away, but at a smaller angle.
    for distance, expected in (("euclidean", 1), ("cosine", 0)):
        options = ChiralityOptions(distance=distance)
        assert score_parent(quartet[:2], np.zeros(2, int), quartet[None], options)["mirror_acc"] == expected


def test_each_mirror_image_has_a_pose_of_its_own(run):
    # This number ignores a reflection of x, so an image in its original's pose would always tie.
    found = accuracies(run(lambda some: [xyz[0, 1:] for xyz in positions(some)]))
    assert set(found.values()) != {0.5}


def test_the_stored_pose_leaves_it_out(run, out):
    run(signed, stored_pose=True)
    assert "mirror_acc" not in json.loads((out / "chirality/signed_per_molecule.json").read_text())[0]
    assert [path.name for path in (out / "embeddings").iterdir()] == ["chirality"]


def test_jobs_and_workers_give_one_runs_scores(run, out, tmp_path):
    run(signed, tmp_path / "whole")
    run(signed, max_molecules=5, embed_only=True)
    run("tests.evaluator.models:signed", n_jobs=2, batch_size=50)
    assert results(out / "chirality") == results(tmp_path / "whole/chirality")
    stored = sorted(out.rglob("*.parquet"))
    run(signed, resume=True)
    assert sorted(out.rglob("*.parquet")) == stored


def test_another_models_mirror_images_are_never_used(run, out):
    run(signed, model_name="net", embed_only=True)
    shutil.rmtree(out / "embeddings/chirality")
    assert set(accuracies(run(blind, model_name="net")).values()) == {0.5}


def test_a_model_that_fails_on_a_mirror_image(run, sample, out):
    table = pq.read_table(sample.folder / "chirality")
    row = next(one for one in table.to_pylist() if one["n_conformers"] > 2 and ":R" in one["key"])
    victim = signed([Chem.MolFromMolBlock(row["mol_blocks"][1], sanitize=False)])[0] * [1, 1, 1, 1, 1, -1]

    def picky(molecules):
        return [None if np.allclose(vector, victim) else vector for vector in signed(molecules)]

    with pytest.raises(schemas.InvalidData, match=f"on the mirror image of {row['key']} conformer 1, the"):
        run(picky)
    rows = run(picky, skip_failed=True)["chirality"].rows
    assert list(read_config(out / "chirality")["skipped"]) == [row["mol_id"]]
    assert (len(rows), row["mol_id"] in rows["mol_id"].to_pylist()) == (11, False)
