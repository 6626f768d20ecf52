"""A revision that declares other limits, molecules or columns."""

from dataclasses import replace

import numpy as np
import pytest

import checks
import schemas
from schemas.card import load_card, render_card
from schemas.shape import DeclaredColumn, Shape
from tests.evaluator.command import gce_eval
from tests.helpers import failed, found, waiver_file

ENERGY = DeclaredColumn("rotation", "xtb_energy", "list<float64>", per_conformer=True, min=-1e4)


def declare(draft, **shape):
    draft.card = replace(draft.card, shape=Shape(**shape))


def with_energies(draft):
    declare(draft, columns=(ENERGY,))
    for row in draft.rows["rotation"]:
        row["xtb_energy"] = [-40.5 - index for index in range(row["n_conformers"])]
    return draft


def with_six_stereoisomers(draft):
    rows = draft.rows["chirality"]
    last = max(index for index, row in enumerate(rows) if row["en_id"] == "4")
    rows.insert(last + 1, rows[last] | {"en_id": "5", "key": rows[last]["key"].replace("::en4", "::en5")})
    declare(draft, stereoisomers_per_parent=6)
    draft.recount("chirality")


def with_a_seventeenth_shard(draft):
    draft.rows["rotation"][-1]["shard"] = 16
    declare(draft, shards=17)
    draft.recount("rotation")


def with_a_long_row(draft):
    row = draft.rows["rotation"][0]
    row["mol_blocks"], row["torsion_deg"] = (row["mol_blocks"] * 21)[:21], (row["torsion_deg"] * 21)[:21]
    declare(draft, conformers_per_row=21)
    draft.recount("rotation")


def with_an_eleventh_molecule(draft):
    for config in ("traj_frames", "traj_energies"):
        rows = draft.rows[config]
        rows += [row | {"mol_type": "MD22_ethanol"} for row in rows if row["mol_type"] == "rmd17_ethanol"]
    rows[-1]["energies"] = [energy + 1 for energy in rows[-1]["energies"]]
    declare(draft, molecules=(("MD22_ethanol", "CCOHHHHHH"),))


@pytest.mark.parametrize(
    ("grow", "config"),
    [
        (with_energies, "rotation"),
        (with_six_stereoisomers, "chirality"),
        (with_a_seventeenth_shard, "rotation"),
        (with_a_long_row, "rotation"),
        (with_an_eleventh_molecule, "traj_frames"),
    ],
)
def test_a_grown_release_fails_undeclared_and_passes_under_the_card_printed_for_it(
    bench, draft, command, tmp_path, grow, config
):
    grow(draft)
    release, card = bench.write(draft), tmp_path / "printed.toml"
    assert f"{config}.schema" in failed(checks.audit(release.folder, card="none", only=["*.schema"], jobs=1))

    card.write_text(command("card", release.folder)[1])
    without_bounds = tuple(column._replace(min=None) for column in draft.card.shape.columns)
    assert load_card(card).shape == replace(draft.card.shape, columns=without_bounds)
    assert sum("  # " in line for line in card.read_text().splitlines()) == 1
    assert checks.audit(release.folder, card=card, configs=[config], jobs=1).verdict == "pass"
    assert len(schemas.open_release(release.folder, card=card).table(config)) == len(draft.rows[config])


@pytest.mark.parametrize(
    ("value", "check", "code"),
    [
        (lambda old: None, "schema", "null"),
        (lambda old: [None, *old[1:]], "schema", "null"),
        (lambda old: [np.nan, *old[1:]], "schema", "not-finite"),
        (lambda old: [-2e4, *old[1:]], "schema", "out-of-range"),
        (lambda old: old[1:], "lengths", "length-mismatch"),
    ],
)
def test_a_declared_column_is_checked_by_the_audit_and_the_loaders(bench, draft, value, check, code):
    row = with_energies(draft).rows["rotation"][7]
    row["xtb_energy"] = value(row["xtb_energy"])
    report = bench.audit(draft, "rotation")
    assert failed(report) == [f"rotation.{check}"]
    assert found(report[f"rotation.{check}"]) == [(code, 7)]
    release = bench.write(draft)
    with pytest.raises(schemas.InvalidData, match=r"row 7 .*xtb_energy"):
        schemas.open_release(release.folder, release.card).table("rotation")


