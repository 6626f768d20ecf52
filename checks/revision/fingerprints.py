"""Reduce rows to 64-bit signatures, so that two revisions can be compared at full size in little memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molblocks.ensembles import geometry_signatures
from molblocks.hashing import SEED, mix
from molblocks.jit import kernel
from molblocks.scanner import scan, string_buffers
from schemas.configs import COLUMNS, MOLBLOCK_COLUMN
from schemas.loading.parts import Lost, read_span
from schemas.loading.rows import Rows, Span, to_mask
from schemas.sources.files import DataFile

Signatures = NDArray[np.uint64]
Indices = NDArray[np.int64]

NULL = np.uint64(0x6E756C6C6E756C6C)
CARRIAGE_RETURN = 13


class Fingerprints(NamedTuple):
    columns: dict[str, Signatures]
    """Per row. Equal values have equal signatures, whatever their encoding or width."""
    lengths: Indices
    """Conformers, or energies, per row."""
    geometries: Signatures
    """Per conformer, of its coordinates alone; 0 where it has none."""


@kernel
def _text_signatures(text: NDArray[np.uint8], starts: Indices) -> Signatures:
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        at, stop = starts[index], starts[index + 1]
        signature = mix(SEED, stop - at)
        while at + 8 <= stop:
            word = np.uint64(0)
            for byte in range(8):
                word |= np.uint64(text[np.uint64(at + byte)]) << np.uint64(8 * byte)
            signature = mix(signature, word)
            at += 8
        for rest in range(at, stop):
            signature = mix(signature, text[rest])
        result[index] = signature
    return result


@kernel
def fold(values: Signatures, starts: Indices) -> Signatures:
    """One signature for each run of values, which depends on their order."""
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        signature = SEED
        for at in range(starts[index], starts[index + 1]):
            signature = mix(signature, values[at])
        result[index] = signature
    return result


def _column_signatures(rows: Rows, name: str) -> Signatures:
    starts, values = rows.lists(name)
    if pa.types.is_string(values.type):
        text, offsets = string_buffers(values)
        if name == MOLBLOCK_COLUMN.get(rows.config) and CARRIAGE_RETURN in text[offsets[0] : offsets[-1]]:
            text, offsets = string_buffers(pc.replace_substring(values.cast(pa.binary()), "\r\n", "\n"))
        items = _text_signatures(text, offsets)
    else:
        items = values.fill_null(0).to_numpy().view(np.uint64)
    items = np.where(to_mask(values.is_valid()), items, NULL)
    return np.where(rows.present(name), fold(items, starts), NULL)


def join(pieces: Sequence[Fingerprints], config: str) -> Fingerprints:
    nothing = np.zeros(0, np.uint64)
    return Fingerprints(
        {
            name: np.concatenate([nothing, *(piece.columns[name] for piece in pieces)])
            for name in COLUMNS[config]
        },
        np.concatenate([np.zeros(0, np.int64), *(piece.lengths for piece in pieces)]),
        np.concatenate([nothing, *(piece.geometries for piece in pieces)]),
    )


def fingerprint(span: Span, *, with_geometries: bool = True) -> Fingerprints | None:
    """None if some rows cannot be decoded."""
    config, pieces = span.file.config, []
    for rows in read_span(span, list(COLUMNS[config])):
        if isinstance(rows, Lost):
            return None
        items = rows.lists(MOLBLOCK_COLUMN.get(config, "energies"))
        geometries = np.zeros(len(items.values) * with_geometries, np.uint64)
        if with_geometries and config in MOLBLOCK_COLUMN:
            geometries = geometry_signatures(scan(items.values).molecules)
        columns = {name: _column_signatures(rows, name) for name in COLUMNS[config]}
        pieces.append(Fingerprints(columns, items.lengths, geometries))
    return join(pieces, config)


def row_signatures(files: Sequence[DataFile]) -> Signatures | None:
    """One signature for each row of the files; None if some cannot be decoded."""
    signatures = [np.zeros(0, np.uint64)]
    for file in files:
        found = None if file.damage else fingerprint(Span(file, 0, file.rows), with_geometries=False)
        if found is None:
            return None
        cells = np.stack(list(found.columns.values()), axis=1)
        signatures.append(fold(cells.ravel(), np.arange(len(cells) + 1) * cells.shape[1]))
    return np.concatenate(signatures)
