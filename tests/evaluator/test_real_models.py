"""What real models return, and how they fail."""

import numpy as np
import pytest
from rdkit.DataStructs import SparseBitVect
from scipy import sparse

import gce_eval
import schemas
from tests.evaluator import command
from tests.evaluator.command import read_config, results
from tests.evaluator.conftest import SHORT_WINDOWS
from tests.evaluator.models import bits, positions, signed
from tests.evaluator.test_embeddings import dump
from tests.evaluator.test_run import Counting, raises, texts_of

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")


class Tensor:
    """Refuses what a PyTorch tensor refuses. PyTorch itself is too large to install for the tests."""

    def __init__(self, rows, dtype="torch.bfloat16", obstacles=("gradient", "device")):
        self.rows, self.dtype, self.obstacles = rows, dtype, set(obstacles)

    def detach(self):
        return Tensor(self.rows, self.dtype, self.obstacles - {"gradient"})

    def cpu(self):
        return Tensor(self.rows, self.dtype, self.obstacles - {"device"})

    def float(self):
        return Tensor(self.rows, "torch.float32", self.obstacles)

    def numpy(self):
        assert self.dtype == "torch.float32"
        assert self.obstacles == set()
        return self.rows


def test_every_form_of_the_same_vectors_scores_alike(data, tmp_path):
    forms = [np.asarray, Tensor, sparse.csr_matrix, sparse.coo_array, lambda rows: tuple(map(Tensor, rows))]
    forms.append(lambda rows: [sparse.csr_matrix(row) for row in rows])
    for at, form in enumerate(forms):
        # It also uses up the list that it is given.
        model = lambda some, form=form: form(signed([some.pop(0) for _ in list(some)]))  # noqa: E731
        gce_eval.run(model, data.root, tmp_path / str(at), tasks=["rotation"], max_keys=3)
        assert results(tmp_path / f"{at}/rotation") == results(tmp_path / "0/rotation")
    assert "lambda_per_key.parquet" in results(tmp_path / "0/rotation")


def as_sparse(fingerprint):
    result = SparseBitVect(len(fingerprint))
    result.SetBitsFromList(list(fingerprint.GetOnBits()))
    return result


@pytest.mark.parametrize("model", [bits, lambda some: list(map(as_sparse, bits(some)))])
def test_fingerprints_are_scored_as_evaluate_scores_them(model, data, run, evaluate, out, tmp_path):
    assert (
        run(model, model_name="bits", batch_size=7, stored_pose=True)["rotation"].rows["space"][0].as_py()
        == "tanimoto"
    )
    dump(tmp_path / "bits.pkl", bits(Counting.read(texts_of(data))))
    for path in (tmp_path / "bits.pkl", out / "embeddings/rotation"):
        evaluate("rotation", "--embeddings", path, "--model-name", "bits", "--output-dir", tmp_path / "again")
        assert results(tmp_path / "again") == results(out / "rotation")


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        (positions, "pool them"),
        (lambda some: Tensor(np.vstack(positions(some))), "pool them"),
        (lambda some: np.zeros((len(some), 99, 8)), "pool them"),
        (lambda some: sparse.csr_matrix((len(some), 2**32)), "4,294,967,296 columns; fold them"),
        (lambda some: [[1, [2]]] * len(some), "the model gave no array"),
        (lambda some: None, "the model gave None"),
        (lambda some: {"embedding": signed(some)}, "not numbers of shape"),
    ],
)
def test_output_that_cannot_be_scored_says_why(model, phrase, run):
    with pytest.raises(schemas.InvalidData, match=phrase):
        run(model)


FAULTS = {
    "raises": raises(ValueError("As")),
    "NaN": lambda rows, bad: np.where(bad[:, None], np.nan, rows),
    "a None": lambda rows, bad: [None if is_bad else row for row, is_bad in zip(rows, bad, strict=True)],
    "a lone NaN": lambda rows, bad: [
        np.nan if is_bad else row for row, is_bad in zip(rows, bad, strict=True)
    ],
    "all None": lambda rows, bad: None,
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_skipping_changes_no_other_molecules_score(fault, data, run, out, tmp_path):
    columns = data.rotation_columns
    model, keys = Counting([columns["mol_blocks"][0][0], columns["mol_blocks"][5][-1]], fault), columns["key"]
    whole = gce_eval.run(signed, data.root, tmp_path / "whole", tasks=["rotation"])[
        "rotation"
    ].rows.to_pylist()
    for _ in range(2):  # The second run resumes.
        with pytest.warns(UserWarning, match=r"cover 10 of 12 molecules \(83.3%\)"):
            rows = run(model, skip_failed=True)["rotation"].rows.to_pylist()
        np.testing.assert_equal(rows, [row for row in whole if row["key"] not in (keys[0], keys[5])])
        assert list(read_config(out / "rotation")["skipped"]) == [keys[0], keys[5]]
    shown = command.gce_eval("compare", tmp_path / "whole", out, "--metric", "A1_spearman").stdout
    assert "rotation: 10 molecules, metric version v2, random pose 0; 2 more are left out" in shown
    assert shown.count("+0.00000 [+0.00000, +0.00000]") == 2


def test_a_parent_and_a_trajectory_are_left_out_whole(sample, out):
    release = schemas.open_release(sample.folder)
    isomer = release.table("chirality", ["key", "mol_id", "mol_blocks"]).to_pylist()[1]
    frame = release.table("traj_frames", ["mol_type", "mol_block"]).to_pylist()[-2]
    model = Counting([isomer["mol_blocks"][-1], frame["mol_block"]], FAULTS["raises"])
    options = {"max_molecules": 3, "molecules": ["aspirin", frame["mol_type"]], **SHORT_WINDOWS}
    scores = gce_eval.run(model, sample.folder, out, tasks=["chirality", "traj"], skip_failed=True, **options)
    assert list(read_config(out / "chirality")["skipped"]) == [isomer["mol_id"]]
    assert len(set(scores["chirality"].rows["mol_id"].to_pylist()) - {isomer["mol_id"]}) == 2
    assert "ValueError('As')" in read_config(out / "traj")["skipped"][frame["mol_type"]]
    assert scores["traj"].rows["mol_type"].to_pylist() == ["rmd17_aspirin"]


@pytest.mark.parametrize(
    ("model", "phrase"),
    [(lambda some: 1 / 0, "failed on every molecule"), (lambda some: exit(), "raised SystemExit")],
)
def test_skipping_hides_no_model_that_does_not_work(model, phrase, run, out):
    with pytest.raises(schemas.CannotRun, match=phrase):
        run(model, skip_failed=True)
    assert not (out / "rotation").exists()