@pytest.mark.parametrize(
    ("name", "kind", "good", "bad", "code"),
    [
        ("validate", "float32", 0.5, np.nan, "not-finite"),
        ("_a {b}.c", "float64", 0.5, np.inf, "not-finite"),
        ("Config", "int8", 1, 3, "out-of-range"),
        ("hash", "uint64", 2, 2**63 + 5, "out-of-range"),
        ("note", "string", "text", None, "null"),
        ("converged", "bool", True, None, "null"),
        ("forces", "list<list<float32>>", [[0.5]], [[0.5], [np.nan]], "not-finite"),
        ("forces", "list<list<float32>>", [[0.5]], [[0.5], None], "null"),
    ],
)
def test_columns_of_any_name_and_type(bench, draft, name, kind, good, bad, code):
    declare(draft, columns=(DeclaredColumn("traj_energies", name, kind, max=2 if "int" in kind else None),))
    draft.rows = {"traj_energies": [row | {name: good} for row in draft.rows["traj_energies"]]}
    sound = bench.write(draft)
    assert (
        schemas.open_release(sound.folder, sound.card).table("traj_energies")[name].to_pylist() == [good] * 10
    )
    draft.rows["traj_energies"][3][name] = bad
    spoilt = bench.write(draft)
    report = checks.gate(
        spoilt.folder, baseline=sound.folder, card=spoilt.card, configs=["traj_energies"], jobs=1
    )
    assert found(report["traj_energies.schema"]) == [(code, 3)]
    assert report.diff.configs[0].changed_columns == {name: 1}


def test_a_declared_column_must_be_there(sample, tmp_path):
    (tmp_path / "card.toml").write_text(
        render_card(replace(load_card("none"), shape=Shape(columns=(ENERGY,))))
    )
    result = checks.audit(sample.folder, card=tmp_path / "card.toml", only=["rotation.schema"])[
        "rotation.schema"
    ]
    assert {(finding.code, finding.key) for finding in result.findings} == {("missing-column", "xtb_energy")}


def gate(release, baseline, **options):
    options |= {"configs": ["rotation"], "skip": ["files.mirror"], "jobs": 1}
    return checks.gate(release.folder, baseline=baseline.folder, card=release.card, **options)


def test_the_gate_passes_an_added_column_and_stops_a_removed_one(bench, draft, sample):
    grown = bench.write(with_energies(draft))
    added = gate(grown, sample)
    assert added.verdict == "pass"
    assert found(added["revision.compatible"]) == [("column-added", None)]
    assert added.diff.configs[0].changed.count == 0
    assert added.diff.fixed_findings.count == 0
    assert found(gate(sample, grown)["revision.compatible"]) == [("schema-changed", None)]


def test_a_waived_extra_column_is_still_compared(bench, draft, sample, tmp_path):
    before = bench.write(with_energies(draft))
    draft.rows["rotation"][5]["xtb_energy"][0] = np.nan
    after = bench.write(draft)
    after.card.write_text(sample.card.read_text())
    report = gate(
        after, before, waivers=waiver_file(tmp_path, ("rotation.schema", "extra-column", "xtb_energy"))
    )
    assert report.diff.configs[0].changed_columns == {"xtb_energy": 1}


def test_a_declared_molecule_is_checked_but_not_against_rmd17(bench, draft):
    with_an_eleventh_molecule(draft)
    draft.settle_card()
    draft.rows["traj_frames"][-1]["mol_block"] = draft.rows["traj_frames"][0]["mol_block"]
    report = bench.audit(draft, "traj_frames", "traj_energies")
    assert failed(report) == ["traj_frames.molblocks"]
    assert found(report["traj_frames.molblocks"]) == [("atoms-differ", 2999)]
    result = report["traj_frames.rmd17"]
    assert result.status == "passed"
    assert result.examined == 2800
    assert "card file declares" in result.reason


def test_the_spacing_is_the_cards(bench, draft):
    declare(draft, rmsd_spacing=0.5)
    result = bench.check(draft, "chirality.rmsd")
    assert result.status == "failed"
    assert "more than 0.500" in result.findings[0].message


def test_the_evaluator_takes_the_card(bench, draft, sample):
    with_a_seventeenth_shard(draft)
    release = bench.write(draft)
    arguments = ["evaluate", "rotation", "--dataset-dir", release.folder, "--dry-run"]
    arguments += ["--embeddings", sample.folder / "embeddings/rotation.npy"]
    assert [gce_eval(*arguments, *more).status for more in ([], ["--card", release.card])] == [1, 0]


@pytest.mark.parametrize(
    ("kind", "at", "past"), [("float32", 0.1, 0.1000001), ("list<float32>", [-0.1], [-0.1000001])]
)
def test_a_float32_value_may_lie_at_its_bound(bench, draft, kind, at, past):
    declare(draft, columns=(DeclaredColumn("chirality", "share", kind, min=-0.1, max=0.1),))
    for index, row in enumerate(draft.rows["chirality"]):
        row["share"] = past if index == 3 else at
    assert found(bench.check(draft, "chirality.schema")) == [("out-of-range", 3)]
