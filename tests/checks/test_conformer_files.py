"""The files that `3dcs-check conformers` reads, and what it writes."""

import bz2
import gzip
import lzma
import os
import re
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import checks
from checks.engine import running
from checks.rules import user_checks
from checks.sample.faults import coordinates, with_coordinates
from schemas import CannotRun
from schemas.loading.sd_reader import open_sd_file
from schemas.models.conformers import Names
from tests.builders.trials import sound_draft
from tests.helpers import failed, found, small_parts, waiver_file

ROWS, SCALED = 30, 17


@pytest.fixture(scope="module")
def blocks():
    """Sound blocks with titles, but for one that is in Bohr."""
    rows = sound_draft().rows["rotation"][:ROWS]
    texts = [f"mol{n}\n" + row["mol_blocks"][0].partition("\n")[2] for n, row in enumerate(rows)]
    texts[SCALED] = with_coordinates(texts[SCALED], coordinates(texts[SCALED]) * 1.8897)
    return texts


@pytest.fixture(scope="module")
def records(blocks):
    return [
        f"{block}>  <ID>  ({n})\nid{n}\n\n> <price>\ncheap $$$$\n\n$$$$\n" for n, block in enumerate(blocks)
    ]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("schemas.loading.sd_reader.CHUNK_BYTES", 7000)


def audit(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return checks.audit_conformers(path, **{"jobs": 1} | options)


def findings(report):
    return [(one.code, one.row, one.key) for check in report.checks for one in check.findings]


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("plain.sdf", str.encode),
        ("UPPER.SDF", str.encode),
        ("packed.sdf.gz", lambda text: gzip.compress(text.encode())),
        (
            "members.sdf.gz",
            lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
        ),
        ("packed.sdf.bz2", lambda text: bz2.compress(text.encode())),
        (
            "PACKED.SDF.XZ",
            lambda text: bytes(4).join(lzma.compress(s.encode()) for s in (text[:999], text[999:])),
        ),
        ("remarks.sdf", lambda text: text.replace("\n$$$$\n", "\n$$$$ next\n").encode()),
        ("short-counts.sdf", lambda text: re.sub(r"(?m)^(.{6}).*V2000$", r"\1", text).encode()),
        ("windows.sdf", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("blank-lines-at-the-end.sdf", lambda text: f"{text}\n \n".encode()),
        ("no-last-line-feed.sdf", lambda text: text[:-1].encode()),
        ("no-last-delimiter.sdf", lambda text: text[:-5].encode()),
        ("spaces.sdf", lambda text: text.replace("\n$$$$\n", "\n$$$$  \n").encode()),
    ],
)
def test_an_sd_file_gives_one_result_however_it_was_saved(tmp_path, records, name, encode):
    report = audit(tmp_path / name, encode("".join(records)))
    assert findings(report) == [("scale", SCALED, "mol17")]
    assert report["conformers.geometry"].examined == ROWS
    assert report["conformers.geometry"].findings[0].location == f"{tmp_path / name} row {SCALED}"
    assert findings(audit(tmp_path / name, key="id")) == [("scale", SCALED, "id17")]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda record: record[:400] + "$$$$\n", "malformed"),
        (lambda record: record[:400] + "\n$$$$\n", "malformed"),
        (lambda record: "$$$$\n", "malformed"),
        (lambda record: record.partition("\n")[2], "malformed"),
        (lambda record: record.replace("V2000\n   ", "V2000\n  x"), "bad-number"),
        (lambda record: record.removesuffix("$$$$\n") + record, "text-after-end"),
        (lambda record: record.removesuffix("$$$$\n") + record.replace(" V2000", ""), "text-after-end"),
        (lambda record: record.partition("heap")[0] + record, "text-after-end"),
        (lambda record: record.removesuffix("$$$$\n") + record[:400] + "\n$$$$\n", "text-after-end"),
    ],
)
def test_a_faulty_record_is_a_finding_and_later_ones_are_still_checked(tmp_path, records, spoil, code):
    report = audit(tmp_path / "a.sdf", "".join([*records[:3], spoil(records[3]), *records[4:]]))
    assert [one[:2] for one in findings(report)] == [(code, 3), ("scale", SCALED)]
    assert report["conformers.geometry"].examined == ROWS - 1
    assert report["conformers.geometry"].unexamined == 1


