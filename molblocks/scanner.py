"""Scan an Arrow array of MolBlocks without making Python strings of them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molblocks.blocks import ASK_RDKIT, MAX_ATOMS, Blocks, Molecules, Problem
from molblocks.elements import ELEMENTS
from molblocks.fast_grammar import read_bodies, read_headers
from molblocks.slow_grammar import Faulty, parse

SYMBOLS = np.zeros(1 << 16, np.uint8)
SYMBOLS[[int.from_bytes(symbol.ljust(2).encode(), "little") for symbol in ELEMENTS]] = list(ELEMENTS.values())


def string_buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of a `string` or `large_string` array, and where each value starts in them."""
    _, offsets, data = texts.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    text.flags.writeable = False  # One array type, so one compilation, wherever the buffer came from.
    if len(texts) == 0:
        return text, np.zeros(1, np.int64)
    width: Any = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    starts = np.frombuffer(offsets, width, len(texts) + 1, texts.offset * np.dtype(width).itemsize)
    return text, starts.astype(np.int64)


def scan_fast(texts: pa.Array) -> tuple[Molecules, NDArray[np.bool_]]:
    """The kernels' share of a scan: `ok` is set for the blocks in the fast grammar alone."""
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


def scan(texts: pa.Array) -> Blocks:
    """Read every block. A faulty one gets a `Problem`; a null is merely not ok."""
    molecules, declared_2d = scan_fast(texts)
    present = texts.is_valid().to_numpy(zero_copy_only=False)
    molecules.ok[~present] = False
    problems: dict[int, Problem] = {}
    blocks = Blocks(texts, molecules, problems, declared_2d)
    for block in np.flatnonzero(present & ~molecules.ok).tolist():
        try:
            parsed = parse(bytes(texts[block].as_buffer()))
        except Faulty as faulty:
            problems[block] = faulty.problem
            continue
        if (len(parsed.elements), len(parsed.bonds)) != (
            len(blocks.elements(block)),
            len(blocks.bonds(block)),
        ):
            problems[block] = Problem("malformed", "its lines are too short for its counts")
            continue
        blocks.elements(block)[:] = parsed.elements
        blocks.xyz(block)[:] = parsed.xyz
        blocks.bonds(block)[:] = np.reshape(parsed.bonds, (-1, 3))
        molecules.charges[molecules.atom_start[block]] = ASK_RDKIT
        molecules.chemistry[block] = parsed.chemistry
        molecules.ok[block] = True
    return blocks
