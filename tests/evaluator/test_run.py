"""`gce-eval run` and `gce_eval.run`."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from scipy.spatial.distance import pdist

import gce_eval
import schemas
from gce_eval.tools.run import store
from tests.evaluator import command
from tests.evaluator.command import assert_refused, read_config, results
from tests.evaluator.conftest import SHORT_WINDOWS
from tests.evaluator.models import positions, signed

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")  # toy models
MODEL_FILE = """
import sys, types
from tests.evaluator.models import signed

net = types.SimpleNamespace(forward=signed)
leaves = lambda molecules: sys.exit()

def embed(molecules):
    return signed(molecules)

def broken(molecules):
    raise KeyError("Xe")
"""


def texts_of(data):
    return [text for blocks in data.rotation_columns["mol_blocks"] for text in blocks]


class Counting:
    """`signed`, whose output passes through `fault` from the given conformer on."""

    def __init__(self, texts=(), fault=None):
        self.seen, self.fault = 0, fault
        self.bad = [pdist(xyz) for xyz in positions(self.read(texts))]

    @staticmethod
    def read(texts):
        return [Chem.MolFromMolBlock(text, removeHs=False, sanitize=False) for text in texts]

    def __call__(self, molecules):
        self.seen += len(molecules)
        bad = np.array(
            [
                any(len(a) == len(b) and np.allclose(a, b) for b in self.bad)
                for a in map(pdist, positions(molecules))
            ]
        )
        return self.fault(signed(molecules), bad) if bad.any() else signed(molecules)


@pytest.fixture
def run_command(data, out, tmp_path):
    (tmp_path / "mine.py").write_text(MODEL_FILE)
    usual = {"--model": f"{tmp_path}/mine.py:embed", "--dataset-dir": data.root, "--output-dir": out}

    def call(*flags):
        defaults = (part for flag, value in usual.items() if flag not in flags for part in (flag, value))
        return command.gce_eval("run", *defaults, "--stored-pose", "--task", "rotation", *flags)

    return call


def test_scores_are_those_of_the_same_vectors_in_the_dataset_order(sample, out):
    scores = gce_eval.run(
        signed, sample.folder, out, card=sample.card, batch_size=97, stored_pose=True, **SHORT_WINDOWS
    )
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
    traj = gce_eval.evaluate_traj(rows, release.energies(), **SHORT_WINDOWS)
    assert list(scores) == ["chirality", "rotation", "traj"]
    np.testing.assert_equal(scores["chirality"].rows.to_pydict(), chirality.rows.to_pydict())
    np.testing.assert_equal(scores["traj"].rows.to_pydict(), traj.rows.to_pydict())
    config = read_config(out / "chirality")
    assert config["model_name"] == "signed"
    assert "mirror-blind" not in str(config["warnings"])


def test_the_command_and_evaluate_agree(data, run_command, evaluate, out, tmp_path):
    assert "embed: 12 molecules" in run_command().stdout
    assert run_command("--batch-size", 7, "--output-dir", tmp_path / "two").status == 0
    texts = [text for blocks in data.rotation_columns["mol_blocks"] for text in blocks]
    np.save(tmp_path / "flat.npy", signed([Chem.MolFromMolBlock(text) for text in texts]))
    for path in (tmp_path / "flat.npy", out / "embeddings/rotation"):
        flags = ["--embeddings", path, "--model-name", "embed", "--output-dir", tmp_path / "again"]
        assert evaluate("rotation", *flags).status == 0
        assert results(tmp_path / "again") == results(out / "rotation") == results(tmp_path / "two/rotation")


def test_only_what_is_selected_and_new_is_embedded(data, run, monkeypatch, out, capsys):
    monkeypatch.setattr(store, "_FILE_BYTES", 0)
    counts, model, folder = data.rotation_columns["n_conformers"], Counting(), out / "embeddings/rotation"
    assert len(run(model, shards=[10], batch_size=2)["rotation"].rows) == 8
    assert len(pq.read_table(folder)) == counts[4:8].sum()
    files = len(list(folder.iterdir()))
    run(model, batch_size=5)
    assert "replace others in" in capsys.readouterr().err
    assert len(list(folder.iterdir())) > files + 5
    assert len(pq.read_table(folder)) == counts.sum()
    run(last := Counting())
    assert last.seen <= 8 * 32  # Six passes probe the model, and two check what is stored.


def raises(error):
    def fault(rows, bad):
        raise error

    return fault


@pytest.mark.parametrize(
    ("fault", "error", "phrase"),
    [
        (
            raises(KeyError("Xe")),
            schemas.CannotRun,
            "on {name}, the model raised KeyError.*test_run.py, line",
        ),
        (lambda rows, bad: np.where(bad[:, None], np.nan, rows), ValueError, "on {name}, the model gave nan"),
        (
            lambda rows, bad: [r[b:] for r, b in zip(rows, bad * 1, strict=True)],
            ValueError,
            "on {name}, the model gave no array",
        ),
        (lambda rows, bad: rows[1:], ValueError, r"shape \(9, 6\), not numbers of shape \(10, d\)"),
        (lambda rows, bad: rows[:, 1:], ValueError, "has 5 columns, but its earlier output has 6"),
        (raises(KeyboardInterrupt()), KeyboardInterrupt, None),
    ],
)
def test_a_fault_names_its_conformer_and_the_run_resumes(fault, error, phrase, data, run, out):
    key, blocks = data.rotation_columns["key"][8], data.rotation_columns["mol_blocks"][8]
    assert len(blocks) > 2  # The probes then leave its last conformer alone.
    with pytest.raises(error, match=phrase and phrase.format(name=f"{key} conformer {len(blocks) - 1}")):
        run(Counting(blocks[-1:], fault), batch_size=10)
    probed = 2 * len(data.rotation_columns["key"])
    assert probed < len(pq.read_table(out / "embeddings/rotation")) < len(texts_of(data))
    run(Counting())
    assert len(pq.read_table(out / "embeddings/rotation")) == len(texts_of(data))


def test_a_batch_that_is_too_large_for_the_model(run):
    with pytest.raises(schemas.CannotRun, match=r"none of them alone.*smaller --batch-size"):
        run(lambda molecules: signed(molecules) if len(molecules) < 5 else 1 / 0)


def test_a_resumed_run_refuses_another_model_or_dataset(data, run_command, tmp_path):
    assert run_command("--max-keys", 2, "--embed-only").status == 0
    assert_refused(run_command("--model-name", "other"), 2, "another model name (embed, not other)")
    (tmp_path / "yours.py").write_text(MODEL_FILE.replace("signed(molecules)", "-signed(molecules)"))
    assert_refused(run_command("--model", f"{tmp_path}/yours.py:embed"), 2, "another model (in ")
    pq.write_table(pq.read_table(data.root / "rotation")[:8], tmp_path / "fewer.parquet")
    assert_refused(run_command("--dataset-dir", tmp_path / "fewer.parquet"), 2, "another dataset")


def test_a_model_that_cannot_be_used(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text("raise SystemExit(0)")
    monkeypatch.syspath_prepend(tmp_path / "restores-the-path")
    for model, phrase in {
        "mine": "neither MODULE:FUNCTION",
        "absent.py:embed": "absent.py to load the model from",
        "mine:absent": "mine.py has no function absent",
        "mine:net.absent": "mine.py has no function net.absent",
        "mine:broken": "KeyError('Xe')",
        "mine:leaves": "the model raised SystemExit",
        "script.py:embed": "script.py, line 1: SystemExit",
        "control:shap": "did you mean 'shape'",
    }.items():
        assert_refused(run_command("--model", model), 2, phrase)
    assert "net.forward: 12 molecules" in run_command("--model", "mine:net.forward").stdout


def test_a_flag_of_a_task_that_does_not_run_is_named(run_command):
    stderr = run_command("--max-molecules", 2, "--max-keys", 2).stderr
    assert "rotation has no use for --max-molecules [ignored-flags]" in stderr


def test_without_a_task_only_what_the_dataset_never_had_is_left_out(data, tmp_path):
    shutil.copytree(data.root / "rotation", tmp_path / "data/rotation")
    flags = ["run", "--model", "control:shape", "--dataset-dir", tmp_path / "data", "--output-dir"]
    outcome = command.gce_eval(*flags, tmp_path / "a")
    assert outcome.status == 0
    assert "no data for chirality or traj" in outcome.stderr
    listing = "- config_name: {0}\n  data_files: {0}/*\n"
    readme = f"---\nconfigs:\n{listing.format('rotation')}{listing.format('chirality')}---\n"
    (tmp_path / "data/README.md").write_text(readme)
    assert_refused(command.gce_eval(*flags, tmp_path / "b"), 2, "no chirality data")


def test_every_task_is_checked_before_the_model_is_called(sample, out):
    with pytest.raises(schemas.CannotRun, match="--legacy-traj-len"):
        gce_eval.run(model := Counting(), sample.folder, out)
    assert model.seen == 0
    with pytest.raises(TypeError, match="did you mean 'window'"):
        gce_eval.run(model, sample.folder, out, windows=3)
