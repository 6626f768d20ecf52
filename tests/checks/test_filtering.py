"""`conformers --table` and `--keep`."""

import csv
import subprocess
import sys
from operator import attrgetter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem

import checks
from checks import auditing
from tests.builders.molecules import embedded, placed
from tests.helpers import small_parts, waiver_file

SOUND, OTHER = (Chem.MolToMolBlock(embedded(smiles)) for smiles in ("CC=Cc1ccccc1", "OC1CCCCC1"))
TORN = Chem.MolToMolBlock(placed("CO", (0, 0, 1), (0, 0, 4)))
UNBONDED = Chem.MolToMolBlock(placed("C.C", (0, 0, 1), (0, 0, 3.5)))


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setattr("schemas.loading.sd_reader.CHUNK_BYTES", 2000)
    small_parts(monkeypatch.setattr, "conformers", 2000)
    blocks = {
        "=1+1": SOUND,
        "torn": TORN,
        "café": OTHER,
        "loose": UNBONDED,
        "cut": SOUND[:300] + "\n",
        "copy": SOUND,
    }
    records = [
        f"{title}{block}>  <key>  (1)\nown\n\n$$$$\n".replace("\n", "\r\n").encode("latin-1")
        for title, block in blocks.items()
    ]
    (tmp_path / "in.sdf").write_bytes(b"".join(records))
    return records


def test_the_table_has_a_line_for_each_conformer_and_the_records_that_pass_are_kept(
    records, command, tmp_path
):
    assert command("conformers", "in.sdf", "--table=table.csv", "--keep=kept.sdf", "--jobs=1")[0] == 1
    lines = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(line["row"], line["verdict"], line["codes"]) for line in lines] == [
        ("0", "pass", ""),
        ("1", "fail", "bond-length"),
        ("2", "pass", ""),
        ("3", "unexamined", "no-bonds"),
        ("4", "fail", "malformed"),
        ("5", "pass", "same-structure"),
    ]
    assert lines[0]["file"] == "in.sdf"
    assert lines[0]["key"] == "'=1+1"
    assert lines[0]["ring-flat"] == ""
    assert float(lines[1]["bond-length"]) == pytest.approx(3 / 1.42, abs=1e-3)
    assert (tmp_path / "kept.sdf").read_bytes() == records[0] + records[2] + records[5]


def test_strict_and_waivers_decide_what_is_kept(records, tmp_path):
    waivers = waiver_file(
        tmp_path, ("conformers.geometry", "bond-length", "torn"), ("conformers.molblocks", "malformed", "cut")
    )
    checks.audit_conformers(
        tmp_path / "in.sdf", keep=tmp_path / "kept.sdf", strict=True, waivers=waivers, jobs=1
    )
    assert (tmp_path / "kept.sdf").read_bytes() == b"".join(records[:3])


def test_sdf_keeps_a_records_own_fields(records, tmp_path):
    checks.audit_conformers(tmp_path / "in.sdf", sdf=tmp_path / "out.sdf", jobs=1)
    fields = next(iter(Chem.SDMolSupplier(str(tmp_path / "out.sdf")))).GetPropsAsDict()
    assert fields["key"] == "own"
    assert fields["3dcs_key"] == "torn"
    assert fields["codes"] == "bond-length"


def test_the_conformers_of_a_list_have_their_own_verdicts(tmp_path):
    shifted = SOUND.replace("V2000\n   ", "V2000\n  9")
    rows = {"poses": [[SOUND, shifted, OTHER], [OTHER, OTHER]], "smiles": ["CC=Cc1ccccc1", "C("]}
    pq.write_table(pa.table(rows), tmp_path / "in.parquet")
    outputs = {"table": tmp_path / "table.parquet", "keep": tmp_path / "kept.sdf"}
    checks.audit_conformers(tmp_path / "in.parquet", smiles="smiles", jobs=1, **outputs)
    table = pq.read_table(outputs["table"]).to_pydict()
    assert table["conformer"] == [0, 1, 2, 0, 1]
    assert table["verdict"] == ["pass", "fail", "fail", "unexamined", "unexamined"]
    assert outputs["keep"].read_text() == f"{SOUND}$$$$\n"


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--keep=in.sdf", "is an input"),
        ("--table=a.xlsx", ".csv or .parquet"),
        ("--keep=a.sdf.gz", "must end in .sdf"),
    ],
)
def test_an_output_that_would_do_harm_or_mislead_is_refused(records, command, tmp_path, flag, words):
    code, _, errors = command("conformers", "in.sdf", flag)
    assert code == 2
    assert words in errors
    assert (tmp_path / "in.sdf").read_bytes() == b"".join(records)


def test_nothing_is_kept_when_a_check_broke_off(records, command, tmp_path, monkeypatch):
    monkeypatch.setattr("checks.rules.shared.shape_rules.judge_valences", lambda _: 1 / 0)
    code, _, errors = command("conformers", "in.sdf", "--keep=kept.sdf", "--jobs=1")
    assert code == 2
    assert "wrote nothing" in errors
    assert not (tmp_path / "kept.sdf").exists()


def test_every_conformer_with_a_wrong_valence_fails_and_an_empty_row_has_a_line(tmp_path):
    blocks = [Chem.MolToMolBlock(embedded("C[N+](C)(C)C", seed=seed)) for seed in (1, 2)]
    uncharged = [block[: block.index("M  CHG")] + "M  END\n" for block in blocks]
    pq.write_table(pa.table({"poses": [uncharged, []]}), tmp_path / "in.parquet")
    checks.audit_conformers(tmp_path / "in.parquet", table=tmp_path / "table.parquet", jobs=1)
    assert pq.read_table(tmp_path / "table.parquet")["verdict"].to_pylist() == ["fail"] * 3


@pytest.mark.parametrize("name", ["in.sdf", "in.parquet"])
@pytest.mark.parametrize("step", ["conformers.run_checks", "filtering.read_span"])
def test_nothing_is_written_if_the_input_changes_after_it_was_opened(
    command, tmp_path, monkeypatch, name, step
):
    def write(block):
        (tmp_path / "in.sdf").write_text(f"{block}$$$$\n")
        pq.write_table(pa.table({"block": [block]}), tmp_path / "in.parquet")

    def rewriting(*arguments):
        write(TORN)
        return original(*arguments)

    write(SOUND)
    original = attrgetter(step)(auditing)
    monkeypatch.setattr(f"checks.auditing.{step}", rewriting)
    code, _, errors = command("conformers", name, "--keep=kept.sdf", "--table=table.csv", "--jobs=1")
    assert code == 2
    assert f"{name} changed while it was being checked" in errors
    assert not (tmp_path / "kept.sdf").exists()
    assert not (tmp_path / "table.csv").exists()


def test_standard_output_gets_only_the_records_and_keeps_what_it_had(records, tmp_path):
    (tmp_path / "all.sdf").write_bytes(records[0])
    with (tmp_path / "all.sdf").open("ab") as output:
        arguments = [sys.executable, "-m", "checks", "conformers", "in.sdf", "--keep=/dev/stdout", "--jobs=1"]
        done = subprocess.run(arguments, cwd=tmp_path, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (tmp_path / "all.sdf").read_bytes() == records[0] + records[0] + records[2] + records[5]
    assert "FAIL" in done.stderr


def test_the_help_speaks_of_no_release(command):
    assert "rMD17" not in command("conformers", "--help")[1]
