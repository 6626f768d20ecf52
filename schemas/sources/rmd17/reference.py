"""Check the rMD17 reference, a folder of .npz files or the official archive, and unpack it for mapping."""

import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from molblocks.elements import atomic_numbers
from schemas.dataset import MOL_TYPES, OFFICIAL_FRAMES, RMD17_ATOMS
from schemas.precision import precision_of
from threedcs_common.errors import CannotRun
from threedcs_common.file_heads import HEAD_BYTES, ArrayHeader, placeholder, read_npy_header

REQUIRED_ARRAYS = ("nuclear_charges", "coords", "energies")
MAX_NPZ_BYTES = 1 << 30
READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

FrameCounts = Callable[[str], Iterator[int]]
"""A function that yields the numbers of frames that the release under audit gives for a molecule."""


class BadReference(Exception):
    """A file is not the rMD17 file that its name promises."""


@dataclass(frozen=True)
class Reference:
    label: str
    folder: Path
    frames: Mapping[str, int]
    """The number of frames of each molecule whose file is there and sound."""
    problems: Mapping[str, str]
    """The fault of each molecule whose file cannot be used."""

    def array(self, mol_type: str, name: str) -> NDArray[np.float64] | None:
        """Memory-map a molecule's `coords`, `energies` or `old_energies`. Only the last may be None."""
        path = self.folder / f"{mol_type}.{name}.npy"
        return None if name == "old_energies" and not path.exists() else np.load(path, mmap_mode="r")


def open_reference(rmd17: str | os.PathLike[str], scratch: Path, release_frames: FrameCounts) -> Reference:
    """Return the reference. If the download fails, the run goes on with the molecules that did arrive."""
    if rmd17 != "download":
        return unpack_reference(Path(rmd17).expanduser(), scratch, release_frames)
    from schemas.sources.rmd17.download import download_rmd17, rmd17_folder

    try:
        folder = download_rmd17()
    except CannotRun as error:
        folder = rmd17_folder()
        rest = Reference(str(folder), scratch, {}, {})
        rest = unpack_reference(folder, scratch, release_frames) if folder.is_dir() else rest
        return replace(rest, problems={name: str(error) for name in MOL_TYPES if name not in rest.frames})
    return unpack_reference(folder, scratch, release_frames)


def unpack_reference(path: Path, scratch: Path, release_frames: FrameCounts) -> Reference:
    """Check each molecule's file and copy its arrays into `scratch`. A bad file affects no other molecule."""
    if not path.exists():
        raise CannotRun(f"the rMD17 reference {path} does not exist")
    frames, problems = {}, {}
    try:
        for mol_type, name, file in _molecule_files(path, scratch):
            try:
                arrays = _read_arrays(file, mol_type, release_frames)
            except BadReference as error:
                problems[mol_type] = f"the rMD17 reference {name} is bad: {error}"
                continue
            frames[mol_type] = len(arrays["energies"])
            for array_name, array in arrays.items():
                np.save(scratch / f"{mol_type}.{array_name}.npy", array)
    except BadReference as error:
        problems |= dict.fromkeys(set(MOL_TYPES) - set(frames), f"the rMD17 reference {path} is bad: {error}")
    except OSError as error:
        raise CannotRun(f"cannot unpack rMD17 into {scratch}: {error.strerror or error}") from None
    if not frames and not problems:
        problems = dict.fromkeys(MOL_TYPES, f"the rMD17 reference {path} holds no rmd17_<molecule>.npz file")
    return Reference(str(path), scratch, frames, problems)


def _molecule_of(name: str) -> str | None:
    path = PurePosixPath(name.lower())
    return path.stem if path.suffix == ".npz" and path.stem in MOL_TYPES else None


def _molecule_files(path: Path, scratch: Path) -> Iterator[tuple[str, str, Path]]:
    if path.is_dir():
        found: dict[str, Path] = {}
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
        for file in sorted(files, key=lambda file: (len(file.parts), file)):
            hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            if not hidden and (mol_type := _molecule_of(file.name)):
                found.setdefault(mol_type, file)
        yield from ((mol_type, str(file), file) for mol_type, file in found.items())
        if not found and (path / "rmd17.tar.bz2").is_file():
            yield from _archive_members(path / "rmd17.tar.bz2", scratch)
    elif mol_type := _molecule_of(path.name):
        yield mol_type, str(path), path
    else:
        yield from _archive_members(path, scratch)


