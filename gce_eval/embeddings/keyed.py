"""Read keyed embeddings, in which each row names its conformer, so that the rows may come in any order."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gce_eval.arrays import Array, expand, is_fingerprint, starts_of
from gce_eval.embeddings.array_files import KEY_NAMES, NUMBER_NAMES, EmbeddingFile, naming_damage
from gce_eval.embeddings.matrices import Matrix, checked_rows
from gce_eval.messages import bad_embeddings, refuse
from gce_eval.metrics.distances import pack_bits
from gce_eval.plan import MoleculeIndex
from schemas.sources.files import open_parquet
from threedcs_common.errors import CannotRun, listed
from threedcs_common.memory import release_unused_memory

_BATCH_ROWS = 4096
_ORIGIN_FIELDS = ("dataset", "content", "model name", "model id", "random pose")


class Labels(NamedTuple):
    """The keys in a file, and the conformer numbers if it has a column for them."""

    keys: pa.ChunkedArray
    numbers: pa.ChunkedArray | None


class EmbeddingOrigin(NamedTuple):
    """What `run` records in each parquet file about the conformers and the model behind its embeddings."""

    dataset: dict[str, str]
    """The digests of the conformers, as `Dataset.identity` gives them."""
    model_name: str
    model_id: str
    """A random id, which jobs share if their models gave the same vectors. Version 0.1.0 wrote none."""
    random_pose: int | None

    def as_metadata(self) -> dict[str, str]:
        pose = "" if self.random_pose is None else str(self.random_pose)
        values = self.dataset["digest"], self.dataset["content"], self.model_name, self.model_id, pose
        return {"format": "1"} | dict(zip(_ORIGIN_FIELDS, values, strict=True))

    def describe_other_dataset(self) -> str:
        if self.dataset["content"]:
            return "another dataset, whose rows differ"
        return "another dataset, or the same rows in other files (version 0.1.0 recorded only the bytes)"


def origin_of(path: Path) -> EmbeddingOrigin | None:
    """Return the origin of a parquet file, or None if `run` did not write it."""
    with naming_damage(path):
        stored = pq.read_schema(path).metadata or {}
        if not {b"dataset", b"model name"} <= stored.keys():
            return None
        digest, content, name, model_id, pose = (stored.get(f.encode(), b"").decode() for f in _ORIGIN_FIELDS)
        dataset = {"digest": digest, "content": content}
        return EmbeddingOrigin(dataset, name, model_id, int(pose) if pose else None)


def label_names(config: str) -> list[str]:
    """Return the names of the two columns that say which conformer of this config a row belongs to."""
    return ["mol_type", "frame_idx"] if config == "traj_frames" else ["key", "conformer"]


def is_keyed(file: EmbeddingFile) -> bool:
    return _find(KEY_NAMES, file.keys) is not None


def from_parquet(
    paths: list[Path], column: str | None, molecules: MoleculeIndex, scratch: Path, *, verified: bool = False
) -> Matrix:
    """Copy keyed parquet files into the dataset's order.

    Jobs that share a folder may embed a conformer twice. That is accepted if `run` has just `verified` that
    the files come from one model, or if it has marked them so.
    """
    one_model = verified or is_one_model(paths)
    batches = batches_in_parquet(paths, column, one_model)
    places = places_in_parquet(paths, molecules)
    _check_coverage(_name_of(paths), places, molecules, may_repeat=one_model)
    return _in_order(_name_of(paths), places, batches, molecules, scratch)


def from_arrays(file: EmbeddingFile, entry: str, molecules: MoleculeIndex, scratch: Path) -> Matrix:
    """Copy an array that has an entry of keys beside it into the dataset's order."""
    matrix = file.matrix(entry, None, scratch.with_suffix(".unpacked"))
    keys, numbers = labels_in_arrays(file)
    owners = _owners(matrix.name, keys, molecules)
    if len(keys) < matrix.shape[0] == molecules.counts[owners].sum():  # There is one key for each molecule.
        owners = owners.repeat(molecules.counts[owners])
    in_molecule = conformer_numbers(matrix.name, owners, numbers, matrix.shape[0])
    places = _places(matrix.name, owners, in_molecule, molecules)
    _check_coverage(matrix.name, places, molecules)
    return _in_order(matrix.name, places, matrix.batches(), molecules, scratch)


def places_in_parquet(paths: list[Path], molecules: MoleculeIndex) -> Array:
    """Return the place in the flat order of each row of these files."""
    keys, numbers = labels_in_parquet(paths)
    owners = _owners(name := _name_of(paths), keys, molecules)
    return _places(name, owners, conformer_numbers(name, owners, numbers, len(keys)), molecules)


