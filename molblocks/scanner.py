"""Scan an Arrow array of MolBlocks without making Python strings of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molblocks.any_conformer import parse_any_conformer
from molblocks.blocks import ASK_RDKIT, MAX_ATOMS, Blocks, Molecules, Problem
from molblocks.elements import ELEMENTS
from molblocks.fast_grammar import read_bodies, read_headers
from molblocks.slow_grammar import Faulty, Parsed, parse

SYMBOLS = np.zeros(1 << 16, np.uint8)
SYMBOLS[[int.from_bytes(symbol.ljust(2).encode(), "little") for symbol in ELEMENTS]] = list(ELEMENTS.values())


def string_buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the bytes of a `string` or `large_string` array, and where each value starts in them."""
    _, offsets, data = texts.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    text.flags.writeable = False  # Numba compiles again for a writeable array, so all are made read-only.
    if len(texts) == 0:
        return text, np.zeros(1, np.int64)
    width: Any = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    starts = np.frombuffer(offsets, width, len(texts) + 1, texts.offset * np.dtype(width).itemsize)
    return text, starts.astype(np.int64)


def scan_fast(texts: pa.Array) -> tuple[Molecules, NDArray[np.bool_]]:
    """Scan with the kernels alone, and also return which headers say 2D.

    `ok` is set only for the blocks that are in the fast grammar.
    """
    text, starts = string_buffers(texts)
    body, atom_start, bond_start, declared_2d = read_headers(text, starts)
    molecules = Molecules(
        ok=np.zeros(len(texts), np.bool_),
        atom_start=atom_start,
        bond_start=bond_start,
        elements=np.zeros(atom_start[-1], np.uint8),
        charges=np.zeros(atom_start[-1], np.int8),
        xyz=np.empty((atom_start[-1], 3)),
        bonds=np.empty((bond_start[-1], 3), np.int16),
        chemistry=np.zeros(len(texts), np.uint64),
    )
    read_bodies(
        text, starts, body, SYMBOLS, np.empty(3 * MAX_ATOMS, np.int64), molecules.xyz.reshape(-1), molecules
    )
    return molecules, declared_2d


def scan(texts: pa.Array, *, any_conformer: bool = False) -> Blocks:
    """Read every block. A faulty one gets a `Problem`, and a null is merely not ok.

    A block of a release is V2000, and some z differs from 0. With `any_conformer`, V3000 is accepted too, and
    so is a molecule in the plane z = 0 if it can be planar and its header does not say 2D.
    """
    molecules, declared_2d = scan_fast(texts)
    present = texts.is_valid().to_numpy(zero_copy_only=False)
    molecules.ok[~present] = False
    if any_conformer:  # The kernels notice atoms on one point only by their bonds.
        molecules.ok[(np.diff(molecules.bond_start) == 0) & (np.diff(molecules.atom_start) > 1)] = False
    problems: dict[int, Problem] = {}
    without_room: dict[int, Parsed] = {}
    room = np.column_stack([np.diff(molecules.atom_start), np.diff(molecules.bond_start)])
    for block in np.flatnonzero(present & ~molecules.ok).tolist():
        raw = bytes(texts[block].as_buffer())
        try:
            parsed = parse_any_conformer(raw, declared_2d[block]) if any_conformer else parse(raw)
        except Faulty as faulty:
            problems[block] = faulty.problem
            continue
        if room[block].tolist() == [len(parsed.elements), len(parsed.bonds)]:
            _fill_in(molecules, block, parsed)
        else:
            without_room[block] = parsed
    if without_room:
        molecules = _with_room_for(molecules, without_room)
        for block, parsed in without_room.items():
            _fill_in(molecules, block, parsed)
    return Blocks(texts, molecules, problems, declared_2d)


def _fill_in(molecules: Molecules, block: int, parsed: Parsed) -> None:
    """Put a block that the kernels declined into its share of the arrays."""
    atoms, bonds = (
        slice(*starts[block : block + 2]) for starts in (molecules.atom_start, molecules.bond_start)
    )
    molecules.elements[atoms], molecules.xyz[atoms] = parsed.elements, parsed.xyz
    molecules.bonds[bonds] = np.reshape(parsed.bonds, (-1, 3))
    molecules.charges[atoms.start] = ASK_RDKIT
    molecules.chemistry[block], molecules.ok[block] = parsed.chemistry, True


def _with_room_for(molecules: Molecules, parsed: Mapping[int, Parsed]) -> Molecules:
    """Resize the arrays for these blocks. The fast scan reserves no room for V3000 or a short counts line."""

    def resized(starts: NDArray[np.int64], sizes: list[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the new starts, and for each new place the old one to copy from."""
        new_sizes = np.diff(starts)
        new_sizes[list(parsed)] = sizes
        new_starts = np.concatenate([[0], np.cumsum(new_sizes)])
        return new_starts, np.arange(new_starts[-1]) + np.repeat((starts - new_starts)[:-1], new_sizes)

    def taken(values: NDArray[Any], places: NDArray[np.int64]) -> NDArray[Any]:
        # The places of a resized block may lie beyond the end. What they get is overwritten anyway.
        padded = np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)])
        return padded.take(places, axis=0, mode="clip")

    atom_start, atoms = resized(molecules.atom_start, [len(one.elements) for one in parsed.values()])
    bond_start, bonds = resized(molecules.bond_start, [len(one.bonds) for one in parsed.values()])
    return molecules._replace(
        atom_start=atom_start,
        bond_start=bond_start,
        elements=taken(molecules.elements, atoms),
        charges=taken(molecules.charges, atoms),
        xyz=taken(molecules.xyz, atoms),
        bonds=taken(molecules.bonds, bonds),
    )
