"""`repair` applies a finding only to the row that it was made from, and keeps every column in step."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from checks.sample.faults import mirrored
from checks.sample.recipes import stereoisomer_rows
from schemas import CannotRun
from tests.builders.rewrites import REWRITES
from tests.faults import plant
from tests.helpers import failed


@pytest.fixture
def draft(draft):
    """Only `chirality`, which is all that these tests repair."""
    draft.rows, draft.reference = {"chirality": draft.rows["chirality"]}, {}
    return draft


def audit(folder, **options):
    return checks.audit(folder, **{"card": "none", "configs": ["chirality"], "jobs": 1} | options)


def failures_of(folder, **options):
    audit(folder, failures=(path := folder.with_suffix(".parquet")), **options)
    return path


def rows_in(folder):
    return pq.read_table(folder / "chirality").to_pylist()


def with_a_mirrored_conformer(draft):
    """Mirror conformer 1 of a row that has several, and return the row's number."""
    index = next(index for index, row in enumerate(draft.rows["chirality"]) if row["n_conformers"] > 3)
    blocks = draft.rows["chirality"][index]["mol_blocks"]
    blocks[1] = mirrored(blocks[1])
    return index


def flipped(key):
    name, _, stereo = key.rpartition("_")
    return f"{name}_{stereo.translate(str.maketrans('RS', 'SR'))}"


def test_a_filtered_failures_file_fits_the_same_rows_in_any_encoding_and_no_others(bench, draft, tmp_path):
    sound, index = draft.copy(), with_a_mirrored_conformer(draft)
    source = bench.write(draft).folder
    frame = pq.read_table(failures_of(source)).to_pandas()
    frame[frame.code == "opposite-label"].to_parquet(filtered := tmp_path / "filtered.parquet")

    draft.files["chirality"] = 3
    checks.repair(bench.write(draft, compression="gzip").folder, tmp_path / "out", drop=filtered)
    assert failed(audit(tmp_path / "out")) == []
    REWRITES["save_to_disk"](sound, "chirality", np.random.default_rng(0))
    for other in (tmp_path / "out", bench.write(sound).folder):
        with pytest.raises(CannotRun, match=f"another release: chirality row {index} .* has changed"):
            checks.repair(other, tmp_path / "again", drop=filtered)
    assert not (tmp_path / "again").exists()


def test_warnings_are_dropped_only_by_their_code(bench, draft, command):
    row = plant(draft, "second-key-chirality").row
    source = bench.write(draft).folder
    failures = failures_of(source, strict=True)
    (code,) = set(pq.read_table(failures)["code"].to_pylist())
    output = command("repair", source, "same", "--drop", failures)[1]
    assert f"only if --code names them: {code}" in output
    assert "Nothing had to change" not in output

    assert command("repair", source, "out", "--drop", failures, "--code", code.upper())[0] == 0
    assert audit("out", strict=True).verdict == "pass"
    assert rows_in(bench.folder / "out")[:row] == draft.rows["chirality"][:row]
    assert f"it has {code}" in command("repair", source, "x", "--drop", failures, "--code=too-close")[2]
    assert "needs --drop FAILURES" in command("repair", source, "x", "--code", code)[2]


def test_a_finding_about_two_rows_is_refused_once_the_other_is_mended(bench, draft, tmp_path):
    sound, rows = draft.copy(), draft.rows["chirality"]
    rows[0]["mol_blocks"] = rows[7]["mol_blocks"]
    draft.recount("chirality")
    failures = failures_of(bench.write(draft).folder)
    with pytest.raises(CannotRun, match="row 7 no longer has the finding same-structure"):
        checks.repair(bench.write(sound).folder, tmp_path / "out", drop=failures, codes=["same-structure"])


def test_a_code_that_repair_recomputes_costs_no_row(bench, draft, tmp_path):
    sound = draft.copy().rows["chirality"]
    draft.rows["chirality"][3]["n_conformers"] += 1
    source = bench.write(draft).folder
    checks.repair(source, tmp_path / "out", drop=failures_of(source), codes=["length-mismatch"])
    assert rows_in(tmp_path / "out") == sound


def test_rekey_corrects_two_rows_that_were_one_stereoisomer_already(bench, draft, tmp_path):
    first, second = draft.rows["chirality"][:2]
    second |= {"mol_blocks": first["mol_blocks"][::-1]}
    expected = [first["key"], flipped(second["key"])]
    first["key"] = flipped(first["key"])
    draft.recount("chirality")
    source = bench.write(draft).folder
    checks.repair(source, tmp_path / "out", rekey=failures_of(source))
    assert [row["key"] for row in rows_in(tmp_path / "out")[:2]] == expected


