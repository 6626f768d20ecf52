"""Energies in named paths, which only their values give away."""

import bz2
import gzip
import io
import lzma
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from checks import scan_caches
from checks.cache import levels, readers
from schemas.dataset import MOL_TYPES, RMD17_LEVELS
from tests.cache.layouts import STALE, arrow, put
from tests.hub.repos import energies
from tests.loopback_hub import lfs_pointer
from tests.shared_data import shared

ETHANOL = RMD17_LEVELS["rmd17_ethanol"]


def normal(mean, spread, shape):
    return np.random.default_rng(0).normal(mean, spread, shape)


ENERGIES = normal(np.array([*RMD17_LEVELS.values()])[:, None], 6, (len(RMD17_LEVELS), 30))


@pytest.fixture
def folder(tmp_path):
    """A folder too far below the test's own for that one's name to hint at energies."""
    (tmp_path / "a/b/c").mkdir(parents=True)
    return tmp_path / "a/b/c"


def long(values):
    return pd.DataFrame({"molecule": np.repeat(MOL_TYPES, values.shape[1]), "e": values.ravel()})


def nested(values):
    rows = [[{"id": 1, "values": [("e", row)]}] for row in values]
    entry = pa.struct({"id": pa.int8(), "values": pa.map_(pa.string(), pa.array([values[0]]).type)})
    return pa.table({"a.b": pa.array(rows, pa.list_(entry))})


def second_column(values):
    return energies().append_column("targets", pa.array(list(values)))


def npy(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def with_zstd(path, values):
    with pa.output_stream(path) as stream:
        stream.write(long(values).to_json(orient="records", lines=True).encode())


WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, x.T.astype(x.dtype.newbyteorder(">"))),
    "widened.npy": lambda path, x: np.save(path, x.astype("f8")),
    "records.npy": lambda path, x: np.save(path, np.rec.fromarrays([x.astype("i4"), x])),
    "like-rmd17.npz": lambda path, x: np.savez_compressed(path, energies=x[0], old=x[0] - 460, xyz=x / 1e5),
    "beside-a-pickle.npz": lambda path, x: np.savez(path, names=np.array(MOL_TYPES, object), e=x),
    "small-split.npz": lambda path, x: np.savez(path, test=normal(ETHANOL, 4, 5000), train=x[3]),
    "long.csv": lambda path, x: long(x).to_csv(path),
    "few.csv": lambda path, x: pd.Series(x[3][x[3] % 0.125 > 0]).to_csv(path),
    "per-atom.csv": lambda path, x: long(x.repeat(9, axis=1)).to_csv(path),
    "EUROPEAN.CSV": lambda path, x: long(x).to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "typeset.csv": lambda path, x: long(-x).to_csv(path, float_format="\N{MINUS SIGN}{}".format),
    "cyrillic.csv": lambda path, x: long(x).to_csv(path, index_label="номер", encoding="utf-16"),
    **dict.fromkeys(["text.out", "text.gz", "text"], lambda path, x: np.savetxt(path, x)),
    "array": lambda path, x: put(path, npy(x)),
    "array.gz": lambda path, x: put(path, gzip.compress(npy(x))),
    "lists.csv": lambda path, x: pd.DataFrame({"e": x.tolist()}).to_csv(path),
    "six-decimals.tsv": lambda path, x: np.savetxt(path, x, "%.6f", "\t", header="a title"),
    "wide.txt": np.savetxt,
    **{f"long.csv.{end}": lambda path, x: long(x).to_csv(path) for end in ("gz", "bz2", "xz", "zip")},
    "long.jsonl": lambda path, x: long(x).to_json(path, orient="records", lines=True),
    "long.jsonl.zst": with_zstd,
    "indented.json": lambda path, x: long(x).to_json(path, indent=2),
    "long.parquet": lambda path, x: long(x).to_parquet(path, row_group_size=7),
    "wide.parquet": lambda path, x: pd.DataFrame(x).rename(columns=str).to_parquet(path),
    "nested.parquet": lambda path, x: pq.write_table(nested(x), path),
    "nested-stream": lambda path, x: put(path, arrow(nested(x))),
    "second-column.arrow": lambda path, x: put(path, arrow(second_column(x))),
    "long.feather": lambda path, x: long(x).to_feather(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("status", "exit_code"), [("float32", 1), ("float64", 0)])