@pytest.mark.parametrize(("cut", "code"), [(600, "malformed"), (25, "truncated")])
def test_a_file_that_is_cut_short_fails_at_its_last_record(tmp_path, records, cut, code):
    report = audit(tmp_path / "a.sdf", "".join(records[:9])[:-cut])
    assert [one[:2] for one in findings(report)] == [(code, 8)]
    assert report.exit_code == 1


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda data: data[: len(data) * 3 // 4], "truncated"),
        (lambda data: data[:-8] + bytes(8), "damaged"),
    ],
)
def test_a_damaged_gzip_stream_leaves_the_rest_unexamined(tmp_path, records, spoil, code):
    report = audit(tmp_path / "a.sdf.gz", spoil(gzip.compress("".join(records).encode())))
    geometry = report["conformers.geometry"]
    assert found(report["files.readable"]) == [(code, geometry.examined)]
    assert found(geometry) == [("scale", SCALED)]
    assert geometry.unexamined


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.sdf", b"", "empty"),
        ("a.sdf", b" \n\n", "only blank lines"),
        ("a.sdf", b"<!DOCTYPE html><p>Log in", "HTML page"),
        ("a.sdf", gzip.compress(b"text"), "must end in .gz"),
        ("a.sdf", bz2.compress(b"text", compresslevel=1), "must end in .bz2"),
        ("a.sdf", "title\n".encode("utf-16"), "save it as UTF-8"),
        ("a.sdf", b"title\r  program\r", "CR alone"),
        ("a.sdf.gz", b"not gzip", "stream is damaged"),
        ("a.sdf.xz", b"not xz at all", "stream is damaged"),
        ("a.sdf.gz", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.parquet", b"PAR1 and no more", "truncated"),
        ("a.sdf", b"x" * 30_000, "without `$$$$`"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else value,
)
def test_other_content_is_named(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr("schemas.loading.sd_reader.MAX_RECORD_BYTES", 20_000)
    report = audit(tmp_path / name, content)
    assert failed(report) == ["files.readable"]
    assert cause in report["files.readable"].findings[0].message


def test_a_folder_of_molfiles_is_one_task_and_keys_may_repeat(tmp_path, blocks, monkeypatch):
    for number, block in enumerate(blocks):
        (tmp_path / f"pose{number}.mol").write_text("<No Name>\n" + block.partition("\n")[2])
    (tmp_path / "notes.txt").write_text("not read")
    names, run_task = [], running.run_task
    monkeypatch.setattr(running, "run_task", lambda *given: names.append(given[-1].name) or run_task(*given))
    (finding,) = audit(tmp_path)["conformers.geometry"].findings
    assert finding.row == SCALED
    assert finding.location == f"{tmp_path}/pose{SCALED}.mol row 0"
    assert finding.key == "<No Name>"
    assert [name for name in names if "part" in name] == ["conformers-part0"]


def test_one_file_is_shared_among_workers_and_gives_the_serial_report(tmp_path, records, monkeypatch):
    small_parts(monkeypatch.setattr, "conformers", 10_000)
    path = tmp_path / "a.sdf.gz"
    serial = audit(path, gzip.compress("".join([*records, records[2]]).encode()))
    assert findings(serial) == [("scale", SCALED, "mol17"), ("same-structure", ROWS, "mol2")]
    assert audit(path, jobs=2).checks == serial.checks


def test_a_parquet_column_is_found_and_may_hold_lists(tmp_path, blocks):
    pq.write_table(
        pa.table({"note": ["M  END?"] * ROWS, "ctab": blocks, "number": range(ROWS)}),
        tmp_path / "a.parquet",
        7,
    )
    assert findings(audit(tmp_path / "a.parquet")) == [("scale", SCALED, "mol17")]
    assert findings(audit(tmp_path / "a.parquet", key="Number")) == [("scale", SCALED, "17")]

    lists = pa.array(
        [[blocks[0], blocks[0]], [blocks[1], blocks[1], blocks[SCALED]], None],
        pa.large_list(pa.large_string()),
    )
    pq.write_table(pa.table({"key": list("abc"), "poses": lists}), tmp_path / "b.parquet")
    report = audit(tmp_path / "b.parquet")
    assert [(one.code, one.key, one.conformer) for check in report.checks for one in check.findings] == [
        ("null", "c", None),
        ("atoms-differ", "b", 2),
        ("same-coordinates", "a", 1),
        ("same-coordinates", "b", 1),
        ("scale", "b", 2),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["a.sdf", "--smiles=SMILES"],
            "no record of a.sdf has the field 'SMILES'; the fields are: ID, price",
        ),
        (["a.sdf", "--key=name"], "has the field 'name'"),
        (
            ["two.parquet"],
            r"MolBlocks in one, two, so name the column with --column; its columns are: one \(string\)",
        ),
        (["two.parquet", "--column=three"], "has no column 'three'; its columns are: one"),
        (["two.parquet", "--column=n"], "the column 'n' in a type that cannot be used"),
        (["two.parquet", "--column=one", "--smiles=smi"], "has no column 'smi'"),
        (["a.xyz"], "a.xyz is not a file whose name ends in .sdf"),
        (["b.sdf"], "there is no file or folder 'b.sdf'"),
        (["a.sdf", "--sdf=a.sdf"], "is an input of this run"),
        (["a.sdf", "--skip=rotation.key"], "unknown check id"),
    ],
)
def test_a_mistake_is_exit_2_and_names_what_there_is(command, tmp_path, blocks, records, arguments, message):
    (tmp_path / "a.sdf").write_text("".join(records))
    (tmp_path / "a.xyz").touch()
    pq.write_table(pa.table({"one": blocks, "two": blocks, "n": range(ROWS)}), tmp_path / "two.parquet")
    code, _, errors = command("conformers", *arguments)
    assert code == 2, errors
    assert bool(re.search(message, errors)), errors