def test_a_code_leaves_the_other_errors_and_says_so(bench, draft, tmp_path):
    with_a_mirrored_conformer(draft)
    plant(draft, "close-conformers")
    source = bench.write(draft).folder
    done = checks.repair(source, tmp_path / "out", drop=failures_of(source), codes=["too-close"])
    assert failed(audit(tmp_path / "out")) == ["chirality.cip"]
    assert "chirality.cip opposite-label (1): --code does not name it" in done.not_mended


def test_rekey_restores_the_keys_and_drops_only_for_other_causes(bench, draft, tmp_path):
    true_keys = [row["key"] for row in draft.rows["chirality"]]
    wrong = [
        row for row in draft.rows["chirality"] if row["n_conformers"] > 1 and "achiral" not in row["key"]
    ]
    for row in wrong:
        row["key"] = flipped(row["key"])
    wrong[0]["mol_blocks"][1] = wrong[0]["mol_blocks"][0]
    source = bench.write(draft).folder
    failures = failures_of(source)
    done = checks.repair(source, tmp_path / "out", drop=failures, rekey=failures)

    assert [row["key"] for row in rows_in(tmp_path / "out")] == true_keys
    assert {f"chirality: keys corrected: {len(wrong)}", "chirality: conformers dropped: 1"} <= set(
        done.changed
    )
    assert done.not_mended == []
    assert audit(tmp_path / "out").verdict == "pass"
    with pytest.raises(CannotRun, match="another release"):
        checks.repair(tmp_path / "out", tmp_path / "again", rekey=failures)
    with pytest.raises(CannotRun, match="no finding with an expected_key"):
        checks.repair(tmp_path / "out", tmp_path / "again", rekey=failures_of(tmp_path / "out"))


def test_rekey_leaves_a_row_that_would_become_its_siblings_stereoisomer(bench, draft, tmp_path):
    first, second = draft.rows["chirality"][:2]
    first["mol_blocks"] = [mirrored(block) for block in first["mol_blocks"]]
    source = bench.write(draft).folder
    done = checks.repair(source, tmp_path / "out", rekey=failures_of(source))
    assert done.not_mended == [
        f"chirality row 0 keeps its key: {flipped(first['key'])} would duplicate row 1"
    ]
    assert rows_in(tmp_path / "out")[:2] == [first, second]


def test_rekey_allows_equal_labels_for_isomers_of_a_double_bond(bench, draft, tmp_path):
    rows = stereoisomer_rows("CHEMBL7", "CCCC(O)CCC=CCCC", np.random.default_rng(0))
    true_keys = [row["key"] for row in rows]
    assert sorted(key[-1] for key in true_keys) == ["R", "R", "S", "S"]
    rows[1]["key"] = flipped(true_keys[1])
    draft.rows["chirality"] = rows
    draft.recount("chirality")
    source = bench.write(draft).folder
    checks.repair(source, tmp_path / "out", rekey=failures_of(source))
    assert [row["key"] for row in rows_in(tmp_path / "out")] == true_keys


def with_column(draft, make, kind):
    values = [make(index, row["n_conformers"]) for index, row in enumerate(draft.rows["chirality"])]
    column = pa.array(values, kind) if kind != pa.list_(pa.float16()) else pa.array(values).cast(kind)
    draft.table_edits.append(("chirality", lambda table: table.append_column("extra", column)))
    return column.to_pylist()


COLUMNS = {
    "mostly empty": (lambda row, n: [0.5 + i for i in range(n)] if row < 2 else [], pa.list_(pa.float64())),
    "mostly null": (lambda row, n: list(range(n)) if row < 2 else None, pa.large_list(pa.int8())),
    "empty where it is cut": (lambda row, n: list(range(n)) if row > 1 else [], pa.list_(pa.int8())),
    "structs": (lambda _, n: [{"e": i} for i in range(n)], pa.list_(pa.struct({"e": pa.int64()}))),
    "bytes": (lambda _, n: [bytes([i]) for i in range(n)], pa.list_(pa.binary())),
    "half precision": (lambda _, n: [0.5 + i for i in range(n)], pa.list_(pa.float16())),
}


