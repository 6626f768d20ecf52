"""A score belongs to the model and the data that it names."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gce_eval
from schemas import CannotRun
from tests.builders.evaluator_inputs import write_config
from tests.evaluator import command
from tests.evaluator.command import assert_refused, read_config, results, warning_codes
from tests.evaluator.conftest import SHORT_WINDOWS
from tests.evaluator.models import (
    bits,
    blind,
    in_bfloat16,
    positions,
    signed,
    usr,
    with_dropout,
    with_noise,
    with_total_energy,
)
from tests.evaluator.test_run import Counting

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_sulfur_changed(molecules):
    has_sulfur = [any(atom.GetSymbol() == "S" for atom in molecule.GetAtoms()) for molecule in molecules]
    return signed(molecules) * np.where(has_sulfur, 1.1, 1)[:, None]


OTHER_MODELS = {
    "another width": (signed, blind),
    "another kind": (signed, bits),
    "a slightly later checkpoint": (signed, lambda some: signed(some) * 1.001),
    "a change to some molecules": (signed, with_sulfur_changed),
    "a large offset": (lambda some: usr(some) + 1e6, lambda some: usr(some) * 1.1 + 1e6),
    "beside a huge column": (with_total_energy(signed), with_total_energy(lambda some: signed(some) * 1.1)),
    "dropout switched on": (lambda some: np.tile(usr(some), 30), with_dropout(lambda s: np.tile(usr(s), 30))),
    "dropout switched off": (with_dropout(usr), usr),
    "a checkpoint hidden by dropout": (
        with_dropout(lambda some: np.tile(usr(some), 30)),
        with_dropout(lambda some: np.tile(usr(some), 30) * 0.7, seed=1),
    ),
    "one that always fails": (signed, lambda some: 1 / 0),
}


@pytest.mark.parametrize(("first", "second"), OTHER_MODELS.values(), ids=OTHER_MODELS)
def test_another_model_of_the_same_name_is_refused(first, second, run, out):
    run(first, model_name="net", embed_only=True)
    before = snapshot(out)
    with pytest.raises(CannotRun, match="embeddings of another model"):
        run(second, model_name="net")
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (signed, lambda some: signed(some) * np.float32(1 + 1e-6)),
        (with_dropout(usr), with_dropout(usr, seed=1)),
        (with_dropout(usr), with_dropout(usr)),
        (with_noise(usr, 1e-3), with_noise(usr, 1e-3, seed=1)),
        (in_bfloat16(usr),) * 2,
        (
            lambda some: np.nextafter(usr(some).astype("f2"), np.float16(0)),
            lambda some: usr(some).astype("f2"),
        ),
    ],
    ids=["another processor", "dropout", "seeded dropout", "noise", "bfloat16", "the last bit of float16"],
)
def test_a_noisy_model_resumes(first, second, run):
    run(first, model_name="net", shards=[10], embed_only=True)
    assert len(run(second, model_name="net")["rotation"].rows) == 24


def test_an_edited_file_is_another_model_and_a_moved_one_is_not(run, tmp_path):
    source = "from tests.evaluator.models import signed\nembed = lambda molecules: signed(molecules) * {}"
    for name in ("v1.py", "v2.py"):
        (tmp_path / name).write_text(source.format(1))
        assert run(f"{tmp_path / name}:embed", max_keys=3)
    (tmp_path / "v2.py").write_text(source.format(2))
    with pytest.raises(CannotRun, match="embeddings of another model"):
        run(f"{tmp_path}/v2.py:embed")


def test_a_model_imports_the_modules_beside_it_and_not_an_earlier_models(run, tmp_path, monkeypatch):
    (tmp_path / "its_weights.py").write_text("SCALE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    for version, scale in (("v1", 1), ("v2", 2)):
        (tmp_path / version).mkdir()
        (tmp_path / version / "its_weights.py").write_text(f"SCALE = {scale}")
        imports = "from its_weights import SCALE\nfrom tests.evaluator.models import signed\n"
        (tmp_path / version / "model.py").write_text(imports + "embed = lambda some: signed(some) * SCALE")
    run(f"{tmp_path}/v1/model.py:embed", embed_only=True)
    with pytest.raises(CannotRun, match="embeddings of another model"):
        run(f"{tmp_path}/v2/model.py:embed")


def test_only_the_models_own_files_are_scored(data, run, out, tmp_path):
    store = out / "embeddings/rotation"
    store.mkdir(parents=True)
    np.savez(store / "old.npz", data.rotation)
    run(signed)
    gce_eval.run(signed, data.root, tmp_path / "clean", tasks=["rotation"])
    assert results(out / "rotation") == results(tmp_path / "clean/rotation")

    gce_eval.run(lambda s: signed(s) + 1, data.root, tmp_path / "b", tasks=["rotation"], model_name="signed")
    stray = shutil.copy(next((tmp_path / "b/embeddings/rotation").iterdir()), store / "z.parquet")
    with pytest.raises(CannotRun, match=r"another model \(in z.parquet"):
        run(signed)
    pq.write_table(pq.read_table(stray).replace_schema_metadata(), stray)
    with pytest.raises(CannotRun, match=r"z\.parquet was not written by `run`"):
        run(signed)


def test_files_of_several_runs_are_not_scored_as_one(data, evaluate, tmp_path):
    for name, options in (("a", {"shards": [0, 2]}), ("b", {"shards": 10, "stored_pose": True})):
        gce_eval.run(signed, data.root, tmp_path / name, tasks="rotation", embed_only=True, **options)
        shutil.copytree(tmp_path / name / "embeddings/rotation", tmp_path / "both", dirs_exist_ok=True)
    outcome = evaluate("rotation", "--embeddings", tmp_path / "both")
    assert_refused(outcome, 1, "signed (random pose 0), signed (stored pose)", "mixed-embeddings")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"resume": False}, "pass --resume; else pass --overwrite"),
        ({"resume": False, "embed_only": True}, "pass --resume"),
        ({"overwrite": True}, "not both"),
        ({"stored_pose": True, "random_pose": 0}, "not both"),
        ({"stored_pose": True}, "only --random-pose 0 can resume"),
        ({"model_name": "other"}, "results of net that cannot be resumed"),
    ],
)
def test_a_finished_folder_is_refused_before_the_model_is_called(options, phrase, run, out):
    run(signed, model_name="net", max_keys=2)
    before = snapshot(out)
    with pytest.raises(CannotRun, match=phrase):
        run(lambda some: exit(), **{"model_name": "net"} | options)
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        ("absent.py:embed", {}, "there is no file"),
        (lambda some: 1 / 0, {}, "ZeroDivisionError"),
        (lambda some: 1 / 0, {"skip_failed": True}, "ZeroDivisionError"),
        (positions, {}, "pool them"),
        (signed, {"shards": [3]}, "no shard 3"),
        (signed, {"tasks": ["rotation", "traj"]}, "--legacy-traj-len|frames"),
    ],
    ids=["absent", "raises", "raises, skipping", "per atom", "bad option", "bad second task"],
)
def test_overwriting_destroys_nothing_if_the_run_cannot_start(model, options, phrase, run, out):
    run(signed, max_keys=2)
    before = snapshot(out)
    with pytest.raises((CannotRun, ValueError), match=phrase):
        run(model, resume=False, overwrite=True, **options)
    assert snapshot(out) == before


def test_overwriting_goes_on_if_a_probed_conformer_may_be_skipped(data, run):
    model = Counting(data.rotation_columns["mol_blocks"][0][:1], lambda rows, bad: None)
    assert len(run(model, resume=False, overwrite=True, skip_failed=True, max_keys=3)["rotation"].rows) == 4


def test_overwriting_gives_a_fresh_runs_scores_and_keeps_foreign_files(data, run, out, tmp_path):
    run(signed, model_name="net")
    (note := out / "embeddings/rotation/notes.txt").write_text("mine")
    next(note.parent.glob("*.parquet")).write_text("damaged")
    run(blind, model_name="net", resume=False, overwrite=True, embed_only=True)
    assert note.read_text() == "mine"
    assert list((out / "rotation").iterdir()) == []
    run(blind, model_name="net", resume=False)
    gce_eval.run(blind, data.root, tmp_path / "fresh", tasks="rotation", model_name="net")
    assert results(out / "rotation") == results(tmp_path / "fresh/rotation")
    shutil.rmtree(out / "embeddings")
    with pytest.raises(CannotRun, match="cannot be resumed"):
        run(signed, model_name="net")


def at_once(run, *jobs):
    """Run the jobs so that each has found the folder empty before any writes to it."""
    barrier = threading.Barrier(len(jobs), timeout=600)

    def start(model, options):
        first_call = [True]

        def waiting(molecules):
            if first_call and first_call.pop():
                barrier.wait()
            return model(molecules)

        return run(waiting, **options)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return [pool.submit(start, *job) for job in jobs]


def test_of_two_models_that_start_at_once_one_is_refused(data, run, tmp_path):
    models = (signed, lambda some: signed(some) ** 2)
    futures = at_once(run, *((model, {}) for model in models))
    (winner,) = (at for at, future in enumerate(futures) if not future.exception())
    assert "another model" in str(futures[1 - winner].exception())
    alone = gce_eval.run(models[winner], data.root, tmp_path / "alone", tasks=["rotation"])
    np.testing.assert_equal(
        futures[winner].result()["rotation"].rows.to_pydict(), alone["rotation"].rows.to_pydict()
    )


def test_jobs_of_one_model_share_a_folder_even_if_they_overlap(data, run, evaluate, out, tmp_path):
    jobs = ({"shards": [0, 10], "batch_size": 7}, {"shards": [10, 2]})
    futures = at_once(run, *((signed, options | {"embed_only": True}) for options in jobs))
    assert [future.result() for future in futures] == [{}, {}]
    assert not (out / "rotation").exists()
    stored = snapshot(out / "embeddings")
    run(signed, model_name="waiting")
    assert snapshot(out / "embeddings") == stored
    gce_eval.run(signed, data.root, tmp_path / "alone", tasks=["rotation"], model_name="waiting")
    flags = ["--embeddings", out / "embeddings/rotation", "--model-name", "waiting"]
    assert evaluate("rotation", *flags, "--output-dir", tmp_path / "again").status == 0
    assert results(out / "rotation") == results(tmp_path / "alone/rotation") == results(tmp_path / "again")


def test_rows_decide_and_not_their_encoding(data, run, evaluate, out, tmp_path):
    table = pq.read_table(data.root / "rotation")
    pq.write_table(table, same := tmp_path / "same.parquet", compression="zstd")
    reversed_blocks = pa.array([blocks[::-1] for blocks in table["mol_blocks"].to_pylist()])
    other = tmp_path / "other.parquet"
    pq.write_table(table.drop_columns("mol_blocks").append_column("mol_blocks", reversed_blocks), other)
    run(signed)
    gce_eval.run(signed, same, out, tasks=["rotation"], resume=True)
    with pytest.raises(CannotRun, match="another dataset, whose rows differ"):
        gce_eval.run(signed, other, out, tasks=["rotation"], resume=True)
    for dataset, is_other in ((data.root, False), (other, True)):
        flags = [
            "--embeddings",
            out / "embeddings/rotation",
            "--output-dir",
            again := tmp_path / str(is_other),
        ]
        flags += ["--dataset-dir", dataset]
        assert evaluate("rotation", *flags).status == is_other
        assert evaluate("rotation", *flags, "--allow", "other-dataset").status == 0
        assert warning_codes(again).count("other-dataset") == is_other
        assert command.gce_eval("compare", out, again).status == (2 if is_other else 0)


def test_other_frames_with_the_same_energies_are_other_data(sample, out, tmp_path):
    frames = pq.read_table(sample.folder / "traj_frames")
    retitled = pc.binary_join_element_wise("x", frames["mol_block"], "")
    write_config(
        tmp_path / "other",
        "traj_frames",
        frames.drop_columns("mol_block").append_column("mol_block", retitled),
    )
    shutil.copytree(sample.folder / "traj_energies", tmp_path / "other/traj_energies")
    options = {"tasks": ["traj"], "molecules": ["ethanol"], "resume": True, **SHORT_WINDOWS}
    gce_eval.run(signed, sample.folder, out, **options)
    with pytest.raises(CannotRun, match="another dataset"):
        gce_eval.run(signed, tmp_path / "other", out, **options)
    gce_eval.run(signed, tmp_path / "other", tmp_path / "b", **options)
    assert_refused(command.gce_eval("compare", out, tmp_path / "b"), 2, "other frames")

    flags = ["--molecules", "ethanol", "--window", 30, "--n-samples", 1, "--window-scheme", "shared"]
    flags += ["--dataset-dir", tmp_path / "other", "--output-dir", tmp_path / "c"]
    outcome = command.gce_eval("evaluate", "traj", *flags, "--embeddings", out / "embeddings/traj")
    assert_refused(outcome, 1, "--allow other-dataset")
    command.gce_eval("evaluate", "traj", *flags, "--embeddings", sample.folder / "embeddings/traj")
    assert_refused(command.gce_eval("compare", out, tmp_path / "c"), 2, "other frames")


def test_a_release_with_fewer_rows_than_its_readme_declares(data, evaluate, out, tmp_path):
    shutil.copytree(data.root / "rotation", tmp_path / "cut/rotation")
    readme = (
        "---\ndataset_info:\n- config_name: rotation\n  splits:\n  - name: train\n    num_examples: {}\n---\n"
    )
    for declared in (12, 32):
        (tmp_path / "cut/README.md").write_text(readme.format(declared))
        assert evaluate("rotation", "--dataset-dir", tmp_path / "cut").status == (declared == 32)
        assert evaluate("rotation", "--dataset-dir", tmp_path / "cut", "--allow", "readme-rows").status == 0
        assert ("readme-rows" in warning_codes(out)) == (declared == 32)
    assert "has 12 rows here, but the README declares 32" in str(read_config(out)["warnings"])
    with pytest.raises(ValueError, match="readme-rows"):  # The model is not called.
        gce_eval.run(lambda some: exit(), tmp_path / "cut", tmp_path / "run", tasks="rotation")


@pytest.mark.parametrize("where", ["checkpoint", "broken", "dataset", "dataset/rotation", "link"])
def test_an_output_folder_that_holds_something_else(where, data, evaluate, tmp_path):
    shutil.copytree(data.root / "rotation", tmp_path / "dataset/rotation")
    (tmp_path / "link").symlink_to(tmp_path / "dataset")
    for name, text in (("checkpoint", '{"hidden_size": 64}'), ("broken", "[")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(text)
    before, flags = (
        snapshot(tmp_path),
        ["--dataset-dir", tmp_path / "dataset", "--output-dir", tmp_path / where],
    )
    assert_refused(evaluate("rotation", *flags), 2, "choose another --output-dir")
    outcome = command.gce_eval("run", "--model", "control:pose", "--task", "rotation", *flags)
    assert_refused(outcome, 2, "choose another --output-dir")
    assert snapshot(tmp_path) == before
