"""`gce-eval realign`: carry embeddings over to the next revision, by the remap that the gate writes."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gce_eval.arrays import Array, chunks
from gce_eval.embeddings import keyed
from gce_eval.embeddings.array_files import DICT_DEFAULTS, files_in, is_parquet, open_embeddings
from gce_eval.embeddings.matrices import Matrix, check_alike
from gce_eval.messages import bad_embeddings
from schemas import CannotRun, remap
from threedcs_common.output import atomic_write, refuse_unwritable
from threedcs_common.scratch import drafts_of, scratch_folder


def realign(path: Path, key: str | None, remap_file: Path, config: str, out: Path) -> str:
    """Write the embeddings of the new revision to `out`, and return a sentence about what it holds."""
    config, files = config.strip().lower(), files_in(path)
    _refuse_as_output(out, [path, remap_file, *files])

    def realign_keyed(
        old: keyed.Labels, rows: int, batches: Iterable[tuple[str, Array]], drop_repeats: bool = False
    ) -> str:
        if not rows:
            raise bad_embeddings("row-count", f"{path} has no rows")
        moves = _read_keyed_remap(remap_file, config)
        new = _new_labels(str(path), old, rows, moves, drop_repeats)
        written = _write_keyed(batches, new.rename_columns(keyed.label_names(config)), out)
        if not len(moves):
            return f"{config} is the same in both revisions. Wrote {written:,} rows to {out}."
        lacking = len(moves) - moves["new_index"].null_count - written
        return f"Wrote {written:,} rows to {out}; {lacking:,} conformers have no row and must be embedded."

    scratch = scratch_folder(out.parent, drafts_of(out.parent, [out.name]))
    if files and all(map(is_parquet, files)):
        labels, one_model = keyed.labels_in_parquet(files), keyed.is_one_model(files)
        batches = keyed.batches_in_parquet(files, key, one_model)
        with scratch:
            return realign_keyed(labels, len(labels.keys), batches, drop_repeats=one_model)
    with open_embeddings(path) as file, scratch as folder:
        entry, unpacked = file.choose(key, DICT_DEFAULTS), folder / "rows"
        if keyed.is_keyed(file):
            matrix = file.matrix(entry, None, unpacked)
            return realign_keyed(keyed.labels_in_arrays(file), matrix.shape[0], matrix.batches())
        moves = _read_remap(remap_file, config)
        old_count = len(moves) - moves["old_index"].null_count if len(moves) else None
        written = _write_flat(file.matrix(entry, old_count, unpacked, allow_nan=True), moves, out)
    return written if len(moves) else f"{config} is the same in both revisions. {written}"


def _refuse_as_output(out: Path, inputs: list[Path]) -> None:
    """Refuse to replace an input, or any file that `realign` cannot have written, such as a dataset's."""
    refuse_unwritable(out)
    if {out.resolve(), out.resolve().parent} & {path.resolve() for path in inputs}:
        raise CannotRun(f"--out must name a file other than the inputs, and outside them, not {out}")
    if not out.is_file() or not out.stat().st_size:
        return
    with out.open("rb") as file, suppress(pa.ArrowException):
        is_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
        if is_array or (pq.read_schema(out).names[2:] == ["embedding"] and not keyed.origin_of(out)):
            return
    raise CannotRun(f"--out {out} holds something other than realigned embeddings, and is left alone")


def _read_remap(path: Path, config: str, labels: Iterable[str] = ()) -> pa.Table:
    """Return the remap's rows for one config, of which there are none if the config is unchanged."""
    try:
        schema = pq.read_schema(path)
        metadata = {name.decode(): text for name, text in (schema.metadata or {}).items()}
        if metadata.get("format") != b"%d" % remap.FORMAT:
            raise ValueError(f"its metadata does not say format {remap.FORMAT}")
        columns = ["old_index", "new_index", "status", *(name for name in labels if name in schema.names)]
        of_config = pc.field("config") == config
        table = pq.read_table(path, columns=columns, filters=of_config, read_dictionary=["status"])
    except (pa.ArrowException, ValueError) as error:
        raise CannotRun(f"{path} is not a file of `3dcs-check gate --remap`: {error}") from error
    if not len(table) and config.encode() not in metadata.get(remap.IDENTICAL, b"").split(b","):
        raise CannotRun(f"{config} was not compared when {path} was written")
    for name in ("old_index", "new_index"):
        places = table[name].drop_null().to_numpy()
        if not np.array_equal(np.sort(places), np.arange(len(places))):
            raise CannotRun(f"{path} is not whole: its {name} does not name each row of {config} once")
    is_same = pc.and_(pc.is_in(table["status"], pa.array(["same"])), table["new_index"].is_valid())
    return table.append_column("is_same", is_same)


