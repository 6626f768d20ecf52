"""A gate releases no new warning, and a warning of the baseline excuses nothing but itself."""

import re
import shutil

import numpy as np
import pytest

import checks
from checks.sample.faults import coordinates, with_coordinates
from schemas import CannotRun
from tests.builders.trials import draft_of
from tests.faults import plant
from tests.helpers import failed, found


def gate(candidate, baseline, config="rotation", **options):
    defaults = {
        "card": "none",
        "configs": [config],
        "skip": ["files.mirror"],
        "allow_breaking": True,
        "jobs": 1,
    }
    return checks.gate(candidate, baseline=baseline, **defaults | options)


def written(bench, draft):
    for config in draft.rows:
        draft.recount(config)
    draft.settle_card()
    return bench.write(draft).folder


def lift(row, conformer, height):
    """Tear an atom out of its molecule."""
    xyz = coordinates(row["mol_blocks"][conformer])
    xyz[0, 2] += height
    row["mol_blocks"][conformer] = with_coordinates(row["mol_blocks"][conformer], xyz)


def drop(row, conformer):
    del row["mol_blocks"][conformer], row["torsion_deg"][conformer]


def turn(row, conformer, rng):
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    xyz = coordinates(row["mol_blocks"][conformer]) @ (rotation * np.linalg.det(rotation)) + 3
    row["mol_blocks"][conformer] = with_coordinates(row["mol_blocks"][conformer], xyz)


HARMS = {
    "made worse": lambda row, at: lift(row, at, 40),
    "mended, and another broken": lambda row, at: (lift(row, at, -3), lift(row, at - 1, 3)),
    "dropped, and another broken": lambda row, at: (drop(row, at), lift(row, at - 1, 3)),
    "kept, and another broken": lambda row, at: lift(row, at - 1, 3),
}


@pytest.mark.parametrize(("seed", "harm"), list(enumerate([*HARMS, None, None])))
def test_only_the_baselines_own_conformers_are_excused(bench, seed, harm):
    rng, draft = np.random.default_rng(seed), draft_of("rotation")
    rows = [row for row in draft.rows["rotation"] if len(row["mol_blocks"]) > 3]
    torn = [(rows[at], int(rng.integers(1, 4))) for at in rng.choice(len(rows), 4, replace=False)]
    for row, conformer in torn:
        lift(row, conformer, 3)
    baseline = written(bench, draft)
    (harmed, conformer), *others = torn
    for row, at in others:
        turn(row, at, rng)
        drop(row, 0)
    rng.shuffle(draft.rows["rotation"])
    draft.rows["rotation"].sort(key=lambda row: row["shard"])
    if harm:
        HARMS[harm](harmed, conformer)
    report = gate(written(bench, draft), baseline)
    assert {one.key for one in report["revision.regressions"].findings} == (
        {harmed["key"]} if harm else set()
    )
    assert report.exit_code == bool(harm)


WARNINGS = {
    "rotation": ["torn-bond-rotation", "wrong-torsion", "explicit-hydrogen", "second-key-rotation"],
    "chirality": ["torn-bond-chirality", "other-parent", "second-key-chirality"],
}


@pytest.mark.parametrize("seed", range(4))
def test_a_repair_that_only_drops_conformers_is_released(bench, tmp_path, seed):
    rng, config = np.random.default_rng(seed), list(WARNINGS)[seed % 2]
    draft = draft_of(config)
    for name in WARNINGS[config]:
        plant(draft, name, seed)
    for row in draft.rows[config]:
        if len(row["mol_blocks"]) > 2 and rng.random() < 0.5:
            row["mol_blocks"][rng.choice([0, -1])] = "junk"
    baseline, failures = written(bench, draft), tmp_path / "failures.parquet"
    checks.audit(baseline, card="none", configs=[config], failures=failures, jobs=1)
    checks.repair(baseline, tmp_path / "repaired", drop=failures)
    report = gate(tmp_path / "repaired", baseline, config)
    assert report.diff.configs[0].conformers.removed > 0
    assert report.diff.kept_findings > 0
    assert report.exit_code == 0


