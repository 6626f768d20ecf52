"""`gce-eval run` and `gce_eval.run`."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import gce_eval
import schemas
from gce_eval.tools import run as running
from tests.evaluator import command
from tests.evaluator.command import assert_refused, read_config, results

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.errors.EvaluationWarning")  # toy models
WINDOWS = {"window": 30, "n_samples": 1, "window_scheme": "shared"}
MODEL_FILE = """
from tests.evaluator.test_run import signed

def embed(molecules):
    return signed(molecules)

def broken(molecules):
    raise KeyError("Xe")
"""


def blind(molecules):
    points = (molecule.GetConformer().GetPositions() for molecule in molecules)
    return np.array([[len(xyz), *np.linalg.norm(xyz[:4] - xyz[-1], axis=1)] for xyz in points], np.float32)


def signed(molecules):
    points = (molecule.GetConformer().GetPositions() for molecule in molecules)
    return np.column_stack(
        [blind(molecules), np.float32([np.linalg.det(xyz[1:4] - xyz[0]) for xyz in points])]
    )


class Counting:
    """`signed`, whose output passes through `fault` from the given conformer on."""

    def __init__(self, texts=(), fault=None):
        self.seen, self.fault = 0, fault
        self.bad = [
            Chem.MolFromMolBlock(text, sanitize=False).GetConformer().GetPositions() for text in texts
        ]

    def __call__(self, molecules):
        self.seen += len(molecules)
        positions = [molecule.GetConformer().GetPositions() for molecule in molecules]
        bad = np.array([any(np.array_equal(xyz, other) for other in self.bad) for xyz in positions])
        return self.fault(signed(molecules), bad) if bad.any() else signed(molecules)


@pytest.fixture
def run(data, out):
    return lambda model, **options: gce_eval.run(model, data.root, out, tasks=["rotation"], **options)


@pytest.fixture
def run_command(data, out, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    usual = ["--model", f"{tmp_path}/mine.py:embed", "--dataset-dir", data.root, "--output-dir", out]
    return lambda *flags: command.gce_eval("run", *usual, "--task", "rotation", *flags)


def test_scores_are_those_of_the_same_vectors_in_the_dataset_order(sample, out):
    scores = gce_eval.run(signed, sample.folder, out, card=sample.card, batch_size=97, **WINDOWS)
    release = schemas.open_release(sample.folder)

    def vectors(texts):
        return signed([Chem.MolFromMolBlock(text, removeHs=False, sanitize=False) for text in texts])

    table = release.table("chirality", ["key", "n_conformers", "mol_blocks"])
    rows = vectors(table["mol_blocks"].combine_chunks().flatten().to_pylist())
    chirality = gce_eval.evaluate_chirality(rows, table["key"].to_pylist(), table["n_conformers"])
    frames = (
        release.table("traj_frames", ["mol_type", "mol_block"]).to_pandas().groupby("mol_type", sort=False)
    )
    rows = {name: vectors(some["mol_block"]) for name, some in frames}
    traj = gce_eval.evaluate_traj(rows, release.energies(), **WINDOWS)
    assert list(scores) == ["chirality", "rotation", "traj"]
    np.testing.assert_equal(scores["chirality"].rows.to_pydict(), chirality.rows.to_pydict())
    np.testing.assert_equal(scores["traj"].rows.to_pydict(), traj.rows.to_pydict())
    config = read_config(out / "chirality")
    assert config["model_name"] == "signed"
    assert "mirror-blind" not in str(config["warnings"])


def test_the_command_its_workers_and_evaluate_agree(data, run_command, evaluate, out, tmp_path):
    assert "embed: 12 molecules" in run_command().stdout
    assert run_command("--n-jobs", 2, "--batch-size", 7, "--output-dir", tmp_path / "two").status == 0
    texts = [text for blocks in data.rotation_columns["mol_blocks"] for text in blocks]
    np.save(tmp_path / "flat.npy", signed([Chem.MolFromMolBlock(text) for text in texts]))
    for path in (tmp_path / "flat.npy", out / "embeddings/rotation"):
        flags = ["--embeddings", path, "--model-name", "embed", "--output-dir", tmp_path / "again"]
        assert evaluate("rotation", *flags).status == 0
        assert results(tmp_path / "again") == results(out / "rotation") == results(tmp_path / "two/rotation")


def test_a_mirror_blind_model_is_named(sample, out):
    with pytest.warns(UserWarning, match="mirror image"):
        gce_eval.run(blind, sample.folder, out, tasks=["chirality"], unsup_kmax=2)
    assert "mirror-blind" in [warning["code"] for warning in read_config(out / "chirality")["warnings"]]


def test_only_what_is_selected_and_new_is_embedded(data, run, monkeypatch, out):
    monkeypatch.setattr(running, "_FILE_BYTES", 0)
    counts, first, second = data.rotation_columns["n_conformers"], Counting(), Counting()
    assert len(run(first, shards=[10], batch_size=5)["rotation"].rows) == 8
    assert len(list((out / "embeddings/rotation").iterdir())) == -(-first.seen // 5)
    with pytest.warns(UserWarning, match="overwrites"):
        run(second)
    assert (first.seen, second.seen) == (counts[4:8].sum(), counts.sum() - counts[4:8].sum())


def raises(error):
    def fault(rows, bad):
        raise error

    return fault


@pytest.mark.parametrize(
    ("fault", "error", "phrase", "exact"),
    [
        (raises(KeyError("Xe")), schemas.CannotRun, "raised KeyError.*test_run.py, line", True),
        (lambda rows, bad: np.where(bad[:, None], np.nan, rows), ValueError, "gave nan", True),
        (
            lambda rows, bad: [r[b:] for r, b in zip(rows, bad * 1, strict=True)],
            ValueError,
            "no array",
            False,
        ),
        (lambda rows, bad: rows[1:], ValueError, r"shape \(9, 6\), not numbers of shape \(10, d\)", False),
        (lambda rows, bad: rows[:, 1:], ValueError, "5 columns, after 6", False),
        (raises(KeyboardInterrupt()), KeyboardInterrupt, None, False),
    ],
)
def test_a_fault_names_its_conformer_and_the_run_resumes(fault, error, phrase, exact, data, run, out):
    columns = data.rotation_columns
    names = [
        (key, at) for key, n in zip(columns["key"], columns["n_conformers"], strict=True) for at in range(n)
    ]
    texts = [text for blocks in columns["mol_blocks"] for text in blocks]
    with pytest.raises(error, match=phrase) as caught:
        run(Counting([texts[23]], fault), batch_size=10)
    if phrase:
        assert "{} conformer {}".format(*names[23 if exact or phrase == "no array" else 20]) in str(
            caught.value
        )
    kept = len(pq.read_table(out / "embeddings/rotation"))
    run(mended := Counting())
    assert (kept, mended.seen) == (23 if exact else 20, len(texts) - kept)


def test_a_batch_that_is_too_large_for_the_model(run):
    with pytest.raises(schemas.CannotRun, match=r"none of them alone.*smaller --batch-size"):
        run(lambda molecules: signed(molecules) if len(molecules) < 5 else 1 / 0)


def test_a_resumed_run_refuses_another_model_or_dataset(data, run_command, tmp_path):
    assert run_command("--max-keys", 2).status == 0
    assert_refused(run_command("--model-name", "other"), 2, "another model name (embed, not other)")
    shutil.copy(tmp_path / "mine.py", tmp_path / "yours.py")
    assert_refused(run_command("--model", f"{tmp_path}/yours.py:embed"), 2, "another model (mine.py:embed")
    pq.write_table(pq.read_table(data.root / "rotation")[:8], tmp_path / "fewer.parquet")
    assert_refused(run_command("--dataset-dir", tmp_path / "fewer.parquet"), 2, "another dataset")


def test_a_model_that_cannot_be_used(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "restores-the-path")
    for model, phrase in {
        "mine": "neither MODULE:FUNCTION",
        "absent.py:embed": "cannot load absent.py",
        "mine:absent": "mine has no function absent",
        "mine:broken": "KeyError('Xe')",
    }.items():
        assert_refused(run_command("--model", model), 2, phrase)
    assert run_command("--model", "mine:embed").status == 0


def test_every_task_is_checked_before_the_model_is_called(sample, out):
    with pytest.raises(schemas.CannotRun, match="--legacy-traj-len"):
        gce_eval.run(model := Counting(), sample.folder, out)
    assert model.seen == 0
    with pytest.raises(TypeError, match="did you mean 'window'"):
        gce_eval.run(model, sample.folder, out, windows=3)


def test_a_cluster_embeds_and_scores_as_one_process_does(run_command, out, tmp_path):
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        outcome = run_command("--scheduler", cluster.scheduler_address)
        assert (outcome.status, cluster.scheduler.n_tasks > 1) == (0, True), outcome
    assert run_command("--output-dir", tmp_path / "serial").status == 0
    assert results(out / "rotation") == results(tmp_path / "serial/rotation")
