"""Find each molecule's embeddings: in one file, in a file per shard or trajectory, or in an entry per key."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from gce_eval.arrays import Array, Reader, is_fingerprint, starts_of
from gce_eval.embeddings import keyed
from gce_eval.embeddings.array_files import DICT_DEFAULTS, UNNAMED, files_in, is_parquet, open_embeddings
from gce_eval.embeddings.matrices import Matrix, check_alike
from gce_eval.options import RotationSelection
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex
from schemas import CannotRun, InvalidData, Release
from threedcs_common.errors import listed

_SHARD_PATTERNS = (
    "rotation_conformers_{shard}.npz",
    "rot_mol_list_{shard}_embed.npz",
    "rot{shard}.npz",
    "rot_{shard}.npz",
    "{shard}.npz",
    "rotation_conformers_{shard}.npy",
    "rot_{shard}.pkl",
)


def locate_flat(path: Path, key: str | None, molecules: MoleculeIndex, scratch: Path) -> LocatedEmbeddings:
    """Read a single file, a folder that holds just one file, or a folder of keyed parquet files."""
    files = files_in(path)
    if len(files) != 1 and not _all_parquet(path):
        raise CannotRun(f"{path} should hold one embedding file, but has {listed([p.name for p in files])}")
    return _load(files, key, molecules, scratch / "flat", DICT_DEFAULTS)


def locate_verified(
    files: Sequence[Path], quartets: Sequence[Path], molecules: MoleculeIndex, scratch: Path
) -> LocatedEmbeddings:
    """Read keyed parquet files that are known to come from one model, and its files for `mirror_acc`."""

    def read(some: Sequence[Path], index: MoleculeIndex, name: str) -> LocatedEmbeddings:
        return _one_matrix(keyed.from_parquet(list(some), None, index, scratch / name, verified=True), index)

    located = read(files, molecules, "flat")
    if quartets and molecules.quartets().needed.any():
        return located._replace(quartets=read(quartets, molecules.quartets(), "quartets"))
    return located


def locate_rotation(
    path: Path, key: str | None, molecules: MoleculeIndex, scratch: Path, options: RotationSelection
) -> LocatedEmbeddings:
    by_shard = path.is_dir() and (options.shard_file_pattern or not _all_parquet(path))
    layout = options.layout or ("by-shard" if by_shard else "flat")
    if options.replicate_offset_drift and layout != "by-shard":
        raise CannotRun(f"--replicate-offset-drift needs embeddings by shard, and these are {layout}")
    if layout == "flat":
        return locate_flat(path, key, molecules, scratch)
    if layout == "by-key":
        matrix = Matrix.gathered(str(path), _entries_by_key(path, molecules), scratch / "by-key")
        return _one_matrix(matrix, molecules)._replace(layout=layout)
    shards = np.unique(molecules.shards[molecules.needed]).tolist()
    files = _shard_files(path, shards, options.shard_file_pattern)
    located = _by_shard({shard: (file, key) for shard, file in files.items()}, molecules, scratch)
    first, *others = ((str(files[shard]), read(slice(1))) for shard, read in located.readers.items())
    for other in others:
        check_alike(*first, *other)
    return located


def locate_traj(
    path: Path, key: str | None, molecules: MoleculeIndex, scratch: Path, release: Release
) -> LocatedEmbeddings:
    names = {int(shard): molecules.keys[shard].as_py() for shard in np.flatnonzero(molecules.needed)}
    if _all_parquet(path):
        return locate_flat(path, key, molecules, scratch)
    if path.is_dir():
        files = {shard: (_file_named(path, name), key) for shard, name in names.items()}
        return _by_shard(files, molecules, scratch)
    with open_embeddings(path) as file:
        by_name = UNNAMED not in file.keys and not keyed.is_keyed(file)
        order = frame_order(release, molecules) if UNNAMED in file.keys else molecules.shards
    if by_name:
        return _by_shard({shard: (path, name) for shard, name in names.items()}, molecules, scratch)
    located = locate_flat(path, key, molecules.take(order), scratch)
    return located._replace(starts=located.starts[order.argsort()])


def frame_order(release: Release, molecules: MoleculeIndex) -> Array:
    """Return the order of the trajectories in `traj_frames`, after checking that each energy has a frame."""
    counted = pc.value_counts(release.table("traj_frames", ["mol_type"])["mol_type"])
    frames = {row["values"]: row["counts"] for row in counted.to_pylist()}
    energies = dict(zip(molecules.keys.to_pylist(), molecules.counts.tolist(), strict=True))
    for name in sorted({name for name, _ in frames.items() ^ energies.items()}):
        message = f"{name} has {frames.get(name, 0):,} frames, but {energies.get(name, 0):,} energies"
        raise InvalidData(message, check="traj_energies.frames", code="mismatch", key=name)
    return np.array([list(energies).index(name) for name in frames])


def _all_parquet(path: Path) -> bool:
    return set(map(is_parquet, files_in(path))) == {True}


def _load(
    paths: list[Path], key: str | None, molecules: MoleculeIndex, scratch: Path, defaults: Sequence[str] = ()
) -> LocatedEmbeddings:
    """Read one array, or keyed files. `defaults` are the entries to look for in a pickled dict."""
    if is_parquet(paths[0]):
        return _one_matrix(keyed.from_parquet(paths, key, molecules, scratch), molecules)
    with open_embeddings(paths[0]) as file:
        entry = file.choose(key, defaults)
        if keyed.is_keyed(file):
            return _one_matrix(keyed.from_arrays(file, entry, molecules, scratch), molecules)
        return _one_matrix(file.matrix(entry, int(molecules.counts.sum()), scratch), molecules, whole=True)


def _one_matrix(matrix: Matrix, molecules: MoleculeIndex, *, whole: bool = False) -> LocatedEmbeddings:
    held = molecules.needed | whole
    shards = np.unique(molecules.shards[molecules.needed]).tolist()
    starts = np.where(held, starts_of(molecules.counts * held), -1)
    return LocatedEmbeddings(dict.fromkeys(shards, matrix.read), starts)


def _by_shard(
    files: dict[int, tuple[Path, str | None]], molecules: MoleculeIndex, scratch: Path
) -> LocatedEmbeddings:
    readers: dict[int, Reader] = {}
    starts = np.full(len(molecules.counts), -1)
    for shard, (path, key) in files.items():
        some = molecules.take(rows := np.flatnonzero(molecules.shards == shard))
        located = _load([path], key, some, scratch / f"shard-{shard}")
        readers[shard], starts[rows] = located.readers[shard], located.starts
    return LocatedEmbeddings(readers, starts, "by-shard")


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
    example, present = patterns[0].format(shard=shards[0]), listed([path.name for path in files_in(folder)])
    advice = "see --shard-file-pattern and --layout"
    raise CannotRun(f"{folder} has no file such as {example} (its files: {present}); {advice}")


def _file_named(folder: Path, name: str) -> Path:
    present = files_in(folder)
    found = [path for path in present if path.stem == name]
    if len(found) != 1:
        names = listed([path.name for path in found or present]) + ("" if found else "; see --molecules")
        raise CannotRun(f"{folder} should hold one file such as {name}.npz, but has {names}")
    return found[0]


def _entries_by_key(path: Path, molecules: MoleculeIndex) -> Iterator[tuple[str, Array, Array]]:
    some = molecules.take(np.flatnonzero(molecules.needed))
    with open_embeddings(path) as file:
        for key, start, count in zip(some.keys.to_pylist(), starts_of(some.counts), some.counts, strict=True):
            rows = file.rows(file.require(key), count)
            # The entries may differ in type, and float64 can hold the values of any of them.
            widened = rows if is_fingerprint(rows) else rows.astype(np.float64)
            yield f"{path}[{key}]", start + np.arange(count), widened