def test_a_copy_is_recognised_and_judged(folder, monkeypatch, name, status, exit_code):
    monkeypatch.setattr(readers, "FIRST_CHUNK_BYTES", 501)
    monkeypatch.setattr(readers, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(readers, "CHUNK_VALUES", 11)
    WRITERS[name](folder / name, ENERGIES.astype(status))
    report = scan_caches(folder)
    assert [(copy.form, copy.status, copy.removable) for copy in report.copies] == [("file", status, False)]
    assert report.exit_code == exit_code
    assert report.unexamined == ()


def test_no_number_is_lost_or_cut_between_the_chunks_of_a_text(folder, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_BYTES", 333)
    monkeypatch.setattr(readers, "FIRST_CHUNK_BYTES", 333)
    long(ENERGIES).to_csv(folder / "e.csv")
    assert np.concatenate([*readers.numbers_in(folder / "e.csv", "e.csv")]).tolist() == [*ENERGIES.flat]


def test_a_float32_part_is_found_after_many_pools_of_float64(folder, monkeypatch):
    monkeypatch.setattr(readers, "CHUNK_BYTES", 800)
    monkeypatch.setattr(levels, "POOL_VALUES", 100)
    np.save(folder / "e.npy", np.append(normal(ETHANOL, 4, 10_000), ENERGIES[3].astype("f4")))
    assert scan_caches(folder).exit_code == 1


def test_a_cast_that_a_change_of_unit_has_hidden_is_found(folder):
    electronvolt = 23.0605
    in_ev = (normal(ETHANOL, 4, 5000) / electronvolt).astype("f4")
    np.save(folder / "e.npy", in_ev.astype("f8") * electronvolt)
    assert scan_caches(folder).exit_code == 1


OTHER_NUMBERS = {
    "embeddings": normal(0, 1, (100, 64)),
    "special values": np.array([np.nan, np.inf, -np.inf, 0] * 50),
    "strays": np.append(normal(0, 1, 1000), ENERGIES[:, :5]),
    "a constant": np.full(1000, ETHANOL),
    "spread around a level": normal(ETHANOL, 1000, 5000),
    "the older energies of MD17": normal(ETHANOL - 110, 5, 5000),
    "many other molecules": normal(ETHANOL - 3001 * np.arange(100)[:, None], 6, (100, 30)),
}


@pytest.mark.parametrize("kind", OTHER_NUMBERS)
def test_other_float32_numbers_raise_no_alarm(folder, kind):
    numbers = OTHER_NUMBERS[kind].astype("f4").ravel()
    np.save(folder / "energies.npy", numbers)
    pd.Series(numbers).to_csv(folder / "energies.csv")
    pq.write_table(pa.table({"energies": numbers}), folder / "energies.parquet")
    report = scan_caches(folder)
    assert report.copies == ()
    assert report.exit_code == 0


@pytest.mark.parametrize(
    ("name", "dtype", "statuses", "exit_code"),
    [
        ("plain.npy", "f4", ["float32"], 1),
        ("plain.npy", "f8", ["unreadable"], 2),
        ("like-rmd17.npz", "f4", [], 2),
        ("long.csv.gz", "f4", [], 2),
        ("long.parquet", "f4", ["unreadable"], 2),
        ("nested.parquet", "f4", [], 2),
        ("nested-stream", "f4", [], 2),
    ],
)
def test_a_truncated_file_never_passes(folder, name, dtype, statuses, exit_code):
    WRITERS[name](folder / name, ENERGIES.astype(dtype))
    put(folder / name, (folder / name).read_bytes()[:-50])
    report = scan_caches(folder)
    assert [copy.status for copy in report.copies] == statuses
    assert report.exit_code == exit_code


@pytest.mark.parametrize(("suffix", "compress"), [("bz2", bz2.compress), ("xz", lzma.compress)])
@pytest.mark.parametrize("name", ["long.csv", "plain.npy"])
@pytest.mark.parametrize(
    ("spoil", "exit_code"),
    [
        (lambda data: data, 1),
        (lambda data: bytes(4) + data, 1),
        (lambda data: b"X" + data[1:], 2),
        (lambda data: data[:30], 2),
    ],
    ids=["sound", "padded", "damaged", "cut"],
)
def test_a_later_stream_is_read_or_reported(folder, suffix, compress, name, spoil, exit_code):
    WRITERS[name](folder.parent / name, ENERGIES.astype("f4"))
    content = (folder.parent / name).read_bytes()
    put(folder / f"{name}.{suffix}", compress(content[:10]) + spoil(compress(content[10:])))
    assert scan_caches(folder).exit_code == exit_code


def with_member(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("energies.parquet", STALE)


@pytest.mark.parametrize(
    ("name", "write", "exit_code"),
    [
        ("model.pt", None, 0),
        ("Energy.pkl.gz", lambda path: put(path, gzip.compress(path.read_bytes())), 2),
        ("aspirin_energies.lmdb", None, 2),
        ("aspirin_energies", ENERGIES.astype("f4").tofile, 2),
        ("aspirin.h5", None, 2),
        ("rmd17/any/processed/data.pt", None, 2),
        ("names.npy", lambda path: np.save(path, {"a": 1}), 0),
        ("data.npz", lambda path: np.savez(path, energies={"a": 1}), 2),
        ("backup.zip", with_member, 2),
    ],
)
def test_a_file_that_is_not_opened_counts_if_its_name_hints_or_it_was_named(folder, name, write, exit_code):
    path = put(folder / name, pickle.dumps(ENERGIES.astype("f4")))
    if write:
        write(path)
    report = scan_caches(folder)
    assert report.unopened == (path,)
    assert report.copies == ()
    assert report.exit_code == exit_code
    assert scan_caches(path).exit_code == 2


def test_a_float64_member_does_not_vouch_for_one_that_was_not_opened(folder):
    np.savez(folder / "data.npz", reference=ENERGIES, energies={"aspirin": ENERGIES[0].astype("f4")})
    report = scan_caches(folder)
    assert [copy.status for copy in report.copies] == ["float64"]
    assert report.exit_code == 2


def test_float64_text_does_not_vouch_for_the_binary_data_after_it(folder):
    put(folder / "mixed", long(ENERGIES).to_csv().encode() + ENERGIES.astype("f4").tobytes())
    assert scan_caches(folder).exit_code == 2


@pytest.mark.parametrize(
    "name", ["energies.png", "energy.cpython-311.pyc", "rmd17/.git/index", "rmd17/.DS_Store"]
)
def test_pictures_programs_and_bookkeeping_are_no_hiding_place(folder, name):
    put(folder / name, bytes(range(256)))
    assert scan_caches(folder).exit_code == 0


def test_an_archive_that_git_annex_keeps_is_searched(folder):
    (folder / ".git/annex").mkdir(parents=True)
    np.savez(folder / ".git/annex/key.npz", ENERGIES.astype("f4"))
    (folder / "e.npz").symlink_to(folder / ".git/annex/key.npz")
    assert scan_caches(folder).exit_code == 1


def test_two_columns_are_not_read_as_one_number_with_a_thousands_separator(folder):
    put(folder / "places.csv", "".join(f"s,-97.{100 + row:03},45\n" for row in range(60)))
    assert scan_caches(folder).copies == ()


@pytest.mark.parametrize(
    "dtype", [[("e", "f4", (0,))], [("name", "S0")], [("none", "f4", (0,)), ("x", "f4")]]
)
def test_an_array_with_a_field_of_no_width_is_sound(folder, dtype):
    np.save(folder / "empty.npy", np.zeros(3, dtype))
    assert scan_caches(folder).exit_code == 0


def test_a_file_that_breaks_its_reader_is_named_and_the_scan_goes_on(folder, monkeypatch):
    monkeypatch.setattr(readers, "read_npy_header", lambda _: 1 / 0)
    np.save(folder / "a.npy", ENERGIES)
    np.savetxt(folder / "b.txt", ENERGIES.astype("f4"))
    report = scan_caches(folder)
    assert report.unexamined == ((folder / "a.npy", "it cannot be read: division by zero"),)
    assert [copy.path for copy in report.float32] == [folder / "b.txt"]


@pytest.mark.parametrize(("method", "exit_code"), [(zipfile.ZIP_DEFLATED, 0), (zipfile.ZIP_BZIP2, 2)])
def test_a_member_is_never_inflated_whole(folder, method, exit_code):
    with zipfile.ZipFile(folder / "small.zip", "w", method) as archive:
        archive.writestr("zeros.txt", bytes(40_000_000))
    tracemalloc.start()
    try:
        assert scan_caches(folder).exit_code == exit_code
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_a_blob_is_read_by_the_name_of_its_link_and_a_pointer_not_at_all(folder):
    np.save(folder / "e.npy", ENERGIES.astype("f4"))
    (folder / "e.npy").symlink_to((folder / "e.npy").rename(folder / "blob"))
    put(folder / "energies.npz", lfs_pointer(b"elsewhere"))
    report = scan_caches(folder)
    assert [copy.path for copy in report.float32] == [folder / "blob"]
    assert report.unexamined == ()


def test_the_official_files_are_float64_and_each_is_found_once_it_is_cast(folder):
    for path in shared("real/rmd17").glob("*.npz"):
        with np.load(path) as arrays:
            np.savez(folder / path.name, **{name: array.astype("f4") for name, array in arrays.items()})
    assert len(scan_caches(folder).float32) == len(MOL_TYPES)
    official = scan_caches(shared("real/rmd17").glob("*.npz"))
    assert [copy.status for copy in official.copies] == ["float64"] * len(MOL_TYPES)


@pytest.mark.parametrize(("dtype", "exit_code"), [("f4", 1), ("f8", 0)])
def test_a_control_character_does_not_end_a_file_that_is_named_as_text(folder, dtype, exit_code):
    header = "id\x01name\n" + "padding\n" * 4000
    put(folder / "labels.csv", header + long(ENERGIES.astype(dtype)).to_csv())
    assert scan_caches(folder).exit_code == exit_code


@pytest.mark.parametrize("content", [bytes(500), b"<html>Not found</html>", b""])
def test_an_npy_file_that_holds_no_array_is_unexamined(folder, content):
    put(folder / "labels.npy", content)
    assert scan_caches(folder).exit_code == 2
