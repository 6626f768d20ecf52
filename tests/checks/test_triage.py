"""From findings to a look at them: grouped reports, `--sdf`, `show` and `waive`."""

import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import checks
from checks.reports.html import render_html
from checks.reports.markdown import render_markdown
from checks.sample.faults import coordinates, mirrored
from schemas import CannotRun
from tests.faults import plant
from tests.helpers import flags


def records(path):
    return list(Chem.SDMolSupplier(str(path), removeHs=False))


def one_centre_row(draft):
    return next(
        (i, r) for i, r in enumerate(draft.rows["chirality"]) if r["n_conformers"] > 2 and ";" not in r["key"]
    )


def test_the_sdf_has_each_flagged_conformer_and_failures_has_the_values(bench, draft, tmp_path):
    index, row = one_centre_row(draft)
    row["mol_blocks"][1] = mirrored(row["mol_blocks"][1])
    close = plant(draft, "close-conformers").row
    draft.rows["rotation"][40]["offset"] += 1
    draft.rows["traj_frames"][7]["mol_block"] = "junk"
    bench.audit(draft, sdf=tmp_path / "bad.sdf", failures=tmp_path / "bad.parquet")
    by_code = {}
    for record in records(tmp_path / "bad.sdf"):
        for code in record.GetProp("codes").split():
            by_code.setdefault(code, []).append(record)
    (image,) = by_code["opposite-label"]
    assert [image.GetProp(name) for name in ("key", "row", "conformer")] == [row["key"], str(index), "1"]
    assert (image.GetConformer().GetPositions() == coordinates(row["mol_blocks"][1])).all()
    assert len(by_code["not-running-sum"]) == draft.rows["rotation"][40]["n_conformers"]
    assert by_code["malformed"][0].GetNumAtoms() == 0
    assert by_code["too-close"][0].GetIntProp("row") == close
    (pair,) = pq.read_table(tmp_path / "bad.parquet", filters=[("code", "=", "too-close")]).to_pylist()
    assert 0 <= pair["value"] < 0.001


@pytest.mark.parametrize("key", ["$$$$", "> <codes>", "a\n\n$$$$\nb", "-x"])
def test_the_datas_text_stays_text_in_an_sdf(bench, draft, tmp_path, key):
    row = draft.rows["rotation"][3]
    row |= {"key": key, "mol_blocks": ["$$$$" + block for block in row["mol_blocks"]]}
    bench.audit(draft, "rotation", sdf=tmp_path / "bad.sdf")
    assert [record.GetProp("codes") for record in records(tmp_path / "bad.sdf")] == ["unusual"] * row[
        "n_conformers"
    ]


def test_show_gives_one_rows_values_and_findings(bench, draft, command, tmp_path):
    index, row = one_centre_row(draft)
    row["mol_blocks"][2], row["offset"] = mirrored(row["mol_blocks"][2]), row["offset"] + 1
    release = bench.write(draft)
    (shown,) = checks.show(release.folder, row["key"])
    assert shown.row == index
    assert shown.values == row
    assert "chirality.counts" in shown.not_checked
    audited = checks.audit(release.folder, card=release.card, configs=["chirality"], jobs=1)
    assert {(check, f.message) for check, f in shown.findings} == {
        (r.id, f.message) for r in audited.checks for f in r.findings
    }

    code, output, _ = command("show", release.folder, row["key"], "--sdf=row.sdf")
    assert code == 1
    assert "conformer 2: atom" in output
    assert len(records(tmp_path / "row.sdf")) == row["n_conformers"]
    assert [command("show", release.folder, key)[0] for key in ("rmd17_ethanol:3", "rmd17_ethanol")] == [0, 0]
    with pytest.raises(CannotRun, match="did you mean 'CHEMBL900000002::en0"):
        checks.show(release.folder, "chembl900000002")


def test_waivers_from_waive_cover_those_findings_and_no_others(bench, draft, command, tmp_path):
    index, row = one_centre_row(draft)
    row["mol_blocks"][0] = mirrored(row["mol_blocks"][0])
    draft.rows["rotation"][2]["mol_blocks"][0] = "junk"
    bench.audit(draft, "chirality", "rotation", failures=tmp_path / "all.parquet")
    waivers = tmp_path / "waivers.toml"
    waivers.write_text(command("waive", "all.parquet", "--reason", 'Known: see "notes".')[1])
    assert bench.audit(draft, "chirality", "rotation", waivers=waivers, strict=True).verdict == "pass"

    result = bench.check(draft, "chirality.cip", waivers=waivers)
    assert [(f.row, f.conformer, f.waiver) for f in result.findings] == [(index, 0, 'Known: see "notes".')]

    row["mol_blocks"][1] = mirrored(row["mol_blocks"][1])
    result = bench.check(draft, "chirality.cip", waivers=waivers)
    assert [(f.row, f.conformer, f.waiver) for f in result.findings] == [(index, 0, None), (index, 1, None)]
    assert checks.waive(tmp_path / "all.parquet", reason="x", check="rotation.*").count("[[waiver]]") == 1


