"""The probes, the controls and --random-pose: a shortcut to a high score is called out."""

import re
import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from scipy.spatial.distance import pdist

import gce_eval
from tests.evaluator import command
from tests.evaluator.command import assert_refused, read_config, warning_codes
from tests.evaluator.models import (
    bits,
    cip_labels,
    in_bfloat16,
    methylenes,
    places,
    positions,
    signed,
    twist,
    usr,
    with_dropout,
    with_noise,
    with_tags,
    with_total_energy,
)
from tests.shared_data import shared

pytestmark = pytest.mark.filterwarnings("ignore::gce_eval.messages.EvaluationWarning")


def first_bond(molecules):
    """A model that depends on the order of the bonds, though not on that of the atoms."""
    ends = [
        (one.GetBondWithIdx(0).GetBeginAtomIdx(), one.GetBondWithIdx(0).GetEndAtomIdx()) for one in molecules
    ]
    centred = (xyz - xyz.mean(axis=0) for xyz in positions(molecules))
    return [[np.linalg.norm(xyz[a] + xyz[b])] for xyz, (a, b) in zip(centred, ends, strict=True)]


PROBE_CODES = {"not-deterministic", "pose-dependent", "mirror-blind", "reads-stereo-marks", "order-dependent"}
POSE_AND_ORDER = {"pose-dependent", "order-dependent"}
MODELS = {
    "sound": (twist, set()),
    "sound, on a GPU": (in_bfloat16(twist), set()),
    "sound, with a large offset": (lambda some: twist(some) + 1e6, set()),
    "sound, beside a huge column": (with_total_energy(twist), set()),
    "labels perceived from coordinates": (cip_labels, set()),
    "shape": ("control:shape", {"mirror-blind"}),
    "shape, on a GPU": (in_bfloat16(usr), {"mirror-blind"}),
    "shape with noise": (with_noise(usr, 1e-3), {"mirror-blind"}),
    "shape with dropout": (with_dropout(usr), {"not-deterministic", "mirror-blind"}),
    "shape with chiral tags": (with_tags(usr), {"reads-stereo-marks", "mirror-blind"}),
    "tags beside a long vector": (
        lambda some: with_tags(usr)(some) + 1e4,
        {"reads-stereo-marks", "mirror-blind"},
    ),
    "the first atoms": (signed, {"order-dependent"}),
    "numbered hydrogens in a few molecules": (methylenes, {"order-dependent", "mirror-blind"}),
    "the first bond": (first_bond, {"order-dependent", "mirror-blind"}),
    "place in the batch": (places, {"not-deterministic", "mirror-blind"}),
    "fingerprints": (bits, {"mirror-blind", "order-dependent"}),
    "pose": ("control:pose", POSE_AND_ORDER),
    "pose beside a huge column": (
        with_total_energy(lambda some: [xyz[0] for xyz in positions(some)]),
        POSE_AND_ORDER,
    ),
    "centroid": (lambda some: [xyz.mean(axis=0) for xyz in positions(some)], {"pose-dependent"}),
    "orientation": (lambda some: [xyz[1] - xyz[0] for xyz in positions(some)], POSE_AND_ORDER),
    "random": ("control:random", POSE_AND_ORDER),
}


@pytest.mark.parametrize(("model", "codes"), MODELS.values(), ids=MODELS)
def test_each_kind_of_model_gets_its_warnings(model, codes, sample, out):
    options = {"unsup_kmax": 2, "max_molecules": 10, "stored_pose": True, "allow": ["constant-vectors"]}
    gce_eval.run(model, sample.folder, out, tasks=["chirality"], **options)
    assert set(warning_codes(out / "chirality")) & PROBE_CODES == codes
    probes = read_config(out / "chirality")["probes"]
    assert 16 <= probes.pop("conformers") <= 32
    assert list(probes)[:2] == ["between_conformers", "rounding"]
    assert list(probes)[2:] == ["repeated", "turned", "mirrored", "unmarked", "renumbered"]


def test_a_warning_is_shown_once_and_recorded_for_each_task(sample, out):
    flags = ["--dataset-dir", sample.folder, "--output-dir", out, "--max-molecules", 3, "--max-keys", 3]
    outcome = command.gce_eval(
        "run", "--model", "control:pose", *flags, "--task", "chirality", "--task", "rotation"
    )
    assert outcome.stderr.count("[pose-dependent]") == 1
    for task in ("chirality", "rotation"):
        assert "pose-dependent" in warning_codes(out / task)


def test_every_task_is_probed(run, out):
    with pytest.warns(UserWarning, match="training mode, unmasked padding, batch statistics"):
        run(with_dropout(usr))
    assert set(warning_codes(out / "rotation")) & PROBE_CODES == {"not-deterministic"}


