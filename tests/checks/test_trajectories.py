import csv
import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from rdkit import Chem

import checks
from checks.sample.draft import trajectory_rows
from checks.sample.faults import coordinates, with_coordinates
from checks.sample.recipes import block_of
from schemas.dataset import MOL_TYPES
from tests.faults import plant
from tests.helpers import failed, found
from tests.shared_data import shared

TRAJ = ("traj_frames", "traj_energies")
REFERENCE_CHECKS = ("traj_frames.rmd17", "traj_energies.rmd17")


def audit_with(sample, reference):
    return checks.audit(sample.folder, configs=TRAJ, card=sample.card, rmd17=reference, jobs=1)


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (lambda arrays: arrays["energies"].astype("f4"), "float32-cast", "cast to float32"),
        (lambda arrays: arrays["energies"] * 4.184, "other-unit", "times 4.184 (kJ/mol)"),
        (lambda arrays: arrays["energies"] * 23.0605, "other-unit", "times 23.0605 (taken for eV"),
        (lambda arrays: arrays["energies"] - 12.5, "shifted", "shifted by -12.5"),
        (lambda arrays: arrays["energies"][::-1], "reordered", "another order"),
        (lambda arrays: arrays["old_energies"], "old-energies", "old_energies"),
        (lambda arrays: arrays["energies"].round(8), "values-differ", "differ"),
        (lambda arrays: arrays["energies"][:-1], "length-differs", "199 energies, but rMD17 has 200"),
    ],
)
def test_how_energies_differ_is_recognised(bench, draft, edit, code, words):
    draft.rows["traj_energies"][3]["energies"] = edit(draft.reference[MOL_TYPES[3]]).tolist()
    result = bench.check(draft, "traj_energies.rmd17")
    assert found(result) == [(code, 3)]
    assert words in result.findings[0].message


@pytest.mark.parametrize(("true", "errors"), [(1.50505, 0), (1.50495, 0), (1.505051, 1)])
def test_a_rounding_tie_passes_and_a_hair_more_does_not(bench, draft, true, errors):
    row, arrays = draft.rows["traj_frames"][0], dict(draft.reference[MOL_TYPES[0]])
    xyz, arrays["coords"] = coordinates(row["mol_block"]), arrays["coords"].copy()
    xyz[1, 1], arrays["coords"][0, 1, 1] = 1.505, true
    row["mol_block"], draft.reference = (
        with_coordinates(row["mol_block"], xyz),
        {**draft.reference, MOL_TYPES[0]: arrays},
    )
    assert abs(1.50505 - 1.505) > 5e-5
    assert bench.check(draft, "traj_frames.rmd17").errors == errors


def test_a_molecule_that_resumes_is_reported_where_it_does(bench, draft):
    rows = draft.rows["traj_frames"]
    rows.append(rows.pop(199))
    assert found(bench.check(draft, "traj_frames.order")) == [("split-run", 2799)]


def test_without_a_reference_the_comparisons_are_skipped(sample):
    report = audit_with(sample, None)
    assert [report[name].status for name in REFERENCE_CHECKS] == ["skipped"] * 2
    assert report.exit_code == 0


def test_the_official_archive_and_nested_folders_are_read(sample, tmp_path):
    with tarfile.open(tmp_path / "rmd17.tar.bz2", "w:bz2") as archive:
        archive.add(sample.rmd17, "rmd17/npz_data")
    shutil.copytree(sample.rmd17, tmp_path / "nested/rmd17/npz_data")
    for reference in (tmp_path / "rmd17.tar.bz2", tmp_path / "nested"):
        assert audit_with(sample, reference).verdict == "pass"
    (tmp_path / "rmd17.tar.bz2").write_bytes((tmp_path / "rmd17.tar.bz2").read_bytes()[:-5000])
    report = audit_with(sample, tmp_path / "rmd17.tar.bz2")
    assert report.exit_code == 2
    assert failed(report) == []