def _archive_members(path: Path, scratch: Path) -> Iterator[tuple[str, str, Path]]:
    """Yield each molecule of an archive, with a label for messages and a temporary copy of its file.

    The names in the archive only choose what to read. They never become paths.
    """
    copy = scratch / "member.npz"
    try:
        # Only a pipe is read as a stream, because that reader stops after the first part that pbzip2 wrote.
        with tarfile.open(path, "r:*" if path.is_file() else "r|*") as archive:
            for member in archive:
                mol_type = _molecule_of(member.name)
                if mol_type and member.isfile():
                    if member.size > MAX_NPZ_BYTES:
                        raise BadReference(
                            f"{member.name} is {member.size:,} bytes, more than any rMD17 file"
                        )
                    with archive.extractfile(member) as packed, copy.open("wb") as unpacked:  # type: ignore[union-attr]
                        shutil.copyfileobj(packed, unpacked)
                    yield mol_type, f"{member.name} in {path}", copy
    except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        # A real system error has a number, while damage in bz2 or gzip has none.
        if isinstance(error, OSError) and error.errno:
            raise
        raise BadReference(_diagnosis(path) or f"it is not a whole tar archive ({error})") from None
    finally:
        copy.unlink(missing_ok=True)


def _diagnosis(path: Path) -> str | None:
    try:
        with path.open("rb") as stream:
            damage = placeholder(stream.read(HEAD_BYTES))
    except OSError as error:
        return f"it cannot be opened ({error.strerror})"
    return damage and damage.detail


def _read_arrays(file: Path, mol_type: str, release_frames: FrameCounts) -> dict[str, NDArray[np.float64]]:
    try:
        with zipfile.ZipFile(file) as npz:
            present = {name.removesuffix(".npy") for name in npz.namelist()}
            if {"E", "R", "z"} <= present:
                raise BadReference("it is the original MD17 (arrays E, R, z), not the revised one")
            if missing := [name for name in REQUIRED_ARRAYS if name not in present]:
                raise BadReference(f"it has no array {missing[0]!r}")
            headers = {
                name: read_npy_header(npz.open(f"{name}.npy"))
                for name in (*REQUIRED_ARRAYS, "old_energies")
                if name in present
            }
            _check_headers(headers, mol_type, release_frames)
            arrays = {name: np.lib.format.read_array(npz.open(f"{name}.npy")) for name in headers}
    except (KeyError, *READ_ERRORS) as error:
        raise BadReference(_diagnosis(file) or f"it is not a readable .npz file ({error})") from None
    if tuple(arrays.pop("nuclear_charges").tolist()) != atomic_numbers(RMD17_ATOMS[mol_type]):
        raise BadReference(f"its atoms are not {RMD17_ATOMS[mol_type]}")
    if not (np.isfinite(arrays["coords"]).all() and np.isfinite(arrays["energies"]).all()):
        raise BadReference("it holds NaN or infinite values")
    if (precision := precision_of(arrays["energies"])).is_reduced:
        raise BadReference(f"its own energies have lost precision: {precision}")
    return {name: np.ascontiguousarray(array, np.float64) for name, array in arrays.items()}


def _check_headers(headers: Mapping[str, ArrayHeader], mol_type: str, release_frames: FrameCounts) -> None:
    """Check the arrays before they are inflated, so that a small file cannot claim all memory."""
    atoms, official = len(RMD17_ATOMS[mol_type]), OFFICIAL_FRAMES[mol_type]
    frames = next(iter(headers["energies"].shape), 0)
    if frames != official and frames not in release_frames(mol_type):
        counts = " or ".join(f"{count:,}" for count in sorted(set(release_frames(mol_type))))
        ours = f"the release's {counts}" if counts else "the release's"
        raise BadReference(f"it has {frames:,} frames, which is neither the official {official:,} nor {ours}")
    if frames * atoms * 3 * 8 > MAX_NPZ_BYTES:
        raise BadReference(f"its {frames:,} frames would inflate to more than {MAX_NPZ_BYTES >> 20} MB")
    shapes = {"nuclear_charges": (atoms,), "coords": (frames, atoms, 3)}
    for name, (shape, _, dtype) in headers.items():
        if shape != shapes.get(name, (frames,)):
            raise BadReference(f"{name} has the shape {shape}, not {shapes.get(name, (frames,))}")
        if dtype.kind not in "iuf" or (name in ("coords", "energies") and dtype.str[1:] != "f8"):
            raise BadReference(
                f"{name} is {dtype}, not {'an integer' if name == 'nuclear_charges' else 'float64'}"
            )