def test_a_rows_warning_is_not_excused_once_its_angles_change(bench):
    draft = draft_of("rotation")
    row = next(row for row in draft.rows["rotation"] if len(row["mol_blocks"]) > 6)
    row["torsion_deg"] = [0.0] * len(row["torsion_deg"])
    baseline = written(bench, draft)
    drop(row, 0)
    assert gate(written(bench, draft), baseline).exit_code == 0
    row["torsion_deg"] = [5.0] * len(row["torsion_deg"])
    assert failed(gate(written(bench, draft), baseline)) == ["revision.regressions"]


def with_licence(bench, licence):
    folder = written(bench, draft_of("rotation"))
    readme = folder / "README.md"
    readme.write_text(readme.read_text().replace("cc-by-sa-4.0", licence))
    return folder


@pytest.mark.parametrize(
    ("old", "new", "code"), [("cc-by-sa-4.0", "mit", 1), ("other", "mit", 1), ("mit", "mit", 0)]
)
def test_a_warning_about_the_readme_counts_though_the_files_are_identical(bench, old, new, code):
    report = gate(with_licence(bench, new), with_licence(bench, old))
    assert report.exit_code == code
    assert report.diff.new_findings.count == code


def test_without_a_baseline_a_warning_about_the_readme_blocks(bench):
    assert gate(with_licence(bench, "mit"), None).exit_code == 2


def test_a_warning_about_files_is_new_but_survives_another_split(bench):
    def with_another_zero(files, first_shift=90):
        draft = draft_of("rotation")
        draft.files["rotation"] = files
        for number, row in enumerate(draft.rows["rotation"]):
            shift = 90 if number else first_shift
            row["torsion_deg"] = [(angle + shift + 180) % 360 - 180 for angle in row["torsion_deg"]]
        return written(bench, draft)

    sound, shifted = written(bench, draft_of("rotation")), with_another_zero(files=2)
    assert {code for code, _ in found(gate(shifted, sound)["revision.regressions"])} == {"new-warning"}
    assert gate(with_another_zero(files=3), shifted).exit_code == 0
    # Once the data changes too, the warnings of two files cannot excuse those of three.
    assert gate(with_another_zero(files=3, first_shift=91), shifted)["revision.regressions"].errors == 1


@pytest.mark.parametrize(("old_gap", "new_gap", "code"), [(1, 10**9, 1), (50, 50, 0), (50, 7, 0)])
def test_a_wrong_size_must_be_no_worse_than_the_baselines(bench, old_gap, new_gap, code):
    def with_size_off_by(gap):
        folder = written(bench, draft_of("rotation"))
        size, readme = sum(path.stat().st_size for path in folder.glob("rotation/*")), folder / "README.md"
        stated = re.sub(r"num_examples: \d+\n", rf"\g<0>  download_size: {size + gap}\n", readme.read_text())
        readme.write_text(stated)
        return folder

    assert gate(with_size_off_by(new_gap), with_size_off_by(old_gap)).exit_code == code


@pytest.mark.parametrize("spelling", ["", "rotation", "../link"])
def test_a_source_is_no_baseline_for_itself(bench, tmp_path, spelling):
    folder = written(bench, draft_of("rotation"))
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(CannotRun, match="is the candidate itself"):
        gate(folder, folder / spelling)


def test_a_new_readme_beside_links_to_the_baselines_data_is_a_revision(bench, tmp_path):
    baseline, candidate = written(bench, draft_of("rotation")), tmp_path / "candidate"
    candidate.mkdir()
    (candidate / "rotation").symlink_to(baseline / "rotation")
    (candidate / "README.md").write_text((baseline / "README.md").read_text() + "More words.\n")
    assert gate(candidate, baseline).exit_code == 0


def test_two_outputs_cannot_have_one_path(sample, tmp_path):
    path = tmp_path / "out"
    with pytest.raises(CannotRun, match="both name"):
        gate(sample.folder, shutil.copytree(sample.folder, tmp_path / "old"), remap=path, manifest=path)
    with pytest.raises(CannotRun, match="both name"):
        checks.audit_conformers(sample.folder / "rotation", keep=path, table=path)
    assert not path.exists()
