"""Reduce rows to 64-bit signatures, so that two revisions can be compared at full size in little memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molblocks.ensembles import geometry_signatures
from molblocks.hashing import SEED, mix
from molblocks.jit import kernel
from molblocks.scanner import scan, string_buffers
from schemas.card_shape import further_columns
from schemas.loading.parts import Lost, read_span
from schemas.loading.rows import Span
from schemas.model.columns import Lists, to_mask
from schemas.models import model_for
from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles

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


def _signatures(values: pa.Array, *, any_line_end: bool = False) -> Signatures:
    if pa.types.is_list(values.type):
        starts, inner = Lists.of(values)
        found = fold(_signatures(inner, any_line_end=any_line_end), starts)
    elif pa.types.is_string(values.type):
        text, offsets = string_buffers(values)
        if any_line_end and CARRIAGE_RETURN in text[offsets[0] : offsets[-1]]:
            text, offsets = string_buffers(pc.replace_substring(values.cast(pa.binary()), "\r\n", "\n"))
        found = _text_signatures(text, offsets)
    else:
        numbers = values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values
        found = numbers.fill_null(0).to_numpy().view(np.uint64)
    return np.where(to_mask(values.is_valid()), found, NULL)


def as_stored(files: ConfigFiles) -> ConfigFiles:
    """With every further column declared, so that one which a waiver lets through is compared too."""
    columns = further_columns(files.config, (file.schema for file in files.files))
    return files.shaped(replace(files.shape, columns=columns))


def join(pieces: Sequence[Fingerprints]) -> Fingerprints:
    names = pieces[0].columns if pieces else ()
    return Fingerprints(
        {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in names},
        np.concatenate([np.zeros(0, np.int64), *(piece.lengths for piece in pieces)]),
        np.concatenate([np.zeros(0, np.uint64), *(piece.geometries for piece in pieces)]),
    )


def fingerprint(span: Span, *, with_geometries: bool = True) -> Fingerprints | None:
    """None if some rows cannot be decoded."""
    model, pieces = model_for(span.file.config, span.file.shape), []
    traits = model.traits()
    for rows in read_span(span, list(model.types())):
        if isinstance(rows, Lost):
            return None
        items = rows.lists(traits.items)
        geometries = np.zeros(len(items.values) * with_geometries, np.uint64)
        if with_geometries and traits.mol_blocks:
            geometries = geometry_signatures(scan(items.values).molecules)
        columns = {
            name: _signatures(rows.column(name), any_line_end=name == traits.mol_blocks)
            for name in model.types()
        }
        pieces.append(Fingerprints(columns, items.lengths, geometries))
    return join(pieces)


def row_signatures(files: Sequence[DataFile]) -> Signatures | None:
    """One signature for each row of the files; None if some cannot be decoded."""
    signatures = [np.zeros(0, np.uint64)]
    for file in as_stored(ConfigFiles(files[0].config, tuple(files))).files if files else ():
        found = None if file.damage else fingerprint(Span(file, 0, file.rows), with_geometries=False)
        if found is None:
            return None
        if found.columns:
            cells = np.stack([found.columns[name] for name in sorted(found.columns)], axis=1)
            signatures.append(fold(cells.ravel(), np.arange(len(cells) + 1) * cells.shape[1]))
    return np.concatenate(signatures)
