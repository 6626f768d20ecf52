"""`published:MODEL` against a Hub on loopback, and the protocols under which baselines are shown."""

import csv
import gzip
import hashlib
import io

import numpy as np
import pyarrow as pa
import pytest

from gce_eval.options import TASKS
from gce_eval.results import ROW_FILES, Result
from gce_eval.tools import published
from tests.evaluator.command import assert_refused, gce_eval, read_config, read_csv, results
from tests.evaluator.conftest import SHARDS
from tests.loopback_hub import hub  # noqa: F401
from tests.shared_data import shared

CHIRALITY_FILE = "chirality/gemnet/sampled_feature.npz"


@pytest.fixture
def publish(data, hub):  # noqa: F811
    arrays = {CHIRALITY_FILE: data.chirality} | {
        f"traj/gemnet/{n}.npz": rows for n, rows in data.traj.items()
    }
    shards = np.repeat(SHARDS, data.rotation_columns["n_conformers"])
    arrays |= {f"rotation/gemnet/rotation_conformers_{n}.npz": data.rotation[shards == n] for n in (0, 10)}
    files = {}
    for name, rows in arrays.items():
        np.savez(stream := io.BytesIO(), rows[:1], gemnet=rows)
        files[name] = stream.getvalue()
    lines = [f"{name},{hashlib.sha256(content).hexdigest()}" for name, content in files.items()]
    files["manifest.csv"] = "\n".join(["path,sha256", *lines]).encode()
    return lambda changed=(): hub.commit(published.REPO, files | dict(changed))


@pytest.mark.parametrize(
    ("task", "flags", "file"),
    [
        ("chirality", ["--max-molecules", 3], CHIRALITY_FILE),
        ("rotation", ["--shards", 10], "rotation/gemnet/rotation_conformers_10.npz"),
        ("traj", ["--molecules", "toluene"], "traj/gemnet/rmd17_toluene.npz"),
    ],
)
def test_only_the_needed_files_are_fetched_and_scored(task, flags, file, publish, evaluate, out, hub):  # noqa: F811
    publish()
    assert evaluate(task, *flags, "--model-name", "gemnet", "--metric-version", "paper").status == 0
    expected, outcome = results(out), evaluate(task, *flags, "--embeddings", "published:GemNet")
    assert outcome.status == 0
    assert results(out) == expected
    assert "cannot be compared with the published scores: it has" in outcome.stdout
    assert [path for _, path in hub.downloads] == ["manifest.csv", file]
    assert ("changed-baseline" in str(read_config(out)["warnings"])) == (task == "chirality")


def test_what_cannot_be_had(publish, evaluate):
    publish({CHIRALITY_FILE: b"other bytes"})
    assert_refused(evaluate("chirality", "--embeddings", "published:gemnet"), 1, CHIRALITY_FILE, "hashes to")
    assert_refused(
        evaluate("rotation", "--embeddings", "published:gemnet"), 2, "conformers_2.npz", "--shards"
    )
    assert_refused(evaluate("traj", "--embeddings", "published:gemet"), 2, "did you mean 'gemnet'")


def test_the_verdict_and_the_baselines_of_compare(data, publish, evaluate, out, monkeypatch):
    publish()
    monkeypatch.setattr(published, "PARENTS", 40)
    assert "published scores: it has" in evaluate("chirality", "--embeddings", "published:gemnet").stdout
    assert "the published runs had 52,391" in gce_eval("compare", out, "--published").stderr
    monkeypatch.setattr(published, "CHIRALITY_CONFORMERS", len(data.chirality))
    assert (
        "ESA_AUC,published:molae,0.782544,,"
        in gce_eval("compare", out, "--published", "--format", "csv").stdout
    )
    assert evaluate("chirality", "--embeddings", "published:gemnet", "--metric-version", "v2").status == 0
    assert read_config(out)["metric_version"] == "v2"
    real, ours = published._table, read_csv(out / "summary.csv")[0]["ESA_AUC_mean"]
    for gap, phrase in ((0.0009, "This reproduces"), (0.0011, "not reproduce the published scores: ESA_AUC")):
        row = {"protocol": "paper euclidean", "model": "gemnet", "ESA_AUC": str(ours + gap)}
        monkeypatch.setattr(
            published, "_table", lambda name, r=row: [r] if name == "chirality" else real(name)
        )
        assert phrase in evaluate("chirality", "--embeddings", "published:gemnet").stdout