def labels_in_parquet(paths: list[Path]) -> Labels:
    keys, numbers, key_type = list[pa.Array](), list[pa.Array](), pa.dictionary(pa.int32(), pa.string())
    for path in paths:
        with naming_damage(path):
            schema = pq.read_schema(path)
            key = _column(path, schema, KEY_NAMES)
            integers = [field.name for field in schema if pa.types.is_integer(field.type)]
            number = _number_column(_name_of(paths), schema.names, integers)
            file = pq.ParquetFile(path, read_dictionary=[key])
            table = file.read([key, number] if number else [key], use_threads=False)
            keys += table[key].cast(key_type).chunks
            numbers += table[number].cast(pa.int32()).chunks if number else []
    return Labels(pa.chunked_array(keys, key_type), pa.chunked_array(numbers) if numbers else None)


def labels_in_arrays(file: EmbeddingFile) -> Labels:
    number = _number_column(str(file.path), file.keys, filter(file.is_integer_column, file.keys))
    return Labels(file.column(str(_find(KEY_NAMES, file.keys))), file.column(number) if number else None)


def is_one_model(paths: list[Path]) -> bool:
    """Say whether `run` wrote all these files, and marked them as one model's."""
    origins = [origin_of(path) for path in paths]
    return all(origins) and len({origin.model_id for origin in origins if origin} - {""}) == 1


def has_fingerprints(paths: list[Path]) -> bool:
    """Say whether any of these files of `run` holds packed fingerprints."""
    return any(pa.types.is_fixed_size_binary(pq.read_schema(path).types[-1]) for path in paths)


def batches_in_parquet(paths: list[Path], column: str | None, one_model: bool) -> Iterator[tuple[str, Array]]:
    """Yield the checked vectors or fingerprints a batch at a time, each with the name of its file."""
    # Version 0.1.0 stored a model's fingerprints as vectors, so a resumed run may hold both forms.
    packing = one_model and has_fingerprints(paths)
    for path in paths:
        with naming_damage(path), open_parquet(path) as file:
            name, done = _column(path, file.schema_arrow, [column or "embedding"]), 0
            for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                rows = _rows_of(f"{path}[{name}]", batch[name], done)
                yield str(path), pack_bits(rows) if packing and not is_fingerprint(rows) else rows
                done += len(batch)


def as_column(rows: Array) -> pa.Array:
    """Return vectors as lists of numbers, or fingerprints as bytes, for the `embedding` column."""
    if is_fingerprint(rows):
        return pa.Array.from_buffers(pa.binary(8 * rows.shape[1]), len(rows), [None, pa.py_buffer(rows)])
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def conformer_numbers(name: str, owners: Array, given: pa.ChunkedArray | None, rows: int) -> Array:
    """Return each row's conformer number. If none are given, the rows of each key count from 0."""
    if len(owners) != rows or (given is not None and len(given) != rows):
        raise bad_embeddings("row-count", f"{name} has {rows:,} rows, and needs a key and number for each")
    if given is None:
        numbers, sizes = np.empty_like(owners), np.bincount(owners)
        numbers[np.argsort(owners, kind="stable")] = expand(np.zeros_like(sizes), sizes)
        return numbers
    if not pa.types.is_integer(given.type) or given.null_count:
        raise bad_embeddings("shape", f"{name} needs a whole conformer number in every row")
    return np.asarray(given)


def _name_of(paths: list[Path]) -> str:
    return str(paths[0] if len(paths) == 1 else paths[0].parent)


def _find(wanted: Iterable[str], present: Collection[str]) -> str | None:
    """Return the first wanted name that is present, in any letter case."""
    spellings = {name.strip().lower(): name for name in present}
    found = (name if name in present else spellings.get(name.lower()) for name in wanted)
    return next(filter(None, found), None)


def _column(path: Path, schema: pa.Schema, names: Sequence[str]) -> str:
    if name := _find(names, schema.names):
        return name
    raise CannotRun(f"{path} has no column {' or '.join(names)} (its columns: {listed(schema.names)})")


def _number_column(source: str, names: Collection[str], integer_columns: Iterable[str]) -> str | None:
    """Return the column of conformer numbers. If there is none, refuse columns that might be meant."""
    number = _find(NUMBER_NAMES, names)
    if not number and (unused := list(integer_columns)):
        found = f"{source} has no column conformer or frame_idx, so the rows of each key count in file order"
        refuse("unused-column", f"{found}; if {listed(unused)} numbers the conformers, call it conformer")
    return number


