"""`mirror_acc`, which only a model that sees handedness can earn."""

import csv
import itertools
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
from tests.builders.evaluator_inputs import write_config
from tests.evaluator import command
from tests.evaluator.command import bit_vectors, read_config, read_csv, results
from tests.evaluator.models import cip_labels, methylenes, places, positions, signed, twist, usr, with_tags
from tests.shared_data import shared

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")


@pytest.fixture
def run(sample, out):
    def call(model, folder=out, **options):
        return gce_eval.run(model, sample.folder, folder, tasks="chirality", unsup_kmax=2, **options)

    return call


def accuracies(scores):
    rows = scores["chirality"].rows.to_pylist()
    return {row["mol_id"]: row["mirror_acc"] for row in rows if not np.isnan(row["mirror_acc"])}


def padded(molecules):
    """A mirror-blind model that averages over its batch's padding, and so depends on the batch."""
    return usr(molecules) * sum(map(len, positions(molecules))) / len(molecules)


def label_bits(molecules):
    return bit_vectors(np.hstack([labels := cip_labels(molecules) - 1, -labels]))


def faint(molecules):
    """A model whose sense of handedness is no stronger than the differences between conformers."""
    return twist(molecules) * [1, 1, 1, 0.1]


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
    assert line[1] == "mirror_acc"
    assert line[9] == str(len(expected))
    assert float(line[4]) < float(line[3]) < float(line[5]) <= 1


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (usr, {"distance": "cosine"}, 0.5),
        (padded, {"batch_size": 22}, 0.5),
        (with_tags(usr), {"batch_size": 3}, 0.5),
        (label_bits, {"max_molecules": 6}, 1),
    ],
    ids=["shape", "padding", "chiral tags", "fingerprints"],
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
    run(twist, model_name="net", embed_only=True)
    shutil.rmtree(out / "embeddings/chirality")
    assert set(accuracies(run(usr, model_name="net")).values()) == {0.5}


def test_a_model_that_fails_on_a_mirror_image(run, sample, out):
    table = pq.read_table(sample.folder / "chirality")
    row = next(one for one in table.to_pylist() if one["n_conformers"] > 2 and ":R" in one["key"])
    victim = twist([Chem.MolFromMolBlock(row["mol_blocks"][1], sanitize=False)])[0] * [1, 1, 1, -1]

    def picky(molecules):
        return [None if np.allclose(vector, victim) else vector for vector in twist(molecules)]

    with pytest.raises(schemas.InvalidData, match=f"mirror image of {row['key']} conformer 1, the"):
        run(picky)
    rows = run(picky, skip_failed=True)["chirality"].rows
    assert list(read_config(out / "chirality")["skipped"]) == [row["mol_id"]]
    assert len(rows) == 11
    assert row["mol_id"] not in rows["mol_id"].to_pylist()


def graph_of(molecule):
    """Return each bond's type and the element and charge at both ends, by its length."""
    xyz, bonds = positions([molecule])[0], {}
    for bond in molecule.GetBonds():
        ends = bond.GetBeginAtom(), bond.GetEndAtom()
        length = np.linalg.norm(xyz[ends[0].GetIdx()] - xyz[ends[1].GetIdx()]).round(7)
        bonds[length] = bond.GetBondType(), sorted((one.GetSymbol(), one.GetFormalCharge()) for one in ends)
    return bonds


def test_each_of_the_four_is_bare_and_in_an_order_of_its_own(run):
    batches = []
    run(lambda some: batches.append(some) or twist(some), max_molecules=1, batch_size=4, embed_only=True)
    originals = {str(sorted(graph_of(one).items())) for one in batches[0] + batches[1] + batches[2]}
    quartet = batches[-1]
    for molecule in quartet:
        parts = [*molecule.GetAtoms(), *molecule.GetBonds()]
        assert {name for part in parts for name in part.GetPropNames(True)} == set()
        assert {atom.GetChiralTag() for atom in molecule.GetAtoms()} == {Chem.ChiralType.CHI_UNSPECIFIED}
        assert {bond.GetBondDir() for bond in molecule.GetBonds()} == {Chem.BondDir.NONE}
        assert all(bond.GetBeginAtomIdx() < bond.GetEndAtomIdx() for bond in molecule.GetBonds())
        assert str(sorted(graph_of(molecule).items())) in originals
    assert len({str([atom.GetSymbol() for atom in one.GetAtoms()]) for one in quartet}) == 4
    assert len({str(list(graph_of(one))) for one in quartet}) == 4