def _write_flat(matrix: Matrix, moves: pa.Table, out: Path) -> str:
    if out.suffix != ".npy":
        raise CannotRun(f"--out must name an .npy file for a flat array, not {out}")
    if matrix.fingerprint:
        raise CannotRun(f"{matrix.name} holds fingerprints, and an .npy file can only hold vectors")
    sources = np.arange(matrix.shape[0])
    if len(moves):
        same = moves.filter(moves["is_same"])
        sources = np.full(len(moves) - moves["new_index"].null_count, -1)
        sources[same["new_index"].to_numpy()] = same["old_index"].to_numpy()
    dtype, width, lacking = matrix.read(slice(1)).dtype, matrix.shape[1], 0
    with atomic_write(out) as stream:
        header = {"descr": dtype.str, "fortran_order": False, "shape": (len(sources), width)}
        np.lib.format.write_array_header_1_0(stream, header)
        for some in chunks(len(sources), width * dtype.itemsize):
            rows = matrix.read(sources[some])
            rows[sources[some] < 0] = np.nan
            lacking += int(np.isnan(rows).any(axis=1).sum())
            stream.write(rows.data)
    return f"Wrote {len(sources):,} rows to {out}; {lacking:,} are NaN and must be embedded again."


def _read_keyed_remap(path: Path, config: str) -> pa.Table:
    """Return the remap's rows, with the old and new labels as keyed embeddings spell them."""
    moves = _read_remap(path, config, ("key", "conformer", "old_key", "old_conformer"))
    if not len(moves):
        return moves
    if "old_key" not in moves.column_names:
        found = f"{path} is from version 0.1.0 and lacks the old keys, which keyed embeddings need"
        raise CannotRun(f"{found}; write it again with `3dcs-check gate --remap`")
    columns = dict(zip(moves.column_names, moves.columns, strict=True))
    # The remap's key for a frame is `mol_type:frame_idx`.
    for side in ("", "old_") if config == "traj_frames" else ():
        parts = pc.extract_regex(moves[f"{side}key"], r"^(?P<key>.*):(?P<number>\d+)$")
        columns[f"{side}key"] = pc.struct_field(parts, "key")
        columns[f"{side}conformer"] = pc.struct_field(parts, "number").cast(pa.int64())
    return pa.table(columns)


def _new_labels(name: str, old: keyed.Labels, rows: int, moves: pa.Table, drop_repeats: bool) -> pa.Table:
    """Return the new key and conformer number of each row, or nulls if its embedding is outdated."""
    names = pc.unique(keys := old.keys.cast(pa.string()))
    owners = np.asarray(pc.index_in(keys, names))
    if len(moves):
        old_owners = np.asarray(pc.index_in(moves["old_key"], names).fill_null(-1))
        if len(keys) < rows:  # There is one key for each molecule.
            owners = owners.repeat(np.bincount(old_owners + 1, minlength=len(names) + 1)[owners + 1])
    elif len(keys) < rows:
        raise CannotRun(f"the config is the same in both revisions, so {name} can be used as it is")
    numbers = keyed.conformer_numbers(name, owners, old.numbers, rows)
    if not len(moves):
        return pa.table({"key": names.take(owners), "conformer": numbers.astype(np.int64)})

    # A key's position and a conformer's number fit in one integer, which is faster to look up than text.
    codes = owners.astype(np.int64) << 32 | numbers
    old_codes = old_owners.astype(np.int64) << 32 | np.asarray(moves["old_conformer"].fill_null(-1))
    if (is_unknown := ~np.isin(codes, old_codes) | (numbers < 0)).any():
        example = f"{names[owners[is_unknown][0]]} conformer {numbers[is_unknown][0]}"
        found = f"{name} has {is_unknown.sum():,} rows that the old revision lacks"
        raise bad_embeddings("unknown-rows", f"{found}, such as {example}")
    distinct, first, times = np.unique(old_codes, return_index=True, return_counts=True)
    at = np.searchsorted(distinct, codes)
    # If the old revision gave two rows one key, nobody can tell which of them an embedding belongs to.
    is_kept = np.asarray(moves["is_same"])[first[at]] & (times[at] == 1)
    if drop_repeats:
        is_kept &= np.isin(np.arange(rows), np.unique(codes, return_index=True)[1])
    return moves.select(["key", "conformer"]).take(pa.array(first[at], mask=~is_kept))


def _write_keyed(batches: Iterable[tuple[str, Array]], labels: pa.Table, out: Path) -> int:
    """Write the rows that have labels, and return their number."""
    if not is_parquet(out):
        raise CannotRun(f"--out must name a .parquet file for keyed embeddings, not {out}")
    first_name, first = next(batches := iter(batches))
    schema, done = labels.schema.append(pa.field("embedding", keyed.as_column(first).type)), 0
    with atomic_write(out) as stream, pq.ParquetWriter(stream, schema, write_page_checksum=True) as writer:
        for name, rows in chain([(first_name, first)], batches):
            check_alike(first_name, first, name, rows)
            column = keyed.as_column(rows.astype(first.dtype, copy=False))
            writer.write_table(labels[done : done + len(rows)].append_column("embedding", column).drop_null())
            done += len(rows)
    return int(len(labels) - labels[0].null_count)
