"""Embeddings that name their conformers, and so may come in any order."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gce_eval.arrays import Array, expand, starts_of
from gce_eval.embeddings.files import EmbeddingFile, naming_damage
from gce_eval.embeddings.matrices import Matrix, checked_rows, chunks
from gce_eval.errors import bad_embeddings
from gce_eval.plan import MoleculeIndex
from schemas.errors import CannotRun, listed
from schemas.sources.files import open_parquet

KEYS = "keys"
_KEY_COLUMNS, _NUMBER_COLUMNS = ("key", "mol_type"), ("conformer", "frame_idx")
_BATCH_ROWS = 4096


def from_parquet(paths: list[Path], column: str | None, molecules: MoleculeIndex, scratch: Path) -> Matrix:
    def batches() -> Iterator[tuple[str, Array]]:
        for path in paths:
            with naming_damage(path), open_parquet(path) as file:
                name, done = _column(path, file.schema_arrow, [column or "embedding"]), 0
                for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                    yield str(path), _vectors(f"{path}[{name}]", batch[name], done)
                    done += len(batch)

    name = str(paths[0] if len(paths) == 1 else paths[0].parent)
    return _in_order(name, places_in_parquet(paths, molecules), batches(), molecules, scratch)


def from_arrays(file: EmbeddingFile, entry: str, molecules: MoleculeIndex, scratch: Path) -> Matrix:
    matrix = file.matrix(entry, None, scratch.with_suffix(".unpacked"))
    keys = file.column(KEYS)
    numbers = next((file.column(name) for name in _NUMBER_COLUMNS if name in file.keys), None)
    owners = _owners(matrix.name, keys, molecules)
    if len(keys) < matrix.shape[0] == molecules.counts[owners].sum():  # a key for each molecule
        owners = owners.repeat(molecules.counts[owners])
    if {len(owners), len(owners if numbers is None else numbers)} != {matrix.shape[0]}:
        message = f"{matrix.name} has {matrix.shape[0]:,} rows, and needs a key and conformer number for each"
        raise bad_embeddings("row-count", f"{message}; there are {len(keys):,} keys")
    batches = ((matrix.name, matrix.read(some)) for some in chunks(matrix.shape[0], 8 * matrix.shape[1]))
    return _in_order(
        matrix.name, _places(matrix.name, owners, numbers, molecules), batches, molecules, scratch
    )


def places_in_parquet(paths: list[Path], molecules: MoleculeIndex) -> Array:
    """Where in the flat order each row of these files belongs."""
    keys: list[pa.Array] = []
    numbers: list[pa.Array] = []
    for path in paths:
        with naming_damage(path):
            schema = pq.read_schema(path)
            key = _column(path, schema, _KEY_COLUMNS)
            number = [name for name in _NUMBER_COLUMNS if name in schema.names][:1]
            table = pq.ParquetFile(path, read_dictionary=[key]).read([key, *number], use_threads=False)
            keys += table[key].cast(pa.dictionary(pa.int32(), pa.string())).chunks
            numbers += table[number[0]].cast(pa.int32()).chunks if number else []
    name = str(paths[0] if len(paths) == 1 else paths[0].parent)
    owners = _owners(name, pa.chunked_array(keys, pa.dictionary(pa.int32(), pa.string())), molecules)
    return _places(name, owners, pa.chunked_array(numbers) if numbers else None, molecules)


def _column(path: Path, schema: pa.Schema, names: Iterable[str]) -> str:
    for name in names:
        if name in schema.names:
            return name
    raise CannotRun(f"{path} has no column {' or '.join(names)} (its columns: {listed(schema.names)})")


def _vectors(name: str, lists: pa.Array, first_row: int) -> Array:
    if not hasattr(lists, "value_lengths"):
        raise bad_embeddings("shape", f"{name} is {lists.type}, not a list of numbers for each row")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if (odd := lengths != lengths.max()).any():
        found = f"row {first_row + odd.argmax()} has {lengths[odd][0]} values"
        raise bad_embeddings("shape", f"{name}: {found}, where others have {lengths.max()}")
    values = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), lengths[0])
    return checked_rows(name, values, len(lists), first_row)


def _owners(name: str, keys: pa.ChunkedArray, molecules: MoleculeIndex) -> Array:
    """Each key's row in the dataset. Only distinct keys are looked up: ten million would take 300 MB."""
    encoded = [chunk.dictionary_encode() for chunk in keys.chunks]
    distinct = pa.chunked_array([chunk.dictionary.cast(pa.string()) for chunk in encoded], pa.string())
    found, owners, first, done = pc.index_in(distinct, molecules.keys), np.empty(len(keys), np.int32), 0, 0
    for chunk in encoded:
        owners[done : done + len(chunk)] = (
            found[first:][: len(chunk.dictionary)].take(chunk.indices).fill_null(-1)
        )
        first, done = first + len(chunk.dictionary), done + len(chunk)
    if len(unknown := np.flatnonzero(owners < 0)):
        some = listed({str(keys[at].as_py()): None for at in unknown[:3]})
        message = f"{name} has {len(unknown):,} rows whose key the dataset lacks, such as {some:.300}"
        raise bad_embeddings("unknown-rows", message)
    return owners