def test_a_waiver_can_name_its_file(bench, draft, tmp_path):
    names = draft.file_names("rotation")
    release = bench.write(draft)
    release.card.write_text(
        "format = 1\n[rotation.sha256]\n" + "".join(f'"{name}" = "{"0" * 64}"\n' for name in names)
    )
    (tmp_path / "w.toml").write_text(
        f'format = 1\n[[waiver]]\ncheck = "files.checksum"\ncode = "mismatch"\n'
        f'file = "{names[1]}"\nreason = "x"'
    )
    result = checks.audit(
        release.folder, card=release.card, only=["files.checksum"], waivers=tmp_path / "w.toml"
    )["files.checksum"]
    assert result.errors == 2
    assert [finding.file for finding in result.findings if finding.waiver] == names[1:2]


@pytest.mark.parametrize(
    ("write", "arguments", "message"),
    [
        (lambda path, table: path.write_text("check,code\n"), [], "is no failures file"),
        (lambda path, table: None, [], "cannot be opened"),
        (lambda path, table: pq.write_table(table.drop_columns("code"), path), [], "has no column 'code'"),
        (
            lambda path, table: pq.write_table(table.replace_schema_metadata({"format": "9"}), path),
            [],
            "has format 9",
        ),
        (
            lambda path, table: pq.write_table(table, path),
            ["--code=nothing"],
            "chirality.cip opposite-label",
        ),
    ],
)
def test_a_bad_failures_file_is_refused_with_its_cause(command, tmp_path, write, arguments, message):
    write(tmp_path / "f.parquet", pq.read_table(Path(__file__).parents[1] / "formats/1/failures.parquet"))
    code, output, errors = command("waive", "f.parquet", "--reason=x", *arguments)
    assert code == 2
    assert output == ""
    assert message in errors


@pytest.mark.parametrize(
    ("fault", "subcommand", "code"),
    [
        ("flipped-label", "show", 1),
        ("wrong-offset-rotation", "repair", 0),
        ("float32-energies", "repair", 0),
        ("dropped-row-rotation", "card", 0),
        ("missing-file", "explain", 0),
    ],
)
def test_a_failed_check_ends_with_a_command_that_runs(bench, draft, command, fault, subcommand, code):
    check = plant(draft, fault).check
    release = bench.write(draft)
    output = command("audit", release.folder, *flags(release), "--only", check, "--json=r.json")[1]
    suggested = output.splitlines()[-2].split("Next: ")[1]
    assert "download" not in suggested  # The run's own reference is kept.
    assert shlex.split(suggested)[1] == subcommand
    assert command(*shlex.split(suggested)[1:])[0] == code
    report = checks.load_report("r.json")
    texts = re.sub("</?span>", "", render_html(report)), render_markdown(report)
    assert all(f"3dcs-check {subcommand} " in text for text in texts)


def test_a_gates_markdown_says_whose_embeddings_it_affects(bench, draft, sample):
    del draft.rows["rotation"][0]
    draft.recount("rotation")
    report = checks.gate(bench.write(draft).folder, baseline=sample.folder, card="none", jobs=1)
    notes = render_markdown(report)
    assert "- **chirality**: still right." in notes
    moved = sum(row["n_conformers"] for row in draft.rows["rotation"])
    assert f"- **rotation**: realign the flat, keyed and by-shard ones ({moved} moved, " in notes


def test_the_suggested_gate_keeps_the_options_of_this_one(bench, draft, sample, command):
    del draft.rows["rotation"][-1]
    row = next(row for row in draft.rows["rotation"] if row["n_conformers"] > 3)
    del row["mol_blocks"][-1], row["torsion_deg"][-1]
    draft.recount("rotation")
    draft.settle_card()
    new = bench.write(draft)
    options = [*flags(new), "--config=rotation", "--skip=files.mirror", "--allow=row-removed"]
    code, output, _ = command("gate", new.folder, f"--baseline={sample.folder}", *options)
    suggested = shlex.split(output.partition("Next: 3dcs-check")[2].splitlines()[0])
    assert code == 1
    assert command(*suggested)[0] == 0


def test_show_takes_a_molblock_that_is_not_utf8(bench, draft):
    def spoil(table):
        first, *others = table["mol_block"].cast(pa.binary()).to_pylist()
        return table.set_column(2, "mol_block", pa.array([b"\xff" + first, *others]).view(pa.string()))

    draft.table_edits.append(("traj_frames", spoil))
    (row,) = checks.show(bench.write(draft).folder, "rmd17_aspirin:0")
    assert row.values["mol_block"][:4] == "\\xff"
    assert row.findings[0][1].code == "malformed"


def test_a_check_that_passed_in_part_says_so(sample, command):
    output = command("audit", sample.folder, *flags(sample), "--only=*.alignment", "--markdown=report.md")[1]
    assert "traj_energies.alignment: in part, only 1 of 10 molecules" in output
    assert "1 molecule; partly skipped" in Path("report.md").read_text()