def test_the_other_metrics_get_the_marks_but_no_header(sample, out, tmp_path):
    table = pq.read_table(sample.folder / "chirality").slice(0, 4).to_pydict()
    for key, blocks in zip(table["key"], table["mol_blocks"], strict=True):
        for at, block in enumerate(blocks):
            _, program, _, counts, rest = block.split("\n", 4)
            blocks[at] = "\n".join([key, program, key, f"{counts[:12]}  1{counts[15:]}", rest])
    write_config(tmp_path / "titled", "chirality", table)
    seen = []
    gce_eval.run(lambda some: seen.extend(some) or twist(some), tmp_path / "titled", out, embed_only=True)
    assert not any(value for one in seen for value in one.GetPropsAsDict(True).values())
    assert any(atom.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED for atom in seen[0].GetAtoms())


@pytest.mark.parametrize("batch_size", [1, 256])
def test_the_order_of_calls_earns_nothing(batch_size, run):
    calls = itertools.count(1)
    scores = run(lambda some: [[next(calls)] for _ in some], batch_size=batch_size)["chirality"].summary
    assert scores["mirror_acc_mean"][0].as_py() < 0.7  # In the dataset's order, these were 0.75 and over 0.9.
    assert scores["ESA_AUC_mean"][0].as_py() < 0.7


@pytest.mark.parametrize(
    ("model", "lowest", "highest"),
    [(with_tags(usr), 0.5, 0.5), (methylenes, 0.43, 0.57), (places, 0.43, 0.57), (cip_labels, 0.9, 1)],
    ids=["chiral tags", "numbered hydrogens", "place in the batch", "perceived labels"],
)
def test_only_coordinates_earn_it_on_real_molecules(model, lowest, highest, out):
    options = {"tasks": "chirality", "unsup_kmax": 2}
    summary = gce_eval.run(model, shared("real/recipe"), out, **options)["chirality"].summary
    assert lowest <= summary["mirror_acc_mean"][0].as_py() <= highest


def test_the_earlier_mirror_acc_is_never_mixed_with_this_one(run, out, tmp_path):
    expected = accuracies(run(twist))
    # Make the folder look as version 0.4.0 left it, with mirror images that would now score 0.5.
    config = read_config(out / "chirality")
    del config["mirror_acc_version"], config["file_sha256"]
    (out / "chirality/config.json").write_text(json.dumps(config))
    for path in (out / "embeddings/chirality-mirrored").iterdir():
        table = pq.read_table(path)
        metadata = table.schema.metadata | {b"model id": table.schema.metadata[b"model id"][:16]}
        table = table.set_column(2, "embedding", table["embedding"].take([0] * len(table)))
        pq.write_table(table.replace_schema_metadata(metadata), path.with_name("999999999.parquet"))
        path.unlink()
    earlier = shutil.copytree(out, tmp_path / "earlier")
    assert accuracies(run(twist, resume=True)) == expected
    shown = command.gce_eval("compare", earlier, out, "--metric", "mirror_acc", "--format", "csv").stdout
    lines = [line for line in csv.DictReader(shown.splitlines()) if line["mean"]]
    assert [line["metric"] for line in lines] == ["mirror_acc (before 0.5)", "mirror_acc"]
    assert [line["diagnostic"] for line in lines] == ["True", "False"]
    assert [line["difference"] for line in lines] == ["", ""]