def full_size(task, selection=(), **options):
    """A result with the published dataset's counts."""
    config = {"task": task, "dataset": {"digest": "0"}} | TASKS[task](
        **{"metric_version": "paper"} | options
    ).model_dump(mode="json")
    config |= {"molecules": range(10), "selection": {"n_rows_dataset": 1_559_779} | dict(selection)}
    names = ROW_FILES[task].headlines + ["H_LIE@k__offset_drift", "AS__offset_drift"] * (
        "replicate_offset_drift" in options
    )
    rows = {"n": [52_391] + [0] * 3902, "space": ["cosine"] * 3903} | dict.fromkeys(names, np.zeros(3903))
    return Result(None, config, pa.table(rows).drop_columns([] if task == "rotation" else "space"))


LISTED = {
    "selection": {"molecule_list_size": 146_389, "molecule_list_sha256": published.LIST_SHA256},
    "molecule_list": "keys.txt",
}
SHARD_1 = {"selection": {"shards": [1]}, "shards": [1]}


@pytest.mark.parametrize(
    ("task", "options", "metric", "value", "metrics"),
    [
        ("chirality", {"metric_version": "v2", "distance": "cosine"}, "NN1_acc", 0.444804, 5),
        ("traj", {}, "KS", 0.998367, 8),
        ("rotation", LISTED, "A1_spearman (cosine)", 0.559754, 5),
        ("rotation", {"replicate_offset_drift": True}, "AS__offset_drift (cosine)", 0.001825, 2),
        ("rotation", SHARD_1, "AS (cosine)", 0.001037, 2),
        ("rotation", SHARD_1 | {"metric_version": "v2"}, "AS (cosine)", 1.814237, 7),
    ],
)
def test_each_protocol_gets_its_own_figures(task, options, metric, value, metrics):
    gemnet = published.baselines(full_size(task, **options))["gemnet"]
    assert gemnet[metric] == value
    assert len(gemnet) == metrics


@pytest.mark.parametrize(
    ("task", "options", "phrase"),
    [
        ("rotation", {"sample_ratio": 0.1}, "--sample-ratio 0.1"),
        ("rotation", {}, "the paper's --molecule-list"),
        ("rotation", LISTED | {"selection": {"molecule_list_size": 9}}, "9 keys"),
        (
            "rotation",
            LISTED | {"selection": LISTED["selection"] | {"molecule_list_sha256": "0f"}},
            "SHA-256 0f",
        ),
        ("rotation", LISTED | {"selection": {"molecule_list_size": 146_389}}, "without its SHA-256"),
        ("traj", {"window": 500}, "--window 500, not 2000"),
        ("traj", {"energy_precision_check": "ignore"}, "float32"),
    ],
)
def test_another_protocol_gets_the_reason(task, options, phrase):
    with pytest.raises(published.OtherProtocol, match=phrase):
        published.baselines(full_size(task, **options))


def test_a_molecule_list_keeps_its_digest_however_it_is_saved(data, evaluate, out, tmp_path):
    text = "".join(f"{key}\n" for key in data.rotation_columns["key"][:3])
    (tmp_path / "keys.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert evaluate("rotation", "--molecule-list", tmp_path / "keys.gz").status == 0
    assert read_config(out)["selection"]["molecule_list_sha256"] == hashlib.sha256(text.encode()).hexdigest()


def test_the_chirality_figures_are_the_toolkits():
    for row in csv.DictReader(shared("published/table2_chirality.csv").read_text().splitlines()):
        assert published.baselines(full_size("chirality"))[row["model"]][row["metric"]] == float(
            row["paper_euclidean"]
        )