def _rows_of(name: str, lists: pa.Array, first_row: int) -> Array:
    """Convert one batch of an embedding column into checked vectors or fingerprints."""
    if pa.types.is_fixed_size_binary(lists.type) and lists.type.byte_width % 8 == 0 and not lists.null_count:
        return np.frombuffer(b"".join(lists.to_pylist()), np.uint64).reshape(len(lists), -1)
    if not hasattr(lists, "value_lengths"):
        raise bad_embeddings("shape", f"{name} is {lists.type}, not a list of numbers for each row")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if (odd := lengths != lengths.max()).any():
        found = f"row {first_row + odd.argmax()} has {lengths[odd][0]} values"
        raise bad_embeddings("shape", f"{name}: {found}, where others have {lengths.max()}")
    values = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), lengths[0])
    return checked_rows(name, values, len(lists), first_row)


def _owners(name: str, keys: pa.ChunkedArray, molecules: MoleculeIndex) -> Array:
    """Return each key's row in the dataset. Only distinct keys are looked up, which saves about 300 MB."""
    encoded = [chunk.dictionary_encode() for chunk in keys.chunks]
    distinct = pa.chunked_array([chunk.dictionary.cast(pa.string()) for chunk in encoded], pa.string())
    found, owners, first, done = pc.index_in(distinct, molecules.keys), np.empty(len(keys), np.int32), 0, 0
    for chunk in encoded:
        rows = found[first:][: len(chunk.dictionary)].take(chunk.indices)
        owners[done : done + len(chunk)] = rows.fill_null(-1)
        first, done = first + len(chunk.dictionary), done + len(chunk)
    if len(unknown := np.flatnonzero(owners < 0)):
        some = listed({str(keys[at].as_py()): None for at in unknown[:3]})
        message = f"{name} has {len(unknown):,} rows whose key the dataset lacks, such as {some:.300}"
        raise bad_embeddings("unknown-rows", message)
    return owners


def _places(name: str, owners: Array, numbers: Array, molecules: MoleculeIndex) -> Array:
    """Return each conformer's place in the flat order, given its dataset row and its number in that row."""
    if len(beyond := np.flatnonzero((numbers < 0) | (numbers >= molecules.counts.astype(np.int32)[owners]))):
        some = listed([f"{molecules.keys[owners[at]]} conformer {numbers[at]}" for at in beyond[:3]])
        message = f"{name} has {len(beyond):,} rows for conformers that the dataset lacks, such as {some}"
        raise bad_embeddings("unknown-rows", f"{message}; they count from 0")
    places: Array = starts_of(molecules.counts).astype(np.uint32)[owners]
    return np.add(places, numbers, out=places, casting="unsafe")


def _check_coverage(name: str, places: Array, molecules: MoleculeIndex, may_repeat: bool = False) -> None:
    """Refuse rows that repeat a conformer, or that leave out a needed one."""

    def reject(code: str, verb: str, faulty: Array) -> None:
        if faulty.any():
            first, starts = np.flatnonzero(faulty)[:3], starts_of(molecules.counts)
            owners = np.searchsorted(starts, first, "right") - 1
            pairs = zip(molecules.keys.take(owners), first - starts[owners], strict=True)
            some = [f"{key} conformer {number}" for key, number in pairs]
            raise bad_embeddings(code, f"{name} {verb} {faulty.sum():,} conformers, such as {listed(some)}")

    release_unused_memory()  # Arrow still holds the memory that reading the keys took.
    times = np.zeros(molecules.counts.sum(), np.uint32)
    np.add.at(times, places, np.uint32(1))
    if not may_repeat:
        reject("repeated-rows", "repeats", times > 1)
    reject("missing-rows", "lacks", molecules.needed.repeat(molecules.counts) & (times == 0))


def _in_order(
    name: str, places: Array, batches: Iterable[tuple[str, Array]], molecules: MoleculeIndex, scratch: Path
) -> Matrix:
    """Copy the rows of the needed molecules to `scratch`, in the dataset's order."""
    needed = molecules.needed.repeat(molecules.counts)
    targets = needed.cumsum(dtype=np.uint32)

    def placed() -> Iterator[tuple[str, Array, Array]]:
        done = 0
        for source, rows in batches:
            here, done = places[done : done + len(rows)], done + len(rows)
            yield source, targets[here[needed[here]]] - 1, rows[needed[here]]

    return Matrix.gathered(name, placed(), scratch)