def test_the_callers_warning_filter_is_honoured(run, out):
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="pose-dependent"):
        run("control:pose")
    for action, shown in (("ignore", 0), ("default", 2)):
        with warnings.catch_warnings(record=True, action=action) as caught:
            run("control:pose"), run("control:pose")
        assert sum("pose-dependent" in str(one.message) for one in caught) == shown
        assert "pose-dependent" in warning_codes(out / "rotation")


def test_row_order_blames_only_the_model(sample, out):
    gce_eval.run("control:random", sample.folder, out, tasks=["rotation"])
    (message,) = (w["message"] for w in read_config(out / "rotation")["warnings"] if w["code"] == "row-order")
    assert "The model hardly tells" in message
    assert "dataset's order" not in message


def test_a_random_pose_depends_on_the_seed_the_key_and_the_number_alone(data, tmp_path):
    def poses(name, **options):
        def model(molecules):
            return [[*xyz[:4].ravel(), *xyz.mean(axis=0)] for xyz in positions(molecules)]

        gce_eval.run(model, data.root, tmp_path / name, tasks=["rotation"], embed_only=True, **options)
        rows = pq.read_table(tmp_path / name / "embeddings/rotation").to_pylist()
        return {(row["key"], row["conformer"]): row["embedding"] for row in rows}

    first, other = poses("a"), poses("b", random_pose=1)
    assert poses("c", random_pose=0, shards=[2], batch_size=3).items() <= first.items()
    columns, axes = data.rotation_columns, []
    for key, blocks in zip(columns["key"], columns["mol_blocks"], strict=True):
        for number, xyz in enumerate(positions(map(Chem.MolFromMolBlock, blocks))):
            *posed, centre = np.reshape(first[key, number], (5, 3))
            assert [*pdist(posed), *centre] == pytest.approx([*pdist(xyz[:4]), 0, 0, 0], abs=1e-9)
            assert np.linalg.det(posed[1:] - posed[0]) == pytest.approx(np.linalg.det(xyz[1:4] - xyz[0]))
            assert first[key, number] != other[key, number]
            axes.append(posed[0] / np.linalg.norm(posed[0]))
    assert np.linalg.norm(np.mean(axes, axis=0)) < 0.3


def test_a_random_pose_is_recorded_and_never_mixed_with_another(data, run, evaluate, out, tmp_path):
    run(signed)
    flags = ["--embeddings", out / "embeddings/rotation", "--output-dir", tmp_path / "again"]
    assert evaluate("rotation", *flags).status == 0
    for folder in (out / "rotation", tmp_path / "again"):
        assert read_config(folder)["protocol"] == "metric version v2, random pose 0"
    advice = command.gce_eval("compare", out, "--published").stderr
    assert "random pose 0, not stored pose" in advice
    assert "`--metric-version paper --stored-pose --metrics cosine --molecule-list" in advice
    gce_eval.run(signed, data.root, tmp_path / "plain", tasks=["rotation"], stored_pose=True)
    assert_refused(command.gce_eval("compare", out, tmp_path / "plain"), 2, "stored pose, not random pose 0")


def test_a_pose_that_is_not_known_is_marked_and_earns_no_star(run, evaluate, out, tmp_path):
    run("control:random")
    assert evaluate("rotation", "--output-dir", tmp_path / "files").status == 0
    shown = command.gce_eval("compare", out, tmp_path / "files", "--metric", "torsion_sp").stdout
    assert re.search(r"\[\+0\.\d+, \+[\d.]+\] ", shown)
    assert "]*" not in shown
    assert all(text in shown for text in ("random pose 0 and unknown pose", "for custom: not-probed."))


@pytest.mark.parametrize("task", ["chirality", "rotation"])
def test_a_constant_model_is_refused_before_anything_is_stored(task, sample, out):
    with pytest.raises(ValueError, match="--allow constant-vectors"):
        gce_eval.run(lambda some: np.ones((len(some), 3)), sample.folder, out, tasks=task)
    assert not out.exists()


def test_a_random_pose_takes_the_shortcut_away_on_real_molecules(tmp_path):
    def means(**options):
        folder, options = tmp_path / str(len(options)), options | {"tasks": ["chirality"], "unsup_kmax": 2}
        scores = gce_eval.run("control:pose", shared("real/recipe"), folder, **options)
        return scores["chirality"].summary.to_pylist()[0]

    default = means()
    assert means(stored_pose=True)["ESA_AUC_mean"] > 0.99
    assert [default["ESA_AUC_mean"], default["mirror_acc_mean"]] == pytest.approx([0.5, 0.5], abs=0.07)
