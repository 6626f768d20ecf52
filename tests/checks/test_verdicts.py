"""Exit code 0 means yes: a fault, or something that could not be examined, never gives it."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from rdkit.Chem import AllChem

import checks
import schemas
from checks.sample.faults import coordinates, mirrored, with_coordinates
from schemas.card import load_card
from schemas.shape import DeclaredColumn
from tests.builders.molecules import embedded
from tests.builders.trials import draft_of
from tests.faults import FAULTS, plant
from tests.helpers import BUILT_IN, CONFIGS, failed, found, piped, run, waiver_file
from tests.shared_data import shared

QUICK = {"only": ["files.*", "*.schema", "*.counts", "*.frames", "*.rmd17"], "jobs": 1}


def last_line(report):
    return str(report).splitlines()[-1]


def without(sample, tmp_path, *names):
    folder = shutil.copytree(sample.folder, tmp_path / "copy")
    for path in map(folder.joinpath, names):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return folder


@pytest.mark.parametrize(
    ("gone", "options", "status"),
    [
        (["rotation"], {"card": "none"}, "not_run"),
        (["rotation", "README.md"], {}, "not_run"),
        (["rotation", "README.md"], {"card": "none", "configs": CONFIGS}, "not_run"),
        (["rotation", "README.md"], {"card": "none", "require_complete": True}, "not_run"),
        (["rotation", "traj_frames", "traj_energies", "README.md"], {}, "not_run"),
        (["rotation", "README.md"], {"card": "none"}, "skipped"),
        (["rotation"], {"configs": ["chirality"]}, "skipped"),
    ],
)
def test_an_absent_config_blocks_only_if_something_calls_for_it(sample, tmp_path, gone, options, status):
    report = checks.audit(without(sample, tmp_path, *gone), **{"card": sample.card} | QUICK | options)
    expected = ("incomplete", 2) if status == "not_run" else ("pass", 0)
    assert (report["rotation.schema"].status, report.verdict, report.exit_code) == (status, *expected)


@pytest.mark.parametrize("layout", ["traj_energies", "3dcs-traj-energies/data"])
def test_one_config_by_itself_passes_and_says_what_it_lacks(sample, tmp_path, layout):
    shutil.copytree(sample.folder / "traj_energies", tmp_path / layout)
    report = checks.audit(tmp_path / layout.partition("/")[0], card=sample.card, jobs=1)
    assert report.exit_code == 0
    assert report["traj_energies.frames"].status == "skipped"
    assert last_line(report).endswith(
        "Not compared with rMD17 (use --rmd17 download) or with mirrors. "
        "The source has no chirality, rotation or traj_frames."
    )
    assert checks.audit(report.source, card=sample.card, require_complete=True, jobs=1).exit_code == 2


def test_a_folder_that_was_not_read_blocks_until_it_is_waived(sample, tmp_path):
    folder = without(sample, tmp_path)
    shutil.copytree(folder / "chirality", folder / "old/chirality")
    options = {"card": sample.card, **QUICK}
    assert checks.audit(folder, failures=tmp_path / "f.parquet", **options).exit_code == 2
    (tmp_path / "w.toml").write_text(checks.waive(tmp_path / "f.parquet", reason="A backup."))
    assert checks.audit(folder, waivers=tmp_path / "w.toml", **options).exit_code == 0


def removals(draft):
    return [*CONFIGS, *(name for config in CONFIGS for name in draft.file_names(config))]


@pytest.mark.parametrize("seed", range(10))
def test_no_fault_and_no_lost_file_gives_exit_0(bench, draft, seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        name = rng.choice(list(FAULTS))
        plant(draft, name, seed)
    else:
        name = rng.choice(removals(draft))
        draft.folder_edits.append(lambda folder: shutil.move(folder / name, folder.parent / "gone"))
        if seed % 4:
            draft.folder_edits.append(lambda folder: (folder / "README.md").unlink())
    release = bench.write(draft)
    report = checks.audit(release.folder, card=release.card, rmd17=release.rmd17, jobs=1)
    only_warns = all(one.is_complete and not one.errors for one in report.checks)
    assert report.exit_code or (only_warns and any(one.warnings for one in report.checks)), name


def gate(release, baseline=None, **options):
    configs = [config for config in CONFIGS if (release.folder / config).exists()]
    skip = ["files.mirror", "*.rmd17", *options.pop("skip", ())]
    return checks.gate(
        release.folder, baseline=baseline, card=release.card, configs=configs, skip=skip, jobs=1, **options
    )


WARNING_FAULTS = [
    name
    for name, fault in FAULTS.items()
    if fault.config in ("chirality", "rotation")
    and (BUILT_IN[fault.check].level_of(fault.code) if fault.code else BUILT_IN[fault.check].level)
    == "warning"
]


@pytest.mark.parametrize("name", WARNING_FAULTS)
def test_the_gate_never_passes_a_new_warning(bench, sample, name):
    draft = draft_of(FAULTS[name].config)
    plant(draft, name, seed=1)
    report = gate(bench.write(draft), sample.folder, allow_breaking=True)
    assert report.exit_code == 1
    assert report["revision.regressions"].status == "failed"


def with_a_torn_row_added(bench):
    draft = draft_of("rotation")
    rows = draft.rows["rotation"]
    xyz = coordinates(rows[-1]["mol_blocks"][0])
    xyz[0] += [6, 0, 0]
    block = with_coordinates(rows[-1]["mol_blocks"][0], xyz).replace(" C ", " Si", 1)  # It is a new molecule.
    rows.append(rows[-1] | {"key": rows[-1]["key"] + "0", "mol_blocks": [block], "torsion_deg": [0.0]})
    draft.recount("rotation")
    draft.settle_card()
    return bench.write(draft), rows[-1]["key"]


def test_the_gate_blocks_a_warning_in_an_added_row_or_a_new_config(bench, sample):
    release, _ = with_a_torn_row_added(bench)
    for baseline in (sample.folder, bench.write(draft_of("chirality")).folder):
        shutil.copytree(sample.folder / "chirality", release.folder / "chirality", dirs_exist_ok=True)
        report = gate(release, baseline, allow=["row-added"], skip=["files.metadata"])
        assert failed(report) == ["revision.regressions"]
        assert set(found(report["revision.regressions"])) == {("new-warning", 48)}


def test_without_a_baseline_the_gate_wants_each_warning_reviewed(bench, tmp_path):
    release, _ = with_a_torn_row_added(bench)
    report = gate(release, failures=tmp_path / "f.parquet")
    assert report.exit_code == 2
    assert report["revision.regressions"].status == "not_run"
    assert all(way in report["revision.regressions"].reason for way in ("--baseline", "waive", "--skip"))
    (tmp_path / "w.toml").write_text(checks.waive(tmp_path / "f.parquet", reason="Reviewed."))
    assert gate(release, waivers=tmp_path / "w.toml").exit_code == 0
    assert gate(release, skip=["revision.regressions"]).exit_code == 0


def test_a_warning_in_a_row_whose_block_was_faulty_is_new_too(bench):
    draft = draft_of("rotation")
    row = plant(draft, "torn-bond-rotation").row
    torn = bench.write(draft)
    draft.rows["rotation"][row]["mol_blocks"] = ["junk"] * draft.rows["rotation"][row]["n_conformers"]
    assert failed(gate(torn, bench.write(draft).folder)) == ["revision.regressions"]


def without_noise(row):
    """Each conformer is the first one, turned: the bond lengths no longer scatter."""
    first = row["mol_blocks"][0]
    row["mol_blocks"] = [
        with_coordinates(first, np.roll(coordinates(first), turn, axis=1) + turn)
        for turn in range(row["n_conformers"])
    ]


def test_rows_without_noise_are_named(bench, draft):
    rows = draft.rows["chirality"]
    several = [number for number, row in enumerate(rows) if row["n_conformers"] > 2]
    for number in several[:2]:
        without_noise(rows[number])
    assert found(bench.check(draft, "chirality.noise")) == [("no-noise", number) for number in several[:2]]
    for number in several:
        without_noise(rows[number])
    assert ("widespread", None) in found(bench.check(draft, "chirality.noise"))


def test_a_stray_conformers_value_is_the_angle_in_its_message(bench, draft):
    row = next(row for row in draft.rows["rotation"] if row["n_conformers"] > 6)
    row["torsion_deg"][3] = (row["torsion_deg"][3] + 280) % 360 - 180
    (finding,) = bench.check(draft, "rotation.torsions").findings
    assert finding.conformer == 3
    assert round(finding.value, -1) == 100
    assert f"{finding.value:.1f}°" in finding.message


def test_one_molecules_energies_under_other_names_are_refused_by_every_route(bench):
    draft = draft_of("traj_energies")
    del draft.rows["traj_frames"]
    for row in draft.rows["traj_energies"][1:3]:
        row["energies"] = draft.rows["traj_energies"][0]["energies"]
    draft.files["traj_energies"] = 5
    folder = bench.write(draft).folder
    result = checks.audit(folder, card="none", jobs=1)["traj_energies.lengths"]
    assert found(result) == [("same-energies", 1), ("same-energies", 2)]
    with pytest.raises(schemas.InvalidData, match="those of row 0") as caught:
        schemas.open_release(folder).energies()
    assert caught.value.code == "same-energies"
    assert caught.value.row == 1
    with pytest.raises(Exception, match="differs_between_molecules"):
        schemas.TrajEnergies.validate(draft.table("traj_energies"))


@pytest.mark.parametrize(
    ("smiles", "spoilt"),
    [
        ("OCCc1c[nH]c2ccccc12", True),
        ("C[n+]1ccccc1C", True),
        ("Cc1ccccn1", False),
        ("Cc1cccn1C", False),
    ],
)
def test_valence_falls_on_the_blocks_that_rdkit_cannot_sanitise(bench, smiles, spoilt):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    lines = Chem.MolToMolBlock(Chem.RemoveHs(molecule), kekulize=False).splitlines(keepends=True)
    block = "".join(line for line in lines if not line.startswith("M  CHG"))
    draft = draft_of("rotation")
    draft.rows["rotation"][5] |= {"mol_blocks": [block], "torsion_deg": [0.0]}
    assert (Chem.MolFromMolBlock(block) is None) == spoilt
    assert found(bench.check(draft, "rotation.geometry")) == [("valence", 5)] * spoilt


def with_new_column(nullable=True):
    """A draft whose later rows have an energy for each conformer."""
    draft = draft_of("rotation")
    for row in draft.rows["rotation"][30:]:
        row["xtb"] = [-1.5 * number for number in range(row["n_conformers"])]
    column = DeclaredColumn("rotation", "xtb", "list<float64>", per_conformer=True, nullable=nullable)
    draft.card = replace(draft.card, shape=replace(draft.card.shape, columns=(column,)))
    return draft


def test_a_declared_column_may_be_null_for_older_rows(bench, command, tmp_path):
    assert bench.check(with_new_column(nullable=False), "rotation.schema").errors == 30
    release = bench.write(with_new_column())
    assert checks.audit(release.folder, card=release.card, configs=["rotation"], jobs=1).exit_code == 0
    assert schemas.open_release(release.folder, release.card).table("rotation")["xtb"].null_count == 30
    (tmp_path / "new.toml").write_text(command("card", release.folder)[1])
    assert load_card(tmp_path / "new.toml").shape.columns == load_card(release.card).shape.columns


def test_repair_cuts_a_row_whose_declared_column_is_null(bench, tmp_path):
    draft = with_new_column()
    row = next(row for row in draft.rows["rotation"] if row["n_conformers"] > 2)
    row["mol_blocks"][1] = "junk"
    release = bench.write(draft)
    checks.audit(release.folder, card=release.card, failures=tmp_path / "f.parquet", jobs=1)
    done = checks.repair(release.folder, tmp_path / "out", drop=tmp_path / "f.parquet", card=release.card)
    assert done.not_mended == []
    assert done.changed[0] == "rotation: conformers dropped: 1"


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_repair_tells_the_readme_of_a_declared_column(bench, tmp_path, newline):
    import datasets

    release, old = bench.write(with_new_column()), bench.write(draft_of("rotation"))
    (release.folder / "README.md").write_text((old.folder / "README.md").read_text(), newline=newline)
    checks.repair(release.folder, tmp_path / "out", card=release.card)
    served = datasets.load_dataset(str(tmp_path / "out"), "rotation", cache_dir=str(tmp_path / "cache"))
    assert served["train"][47]["xtb"][0] == 0
    assert checks.audit(tmp_path / "out", card=release.card, only=["files.metadata"]).exit_code == 0


@pytest.mark.parametrize("codes", [None, ["several-conformers"]])
def test_repair_keeps_the_first_conformer_of_a_rigid_molecule(bench, tmp_path, codes):
    draft = draft_of("chirality")
    row = plant(draft, "rigid-conformers").row
    folder = bench.write(draft).folder
    checks.audit(folder, only=["chirality.rigid"], failures=tmp_path / "f.parquet")
    checks.repair(folder, tmp_path / "out", drop=tmp_path / "f.parquet", codes=codes)
    kept = pq.read_table(tmp_path / "out/chirality")["mol_blocks"][row].as_py()
    assert kept == draft.rows["chirality"][row]["mol_blocks"][:1]


def test_repair_reads_a_pipe_once_and_suggests_keeping_the_old_card(bench, command, tmp_path):
    draft = draft_of("rotation")
    release = bench.write(draft)
    shutil.copy(release.card, tmp_path / "card.toml")
    with piped("".join(f"{row['key']}\n" for row in draft.rows["rotation"][:5])) as keys:
        code, output, _ = command("repair", release.folder, "out", "--drop", keys, "--card", "card.toml")
    assert code == 0
    assert pq.read_table(tmp_path / "out/rotation").num_rows == 43
    assert output.endswith("Next: 3dcs-check card out --card card.toml > card-2.toml\n")


def test_card_says_when_the_data_exceeds_a_kept_limit(sample, command, tmp_path):
    (tmp_path / "old.toml").write_text("format = 1\n[limits]\nconformers_per_row = 5\n")
    text = command("card", sample.folder / "rotation", "--card", "old.toml")[1]
    assert "# The data needs conformers_per_row = 12, but the old limit of 5 was kept." in text


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_an_answer_that_is_cut_short_by_a_full_disk_is_no_success(tmp_path):
    import resource

    codes = pa.table({"check": ["a.b"] * 99, "code": [f"code-{number}" for number in range(99)]})
    for name in ("level", "config", "file", "file_row", "row", "key", "conformer", "message", "waiver"):
        codes = codes.append_column(name, pa.nulls(99))
    pq.write_table(codes, tmp_path / "f.parquet")
    with (tmp_path / "waivers.toml").open("w") as output:
        done = run(
            *("waive", tmp_path / "f.parquet", "--reason=known"),
            env={"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=output,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert done.returncode == 2
    assert done.stderr == "3dcs-check: File too large\n"


def test_the_recipes_release_passes_until_a_conformer_is_mirrored_or_unreadable(tmp_path):
    folder = shutil.copytree(shared("real/recipe"), tmp_path / "recipe", copy_function=shutil.copyfile)
    report = checks.audit(folder, card="none", jobs=1)
    assert report.exit_code == 0
    assert report["chirality.noise"].findings == ()
    assert "Not compared with a card file's figures or with mirrors" in last_line(report)
    (path,) = (folder / "chirality").iterdir()
    rows = pq.read_table(path).to_pylist()[:3]
    rows[0]["mol_blocks"][0] = mirrored(rows[0]["mol_blocks"][0])
    pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    assert failed(checks.audit(folder, card="none", jobs=1)) == ["chirality.cip"]


def test_a_mirrored_row_that_rdkit_cannot_label_is_no_success(bench, tmp_path):
    draft = draft_of("chirality")
    row = draft.rows["chirality"][3]
    charged = (block.replace("M  END", "M  CHG  1   2   3\nM  END") for block in row["mol_blocks"])
    row["mol_blocks"] = list(map(mirrored, charged))
    report = bench.audit(draft, "chirality")
    assert report.exit_code == 2
    assert found(report["chirality.cip"]) == [("unlabelled", 3)]
    waivers = waiver_file(tmp_path, ("chirality.cip", "unlabelled", row["key"]))
    assert bench.audit(draft, "chirality", waivers=waivers).exit_code == 0


def test_a_warning_that_moves_to_another_conformer_is_new(bench, draft):
    index = next(at for at, row in enumerate(draft.rows["rotation"]) if row["n_conformers"] > 1)
    releases = []
    for conformer in (0, 1):
        blocks = (spoilt := draft.copy()).rows["rotation"][index]["mol_blocks"]
        xyz = coordinates(blocks[conformer])
        xyz[0] += 9
        blocks[conformer] = with_coordinates(blocks[conformer], xyz)
        releases.append(bench.write(spoilt).folder)
    report = checks.gate(releases[1], baseline=releases[0], card="none", configs=["rotation"], jobs=1)
    assert {(one.row, one.conformer) for one in report["revision.regressions"].findings} == {(index, 1)}


@pytest.mark.parametrize(
    ("bonds", "sigma", "warns"), [(20, 0.019, True), (20, 0.021, False), (19, 0.001, False)]
)
def test_the_limits_of_no_noise(bench, draft, bonds, sigma, warns):
    block = Chem.MolToMolBlock(embedded("C" * (bonds + 1), hydrogens=False))
    stretched = with_coordinates(block, coordinates(block) * (1 + 2 * sigma / 1.52))
    draft.rows["chirality"][0]["mol_blocks"] = [block, stretched]
    assert (("no-noise", 0) in found(bench.check(draft, "chirality.noise"))) == warns
