"""Which `rotation` molecules to score, and where their embeddings lie."""

import gzip
import math
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_eval.distances import is_fingerprint
from gce_eval.embedding_files import NPZ_DEFAULTS, files_in, flat_matrix, open_embeddings
from gce_eval.errors import bad_embeddings
from gce_eval.estimators import Array
from gce_eval.matrices import Matrix
from gce_eval.options import RotationSelection, RunOptions
from schemas import CannotRun, Release
from schemas.errors import listed

OFFSETS_CHECK = "rotation.offsets"
_SHARD_PATTERNS = (
    "rotation_conformers_{shard}.npz",
    "rot_mol_list_{shard}_embed.npz",
    "rot{shard}.npz",
    "rot_{shard}.npz",
    "{shard}.npz",
    "rotation_conformers_{shard}.npy",
    "rot_{shard}.pkl",
)


class Index(NamedTuple):
    """The index columns of the whole config."""

    keys: pa.ChunkedArray
    shards: Array
    counts: Array
    flat_starts: Array
    shard_starts: Array
    offset_mode: str


def read_index(release: Release, mode: str) -> Index:
    """`auto` takes offsets for global if there are several shards and they are the config's running sum."""
    table = release.table("rotation", ["key", "shard", "n_conformers", "offset"], allow=[OFFSETS_CHECK])
    shards, counts, offsets = (table[name].to_numpy().astype(np.int64) for name in table.column_names[1:])
    flat_starts = counts.cumsum() - counts
    _, first_rows, runs = np.unique(shards, return_index=True, return_inverse=True)
    if mode == "auto":
        mode = "global" if len(first_rows) > 1 and (offsets == flat_starts).all() else "per-shard"
        if mode == "global":
            message = (
                "the offsets run through the config, against the card; reading them as --offset-mode global"
            )
            warnings.warn(message, stacklevel=1)
    release.check_offsets(global_offsets=mode == "global")
    return Index(table["key"], shards, counts, flat_starts, flat_starts - flat_starts[first_rows][runs], mode)


def select(index: Index, choice: RotationSelection) -> tuple[Array, dict[str, Any]]:
    """The chosen rows in dataset order, and the counts for config.json."""
    keep = np.ones(len(index.counts), bool)
    record: dict[str, Any] = {"n_rows_dataset": len(keep)}
    if choice.shards:
        present = np.unique(index.shards).tolist()
        if absent := sorted(set(choice.shards) - set(present)):
            raise CannotRun(f"the dataset has no shard {listed(absent)}, only {listed(present)}")
        keep &= np.isin(index.shards, choice.shards)
        record["shards"] = sorted(set(choice.shards))
    if choice.molecule_list:
        named, record["molecule_list_size"], record["molecule_list_missing"] = _on_list(
            index.keys, choice.molecule_list
        )
        keep &= named
    record["skipped_min_conformers"] = int((keep & (index.counts < choice.min_conformers)).sum())
    rows = np.flatnonzero(keep & (index.counts >= choice.min_conformers))
    if not len(rows):
        raise CannotRun(f"no selected molecule has {choice.min_conformers} or more conformers")
    if choice.sample_ratio:
        record |= {"sample_ratio": choice.sample_ratio, "sample_seed": choice.sample_seed}
        samples = []
        for shard in np.unique(index.shards[rows]).tolist():
            members, rng = (
                rows[index.shards[rows] == shard],
                np.random.default_rng(choice.sample_seed + shard),
            )
            samples.append(rng.choice(members, math.ceil(len(members) * choice.sample_ratio), replace=False))
        rows = np.sort(np.concatenate(samples))
    rows = rows[: choice.max_keys]
    return rows, record | {"n_selected": len(rows)}


