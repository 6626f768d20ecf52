"""`gce-eval realign`: move a flat array into the order of the next revision."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gce_eval.arrays import Array
from gce_eval.embeddings.files import DICT_DEFAULTS, NPZ_DEFAULTS, is_parquet, open_embeddings
from gce_eval.embeddings.keyed import KEYS
from gce_eval.embeddings.matrices import chunks
from schemas import CannotRun, remap
from schemas.support.output import atomic_write, refuse_unwritable


def realign(path: Path, key: str | None, remap_file: Path, config: str, out: Path) -> str:
    """Write `out`, and say what it holds."""
    refuse_unwritable(out)
    if out.suffix != ".npy" or out.resolve() == path.resolve():
        raise CannotRun(f"--out must name an .npy file other than the input, not {out}")
    sources, old_count = _read_remap(remap_file, config.strip().lower())
    keyed = CannotRun(f"{path} is keyed, and joins in any order; the remap lists the rows to embed again")
    if is_parquet(path):
        raise keyed
    with open_embeddings(path) as file, TemporaryDirectory() as scratch:
        if KEYS in file.keys:
            raise keyed
        entry = file.choose(key, NPZ_DEFAULTS, DICT_DEFAULTS)
        matrix = file.matrix(entry, old_count, Path(scratch, "rows"), allow_nan=True)
        if matrix.fingerprint:
            raise CannotRun(f"{path} holds fingerprints, and an .npy file can only hold vectors")
        order = np.arange(matrix.shape[0]) if sources is None else sources
        dtype, width, lacking = matrix.read(slice(1)).dtype, matrix.shape[1], 0
        with atomic_write(out) as stream:
            header = {"descr": dtype.str, "fortran_order": False, "shape": (len(order), width)}
            np.lib.format.write_array_header_1_0(stream, header)
            for some in chunks(len(order), width * dtype.itemsize):
                rows = matrix.read(order[some])
                rows[order[some] < 0] = np.nan
                lacking += int(np.isnan(rows).any(axis=1).sum())
                stream.write(rows.data)
    unchanged = f"{config} is the same in both revisions. " * (sources is None)
    return f"{unchanged}Wrote {len(order):,} rows to {out}; {lacking:,} are NaN and must be embedded again."


def _read_remap(path: Path, config: str) -> tuple[Array | None, int | None]:
    """The old row that serves each new one, or -1, and the old row count. None if the config is identical."""
    try:
        metadata = {name.decode(): text for name, text in (pq.read_schema(path).metadata or {}).items()}
        if metadata.get("format") != b"%d" % remap.FORMAT:
            raise ValueError(f"its metadata does not say format {remap.FORMAT}")
        columns = ["old_index", "new_index", "status"]
        table = pq.read_table(
            path, columns=columns, filters=pc.field("config") == config, read_dictionary=["status"]
        )
    except (pa.ArrowException, ValueError) as error:
        raise CannotRun(f"{path} is not a file of `3dcs-check gate --remap`: {error}") from error
    if not len(table):
        if config.encode() in metadata.get(remap.IDENTICAL, b"").split(b","):
            return None, None
        raise CannotRun(f"{config} was not compared when {path} was written")
    old, new = (table[name].fill_null(-1).to_numpy() for name in columns[:2])
    for name, places in ("old_index", old[old != -1]), ("new_index", new[new != -1]):
        if not np.array_equal(np.sort(places), np.arange(len(places))):
            raise CannotRun(f"{path} is not whole: its {name} does not name each row of {config} once")
    same = np.asarray(pc.is_in(table["status"], pa.array(["same"]))) & (new >= 0)
    sources = np.full(np.count_nonzero(new >= 0), -1)
    sources[new[same]] = old[same]
    return sources, int(np.count_nonzero(old >= 0))