def huge_header(path, arrays):
    with zipfile.ZipFile(path, "w") as npz:
        for name in ("nuclear_charges", "coords", "energies"):
            header = io.BytesIO()
            shape = (10**12, 9, 3) if name == "coords" else arrays[name].shape
            np.lib.format.write_array_header_1_0(
                header, {"descr": "<f8", "fortran_order": False, "shape": shape}
            )
            npz.writestr(f"{name}.npy", header.getvalue())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, arrays: path.write_text("<html>Sign in</html>"), "HTML page"),
        (lambda path, arrays: path.write_bytes(path.read_bytes()[:5000]), "not a readable .npz"),
        (lambda path, arrays: np.savez(path, E=[1], R=[1], z=[1]), "original MD17"),
        (lambda path, arrays: np.savez(path, **arrays | {"energies": arrays["energies"][:50]}), "50 frames"),
        (
            lambda path, arrays: np.savez(path, **arrays | {"nuclear_charges": [1] * 9}),
            "atoms are not CCOHHHHHH",
        ),
        (
            lambda path, arrays: np.savez(path, **arrays | {"coords": arrays["coords"].astype("f4")}),
            "float32",
        ),
        (huge_header, "1000000000000"),
    ],
)
def test_a_bad_reference_is_blamed_by_name_and_the_rest_runs(sample, draft, tmp_path, spoil, cause):
    shutil.copytree(sample.rmd17, tmp_path / "rmd17")
    spoil(tmp_path / "rmd17/rmd17_ethanol.npz", draft.reference["rmd17_ethanol"])
    report = audit_with(sample, tmp_path / "rmd17")
    assert report.verdict == "incomplete"
    assert report.exit_code == 2
    assert failed(report) == []
    for result in map(report.__getitem__, REFERENCE_CHECKS):
        assert result.status == "not_run"
        assert "rmd17_ethanol.npz" in result.reason
        assert cause in result.reason
        assert (result.examined, result.unexamined) == ((2600, 200) if "frames" in result.id else (9, 1))


def test_a_failed_check_outranks_a_bad_reference(bench, draft, tmp_path):
    plant(draft, "float32-energies")
    (tmp_path / "empty").mkdir()
    report = bench.audit(draft, *TRAJ, rmd17=tmp_path / "empty")
    assert report.exit_code == 1
    assert failed(report) == ["traj_energies.float64"]
    assert len(report.problems) == 1


def test_the_real_frames_pass_and_their_float32_cast_fails(bench, draft):
    real = shared("real/rmd17")
    draft.rows = {config: [] for config in TRAJ}
    for mol_type in MOL_TYPES:
        arrays = np.load(real / f"{mol_type}.npz")
        molecule = Chem.RWMol()  # No bonds, as a reader of XYZ frames would leave it.
        for charge in arrays["nuclear_charges"].tolist():
            molecule.AddAtom(Chem.Atom(charge))
        molecule.AddConformer(Chem.Conformer(molecule.GetNumAtoms()))
        frames, energies = trajectory_rows(
            mol_type, [block_of(molecule, xyz) for xyz in arrays["coords"]], arrays["energies"]
        )
        draft.rows["traj_frames"] += frames
        draft.rows["traj_energies"].append(energies)
    draft.settle_card()
    with (real / "rounding_ties.csv").open() as stream:
        assert sum(row["source_file"].endswith("test_03.npz") for row in csv.DictReader(stream)) == 4
    report = bench.audit(draft, *TRAJ, rmd17=real)
    assert report.verdict == "pass"
    assert report["traj_frames.rmd17"].examined == 10_000
    assert min(report["traj_energies.alignment"].measurements.values()) > 0.85

    plant(draft, "float32-energies")
    draft.rows = {"traj_energies": draft.rows["traj_energies"]}
    report = bench.audit(draft, "traj_energies", rmd17=real)
    assert failed(report) == ["traj_energies.float64", "traj_energies.rmd17"]
    assert found(report["traj_energies.rmd17"]) == [("float32-cast", row) for row in range(10)]


def test_energies_that_are_all_missing_leave_their_totals_unknown(bench, draft):
    draft.table_edits.append(("traj_energies", lambda table: table.drop_columns("energies")))
    result = bench.check(draft, "traj_energies.counts")
    assert result.reason == "faulty values leave some totals unknown"