def _on_list(keys: pa.ChunkedArray, path: Path) -> tuple[Array, int, int]:
    """Which keys the file names, in any letter case; how many it holds, and how many the dataset lacks."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = {number: line.strip() for number, line in enumerate(file, 1)}
    except (UnicodeError, OSError, EOFError, zlib.error) as error:
        raise CannotRun(f"cannot read the molecule list {path} as UTF-8 text: {error}") from error
    numbers = list({line: n for n, line in lines.items() if line and not line.startswith("#")}.values())
    wanted, known = pc.utf8_lower(pa.array([lines[n] for n in numbers], pa.string())), pc.utf8_lower(keys)
    unknown = np.flatnonzero(~np.asarray(pc.is_in(wanted, known)))
    example = f"; line {numbers[unknown[0]]} is {lines[numbers[unknown[0]]]!r:.80}" if len(unknown) else ""
    if len(unknown) == len(numbers):
        raise CannotRun(f"{path} should hold one key a line, but names no molecule of the dataset{example}")
    if len(unknown):
        warnings.warn(f"the dataset lacks {len(unknown):,} of the keys in {path}{example}", stacklevel=1)
    return np.asarray(pc.is_in(known, wanted)), len(numbers), len(unknown)


def locate_embeddings(
    index: Index, rows: Array, layout: str, run: RunOptions, pattern: str | None, scratch: Path
) -> tuple[dict[int, Matrix], Array]:
    """The matrix that serves each selected shard, and each chosen molecule's first row in it."""
    shards, counts = np.unique(index.shards[rows]).tolist(), index.counts[rows]
    if layout == "flat":
        matrix = flat_matrix(run.embeddings, run.embedding_key, int(index.counts.sum()), scratch)
        return dict.fromkeys(shards, matrix), index.flat_starts[rows]
    if layout == "by-key":
        matrix = _gather_keys(run.embeddings, index.keys.take(rows).to_pylist(), counts, scratch / "by-key")
        return dict.fromkeys(shards, matrix), counts.cumsum() - counts
    matrices: dict[int, Matrix] = {}
    for shard, path in _shard_files(run.embeddings, shards, pattern).items():
        with open_embeddings(path) as file:
            key, count = (
                file.choose(run.embedding_key, NPZ_DEFAULTS),
                index.counts[index.shards == shard].sum(),
            )
            matrices[shard] = file.matrix(key, int(count), scratch / f"shard-{shard}")
        first = matrices[shards[0]]
        _check_alike(first.name, first.read(slice(1)), matrices[shard].name, matrices[shard].read(slice(1)))
    return matrices, index.shard_starts[rows]


def _shard_files(folder: Path, shards: list[int], pattern: str | None) -> dict[int, Path]:
    if not folder.is_dir():
        raise CannotRun(f"--layout by-shard needs a folder, and {folder} is none")
    patterns = [pattern] if pattern else _SHARD_PATTERNS
    for candidate in patterns:
        paths = {shard: folder / candidate.format(shard=shard) for shard in shards}
        missing = [path.name for path in paths.values() if not path.is_file()]
        if not missing:
            return paths
        if len(missing) < len(paths):
            raise CannotRun(f"{folder} lacks {listed(missing)}; --shards scores the others")
    raise CannotRun(
        f"{folder} has no file such as {patterns[0].format(shard=shards[0])} (its files: "
        f"{listed([path.name for path in files_in(folder)])}); see --shard-file-pattern and --layout"
    )


def _gather_keys(path: Path, keys: list[str], counts: Array, target: Path) -> Matrix:
    with open_embeddings(path) as file, target.open("wb") as stream:
        first = file.rows(file.require(keys[0]), counts[0])
        dtype = first.dtype if is_fingerprint(first) else np.dtype(np.float64)  # holds any entry's values
        for key, count in zip(keys, counts.tolist(), strict=True):
            rows = file.rows(file.require(key), count)
            _check_alike(f"{path}[{keys[0]}]", first, f"{path}[{key}]", rows)
            stream.write(rows.astype(dtype).data)
    shape = int(counts.sum()), first.shape[1]
    return Matrix(str(path), target, 0, shape, dtype, fingerprint=is_fingerprint(first))


def _check_alike(first_name: str, first: Array, name: str, rows: Array) -> None:
    kinds = [
        f"fingerprints of up to {64 * some.shape[1]} bits"
        if is_fingerprint(some)
        else f"{some.shape[1]} columns"
        for some in (rows, first)
    ]
    if kinds[0] != kinds[1]:
        raise bad_embeddings("shape", f"{name} has {kinds[0]}, but {first_name} has {kinds[1]}")