@pytest.mark.parametrize("source", ["a.sdf", "a.parquet", "folder"])
def test_audit_points_to_this_command(command, tmp_path, blocks, records, source):
    (tmp_path / "folder").mkdir()
    for name in ("a.sdf", "folder/b.sdf"):
        (tmp_path / name).write_text("".join(records))
    pq.write_table(pa.table({"mol_block": blocks}), tmp_path / "a.parquet")
    code, _, errors = command("audit", source)
    assert code == 2
    assert errors.rstrip().endswith(f"run: 3dcs-check conformers {source}")


def test_the_reports_waivers_and_own_checks_are_those_of_an_audit(command, tmp_path, records, monkeypatch):
    monkeypatch.setattr(user_checks, "_declared", {})
    (tmp_path / "a.sdf").write_text("".join(records))
    outputs = [f"--{name}=out.{name}" for name in ("json", "html", "junit", "markdown", "failures", "sdf")]
    code, output, _ = command("conformers", "a.sdf", *outputs)
    assert code == 1
    assert "a.sdf row 17 (mol17)" in output
    assert "card" not in output
    assert checks.load_report(tmp_path / "out.json").command == "conformers"
    assert all("mol17" in (tmp_path / f"out.{name}").read_text() for name in ("html", "junit", "markdown"))
    assert [one.GetProp("key") for one in Chem.SDMolSupplier(str(tmp_path / "out.sdf"))] == ["mol17"]

    (tmp_path / "waivers.toml").write_text(command("waive", "out.failures", "--reason=known")[1])
    assert command("conformers", "a.sdf", "--waivers=waivers.toml", "--require-complete")[0] == 0
    (tmp_path / "own.py").write_text(
        "import checks\n@checks.row_check('conformers.named', claim='', level='warning')\n"
        "def named(row):\n    return 'it is' if row['key'] == 'mol3' and row.mols else None"
    )
    waivers = waiver_file(tmp_path, ("conformers.geometry", "scale", "mol17"))
    report = audit(tmp_path / "a.sdf", checks="own.py", waivers=waivers, strict=True)
    assert failed(report) == ["conformers.named"]
    assert found(report["conformers.named"]) == [("breach", 3)]


def test_no_file_is_refused():
    with pytest.raises(CannotRun, match="at least one file"):
        checks.audit_conformers([])


@pytest.mark.parametrize("value", ["converted from V2000", "{block}"])
def test_a_field_may_look_like_a_molblock(tmp_path, blocks, value):
    record = f"{blocks[0]}> <origin>\n{value.format(block=blocks[1])}\n\n> <ID>\nfirst\n\n$$$$\n"
    report = audit(tmp_path / "a.sdf", record, key="ID")
    assert findings(report) == []
    assert report.verdict == "pass"


def test_the_field_that_is_spelt_as_typed_is_preferred(tmp_path, blocks):
    audit(tmp_path / "a.sdf", f"{blocks[SCALED]}> <ID>\nupper\n\n> <id>\nlower\n\n$$$$\n")
    assert [findings(audit(tmp_path / "a.sdf", key=key))[0][2] for key in ("ID", "id")] == ["upper", "lower"]


def test_a_title_in_latin_1_does_not_spoil_its_molecule(tmp_path, records):
    assert audit(tmp_path / "a.sdf", f"caféine {records[0]}".encode("latin-1")).verdict == "pass"


def test_a_row_without_conformers_is_a_finding(tmp_path, blocks):
    pq.write_table(pa.table({"key": ["a", "b"], "poses": [[blocks[0]], []]}), tmp_path / "a.parquet")
    assert findings(audit(tmp_path / "a.parquet")) == [("no-conformers", 1, "b")]