def _places(name: str, owners: Array, given: pa.ChunkedArray | None, molecules: MoleculeIndex) -> Array:
    if given is None:  # the rows of a key count in order
        numbers, sizes = np.empty_like(owners), np.bincount(owners)
        numbers[np.argsort(owners, kind="stable")] = expand(sizes * 0, sizes)
    elif not pa.types.is_integer(given.type) or given.null_count or len(given) != len(owners):
        raise bad_embeddings("shape", f"{name} needs a whole conformer number in every row")
    else:
        numbers = np.asarray(given)
    if len(beyond := np.flatnonzero((numbers < 0) | (numbers >= molecules.counts.astype(np.int32)[owners]))):
        some = listed([f"{molecules.keys[owners[at]]} conformer {numbers[at]}" for at in beyond[:3]])
        message = f"{name} has {len(beyond):,} rows for conformers that the dataset lacks, such as {some}"
        raise bad_embeddings("unknown-rows", f"{message}; they count from 0")
    places: Array = starts_of(molecules.counts).astype(np.uint32)[owners]
    return np.add(places, numbers, out=places, casting="unsafe")


def _in_order(
    name: str, places: Array, batches: Iterable[tuple[str, Array]], molecules: MoleculeIndex, scratch: Path
) -> Matrix:
    """The needed molecules' rows, copied to `scratch` in the dataset's order."""
    needed, starts = molecules.needed.repeat(molecules.counts), starts_of(molecules.counts)
    pa.default_memory_pool().release_unused()  # what reading the keys took
    times = np.zeros(len(needed), np.uint32)
    np.add.at(times, places, np.uint32(1))
    for code, faulty, verb in (
        ("repeated-rows", times > 1, "repeats"),
        ("missing-rows", needed > times, "lacks"),
    ):
        if faulty.any():
            first = np.flatnonzero(faulty)[:3]
            owners = np.searchsorted(starts, first, "right") - 1
            some = [
                f"{molecules.keys[m]} conformer {at - starts[m]}" for m, at in zip(owners, first, strict=True)
            ]
            raise bad_embeddings(code, f"{name} {verb} {faulty.sum():,} conformers, such as {listed(some)}")
    del times
    targets = needed.cumsum(dtype=np.uint32)

    def placed() -> Iterator[tuple[str, Array, Array]]:
        done = 0
        for source, rows in batches:
            here, done = places[done : done + len(rows)], done + len(rows)
            yield source, targets[here[needed[here]]] - 1, rows[needed[here]]

    return Matrix.gathered(name, placed(), scratch)
