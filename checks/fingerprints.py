"""Reduce rows to 64-bit signatures, so that two revisions can be compared at full size in little memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from molblocks.hashing import SEED, mix
from molblocks.jit import borrowing, kernel
from molblocks.scanner import string_buffers
from schemas.card_shape import further_columns
from schemas.loading.parts import Lost, read_span
from schemas.loading.rows import Span
from schemas.models import model_for
from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Integers, Lists, to_mask

Signatures = NDArray[np.uint64]

NULL = np.uint64(0x6E756C6C6E756C6C)
CARRIAGE_RETURN = 13


@borrowing
def _word(text: NDArray[np.uint8], at: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(text[np.uint64(at) + np.uint64(byte)]) << np.uint64(8 * byte)
    return word


@kernel
def _text_signatures(text: NDArray[np.uint8], starts: Integers) -> Signatures:
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        at, stop = starts[index], starts[index + 1]
        signature = second = third = fourth = mix(SEED, stop - at)  # Four chains run at once.
        while at + 32 <= stop:
            signature, second = mix(signature, _word(text, at)), mix(second, _word(text, at + 8))
            third, fourth = mix(third, _word(text, at + 16)), mix(fourth, _word(text, at + 24))
            at += 32
        signature = mix(mix(mix(mix(SEED, signature), second), third), fourth)
        for rest in range(at, stop):
            signature = mix(signature, text[rest])
        result[index] = signature
    return result


@kernel
def _has_carriage_return(text: NDArray[np.uint8]) -> bool:
    found = False
    for at in range(np.uint64(len(text))):
        found |= text[at] == CARRIAGE_RETURN
    return found


@kernel
def fold(values: Signatures, starts: Integers) -> Signatures:
    """One signature for each run of values, which depends on their order."""
    result = np.empty(len(starts) - 1, np.uint64)
    for index in range(len(result)):
        signature = SEED
        for at in range(starts[index], starts[index + 1]):
            signature = mix(signature, values[at])
        result[index] = signature
    return result


def signatures(values: pa.Array, *, any_line_end: bool = False) -> Signatures:
    """Of values in working types, so that equal ones are equal whatever their encoding or width."""
    if pa.types.is_list(values.type):
        starts, inner = Lists.of(values)
        found = fold(signatures(inner, any_line_end=any_line_end), starts)
    elif pa.types.is_string(values.type):
        text, offsets = string_buffers(values)
        if any_line_end and _has_carriage_return(text[offsets[0] : offsets[-1]]):
            text, offsets = string_buffers(pc.replace_substring(values.cast(pa.binary()), "\r\n", "\n"))
        found = _text_signatures(text, offsets)
    else:
        numbers = values.cast(pa.int64()) if pa.types.is_boolean(values.type) else values
        found = numbers.fill_null(0).to_numpy().view(np.uint64)
    return np.where(to_mask(values.is_valid()), found, NULL)


def with_all_columns_declared(files: ConfigFiles) -> ConfigFiles:
    """With every further column declared, so that one which a waiver lets through is compared too."""
    columns = further_columns(
        files.config, files.shape.kind_of(files.config).model, (file.schema for file in files.files)
    )
    return files.shaped(replace(files.shape, columns=columns))


def column_signatures(files: Sequence[DataFile], names: Sequence[str]) -> dict[str, Signatures] | None:
    """One for each row of these columns; None if some rows cannot be decoded."""
    found = {name: [np.zeros(0, np.uint64)] for name in names}
    for file in files if names else ():
        for rows in read_span(Span(file, 0, file.rows), names):
            if isinstance(rows, Lost):
                return None
            for name in names:
                found[name].append(
                    signatures(rows.column(name), any_line_end=name == rows.model.traits().mol_blocks)
                )
    return {name: np.concatenate(pieces) for name, pieces in found.items()}


def row_signatures(files: Sequence[DataFile]) -> Signatures | None:
    """One for each row of the files; None if some cannot be decoded."""
    found = [np.zeros(0, np.uint64)]
    for file in (
        with_all_columns_declared(ConfigFiles(files[0].config, tuple(files), shape=files[0].shape)).files
        if files
        else ()
    ):
        columns = (
            None
            if file.damage
            else column_signatures([file], sorted(model_for(file.config, file.shape).types()))
        )
        if columns is None:
            return None
        cells = np.stack(list(columns.values()), axis=1)
        found.append(fold(cells.ravel(), np.arange(len(cells) + 1) * cells.shape[1]))
    return np.concatenate(found)