def test_a_format_that_is_not_read_leaves_a_folder_incomplete(tmp_path, records):
    (tmp_path / "a.sdf").write_text(records[0])
    for name in ("b.mol2", "c.XYZ", "d.pdb.gz", "e.sdf.zst", "notes.txt"):
        (tmp_path / name).write_text("text")
    report = audit(tmp_path)
    unread = [finding.file.rpartition("/")[2] for finding in report["files.readable"].findings]
    assert unread == ["b.mol2", "c.XYZ", "d.pdb.gz", "e.sdf.zst"]
    assert report.verdict == "incomplete"
    assert report.exit_code == 2


def test_a_full_temporary_folder_is_not_blamed_on_the_input(tmp_path, records, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", partial(open, "/dev/full", "r+b"))
    report = audit(tmp_path / "a.sdf.gz", gzip.compress(records[0].encode()))
    assert report.exit_code == 2
    assert "set TMPDIR" in report.problems[0]
    with pytest.raises(CannotRun, match="set TMPDIR"):
        open_sd_file(tmp_path / "a.sdf.gz", "a.sdf.gz", Names(), Path("/dev/full"))


@pytest.mark.parametrize(
    ("second", "code"), [(lambda data: b"X" + data[1:], "damaged"), (lambda data: data[:-9], "truncated")]
)
def test_a_broken_later_stream_is_not_taken_for_the_end(tmp_path, records, second, code):
    first, later = (bz2.compress(record.encode()) for record in records[:2])
    report = audit(tmp_path / "a.sdf.bz2", first + second(later), keep=tmp_path / "kept.sdf")
    assert [finding.code for finding in report["files.readable"].findings] == [code]
    assert bool((tmp_path / "kept.sdf").read_text()) == (code == "truncated")


@pytest.mark.parametrize(
    "ending",
    [
        "last\n",
        "last\r\n",
        "last\n\n$$$$\n\x1a",
        "last\n\n$$$$\x1a",
        "last\n\n$$$$\r\n\x1a\r\n",
        "last\n\x1a",
    ],
)
def test_a_file_may_end_as_rdkit_allows_and_its_last_record_is_kept_whole(tmp_path, blocks, ending):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.sdf").write_bytes(f"{blocks[0]}> <ID>\n{ending}".encode())
    (tmp_path / "in/b.mol").write_text(f"{blocks[1]}\x1a")
    report = audit(tmp_path / "in", keep=tmp_path / "kept.sdf")
    kept = [one.GetPropsAsDict() for one in Chem.SDMolSupplier(str(tmp_path / "kept.sdf"))]
    assert findings(report) == []
    assert kept == [{"ID": "last"}, {}]


@pytest.mark.parametrize("ending", ["> <I", "> <ID>\n", "> <ID>\nla"])
def test_a_file_that_stops_in_the_middle_of_a_field_is_truncated(tmp_path, blocks, ending):
    (finding,) = audit(tmp_path / "a.sdf", blocks[0] + ending)["files.readable"].findings
    assert finding.code == "truncated"
    assert "end it with a blank line and `$$$$`" in finding.message


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("after", ["\n", "> <next>\nC\n\n", "> 25 DT12\nC\n\n"])
def test_a_smiles_may_be_wrapped_but_a_key_is_one_line(tmp_path, blocks, line_end, after):
    smiles = Chem.MolToSmiles(Chem.MolFromMolBlock(blocks[SCALED]))
    fields = f"> <ID>\nfirst\nsecond\n\n> <smiles>\n{smiles[:5]}\n{smiles[5:9]}\n{smiles[9:]}\n{after}"
    text = f"{blocks[SCALED]}{fields}$$$$\n".replace("\n", line_end)
    report = audit(tmp_path / "a.sdf", text, key="ID", smiles="smiles")
    assert findings(report) == [("scale", 0, "first")]
    assert report["conformers.smiles"].examined == 1


def test_a_named_pipe_in_a_folder_is_reported_without_being_opened(tmp_path, records):
    (tmp_path / "a.sdf").write_text(records[0])
    os.mkfifo(tmp_path / "x.sdf")
    report = audit(tmp_path, table=tmp_path / "table.csv")
    (finding,) = report["files.readable"].findings
    assert "not a regular file" in finding.message
    assert report["conformers.geometry"].examined == 1
    assert report.exit_code != 0


def test_a_folder_may_hold_the_tables_of_an_earlier_run(tmp_path, records, blocks):
    (tmp_path / "a.sdf").write_text("".join(records))
    outputs = {"table": tmp_path / "table.parquet", "failures": tmp_path / "failures.parquet"}
    first = audit(tmp_path, **outputs)
    assert audit(tmp_path, **outputs).checks == first.checks

    pq.write_table(pq.read_table(outputs["table"]).append_column("block", [blocks]), outputs["table"])
    assert audit(tmp_path)["conformers.geometry"].examined == 2 * ROWS