@pytest.mark.parametrize("is_count_stale", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_an_undeclared_column_is_cut_in_step(bench, draft, tmp_path, name, is_count_stale):
    index = with_a_mirrored_conformer(draft)
    expected = with_column(draft, *COLUMNS[name])
    expected[index][1:2] = []
    for row in draft.rows["chirality"] if is_count_stale else ():
        row["n_conformers"] = 20
    source = bench.write(draft).folder
    checks.repair(source, tmp_path / "out", drop=failures_of(source, only=["chirality.cip"]))
    assert [row["extra"] for row in rows_in(tmp_path / "out")] == expected
    assert failed(audit(tmp_path / "out", only=["chirality.cip", "chirality.lengths"])) == []


def test_a_mostly_empty_column_is_cut_although_card_declared_it_per_row(bench, draft, command, tmp_path):
    index = with_a_mirrored_conformer(draft)
    expected = with_column(draft, *COLUMNS["mostly empty"])
    del expected[index][1]
    source = bench.write(draft).folder
    (card := tmp_path / "own.toml").write_text(command("card", source)[1])
    checks.repair(source, tmp_path / "out", drop=failures_of(source, card=card), card=card)
    assert [row["extra"] for row in rows_in(tmp_path / "out")] == expected


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda _, n: {"energy": [0.0] * n}, "extra.energy"),
        (lambda _, n: [[0.0] * n] * n, "extra[]"),
        (lambda _, n: [0.0] * 3 * n, "extra"),
        (lambda _, n: [0.0] * (n * (n - 1) // 2), "extra"),
    ],
    ids=["struct of lists", "matrix of pairs", "three for each", "flat pairs"],
)
def test_a_column_that_cannot_be_cut_is_refused_by_name(bench, draft, tmp_path, make, name):
    with_a_mirrored_conformer(draft)
    with_column(draft, make, None)
    source = bench.write(draft).folder
    with pytest.raises(CannotRun, match=f"lengths of {re.escape(name)} follow the conformers"):
        checks.repair(source, tmp_path / "out", drop=failures_of(source))


def test_a_list_of_another_meaning_is_left_and_named(bench, draft, tmp_path):
    index = with_a_mirrored_conformer(draft)
    size = draft.rows["chirality"][index]["n_conformers"]
    for row in draft.rows["chirality"][index + 1 :]:
        del row["mol_blocks"][2:]
    draft.recount("chirality")
    expected = with_column(draft, lambda *_: [0.0] * size, pa.list_(pa.float64()))
    source = bench.write(draft).folder
    done = checks.repair(source, tmp_path / "out", drop=failures_of(source))
    assert [row["extra"] for row in rows_in(tmp_path / "out")] == expected
    assert "chirality: extra was not cut, as it has no item for each conformer" in done.not_mended


def test_a_repaired_save_to_disk_copy_has_a_new_fingerprint(bench, draft, tmp_path):
    with_a_mirrored_conformer(draft)
    REWRITES["save_to_disk"](draft, "chirality", np.random.default_rng(0))
    source = bench.write(draft).folder
    checks.repair(source, tmp_path / "out", drop=failures_of(source))
    old, new = (json.loads((one / "chirality/state.json").read_text()) for one in (source, tmp_path / "out"))
    assert old.pop("_fingerprint") != new.pop("_fingerprint")
    assert old == new


def test_parquet_keeps_its_page_index_and_its_chunking(bench, draft, tmp_path):
    import datasets

    with_a_mirrored_conformer(draft)
    source, (name,) = bench.write(draft).folder, draft.file_names("chirality")
    chunking = {"min_chunk_size": 2048, "max_chunk_size": 8192, "norm_level": 0}
    datasets.Dataset(pq.read_table(source / name)).to_parquet(
        source / name, use_content_defined_chunking=chunking
    )
    # Whether `datasets` compresses the MolBlocks depends on its version.
    compression = pq.read_metadata(source / name).row_group(0).column(5).compression
    compression = compression.replace("UNCOMPRESSED", "NONE")
    checks.repair(source, tmp_path / "out", drop=failures_of(source))

    metadata = pq.read_metadata(tmp_path / "out" / name)
    assert metadata.row_group(0).column(0).has_offset_index
    assert json.loads(metadata.metadata[b"content_defined_chunking"]) == chunking
    table, sizes = pq.read_table(tmp_path / "out" / name), []
    for options in (chunking, False):
        pq.write_table(
            table,
            tmp_path / "t",
            compression=compression,
            use_content_defined_chunking=options,
            write_page_index=True,
            write_page_checksum=True,
        )
        sizes.append(pq.read_metadata(tmp_path / "t").row_group(0).total_byte_size)
    assert metadata.row_group(0).total_byte_size == sizes[0] != sizes[1]


def test_the_leftover_of_a_killed_repair_does_not_block_the_next(sample, tmp_path):
    (tmp_path / "out/.3dcs-check-x1y2/draft/chirality").mkdir(parents=True)
    (tmp_path / "out/.notes").write_text("The user's own.")
    with pytest.raises(CannotRun, match="not an empty folder"):
        checks.repair(sample.folder, tmp_path / "out")
    (tmp_path / "out/.notes").unlink()
    checks.repair(sample.folder, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(
        path.name for path in sample.folder.iterdir()
    )
