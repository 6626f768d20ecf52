"""Open a parquet or Arrow file with a column of MolBlocks as rows of the kind `conformers`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from schemas.loading.groups import BATCH_BYTES, GroupReader, Oversized, in_slices
from schemas.models.conformers import MAX_TITLE_BYTES, Names, conformer_rows, title_of
from schemas.sources.files import DECODE_ERRORS, DataFile, brief, probe
from schemas.validation.columns import Lists, to_mask
from schemas.validation.types import convert, type_name, without_encoding
from threedcs_common.errors import CannotRun, listed

BLOCK_TYPES = ("string", "list<string>")


@dataclass(frozen=True)
class TableAdapter:
    column: str
    key: str | None
    smiles: str | None
    holds_lists: bool

    def batches(self, file: DataFile, group: int) -> Iterator[pa.RecordBatch]:
        wanted = [name for name in (self.column, self.key, self.smiles) if name is not None]
        for batch in _decoded(file, group, list(dict.fromkeys(wanted))):
            blocks = batch[self.column]
            yield conformer_rows(
                _titles(blocks) if self.key is None else batch[self.key].cast(pa.string()),
                blocks,
                None if self.smiles is None else batch[self.smiles],
            )


def _decoded(file: DataFile, group: int, columns: list[str]) -> Iterator[dict[str, pa.Array]]:
    for batch in GroupReader(file, columns).batches(group):
        for piece in in_slices(batch, BATCH_BYTES):
            yield {name: convert(piece[name], without_encoding(piece[name].type)) for name in columns}


def _titles(blocks: pa.Array) -> list[str | None]:
    """Return the title of each row's first MolBlock."""
    lists = Lists.of(blocks)
    heads = pc.binary_slice(lists.values.view(pa.binary()), 0, MAX_TITLE_BYTES)
    return list(map(title_of, heads.take(pa.array(lists.starts[:-1], mask=lists.lengths == 0)).to_pylist()))


def open_table(path: Path, name: str, names: Names) -> DataFile:
    """Find the file's columns. Without a named key, a row's key is the column `key`, or else its title."""
    file = probe(path, name)
    if file.schema is None:
        return file
    types: dict[str, str] = {field.name: type_name(field.type) for field in file.schema}

    def refuse(problem: str) -> CannotRun:
        columns = [f"{column} ({kind})" for column, kind in types.items()]
        return CannotRun(f"{name} {problem}; its columns are: {listed(columns, 40)}")

    def find(typed: str, allowed: tuple[str, ...]) -> str:
        alike = [column for column in types if column == typed] or [
            c for c in types if c.lower() == typed.lower()
        ]
        if len(alike) != 1 or file.schema is None or file.schema.names.count(alike[0]) > 1:
            raise refuse(
                f"does not have exactly one column {typed!r}" if alike else f"has no column {typed!r}"
            )
        if not types[alike[0]].startswith(allowed):
            raise refuse(f"has the column {typed!r} in a type that cannot be used for this")
        return alike[0]

    candidates = [names.column] if names.column else columns_of_molblocks(file)
    if len(candidates) != 1:
        amount = f"MolBlocks in {listed(candidates)}" if candidates else "no MolBlocks in its first rows"
        raise refuse(f"has {amount}, so name the column with --column")
    column, key_types = find(candidates[0], BLOCK_TYPES), ("string", "int", "uint")
    key = names.key or ("key" if types.get("key", "").startswith(key_types) else None)
    adapter = TableAdapter(
        column,
        key and find(key, key_types),
        names.smiles and find(names.smiles, ("string",)),
        types[column] != "string",
    )
    return replace(file, adapter=adapter)


def columns_of_molblocks(file: DataFile) -> list[str]:
    """Return the columns of text in which the file's first batch of rows has a MolBlock."""
    texts = [field.name for field in file.schema or () if type_name(field.type) in BLOCK_TYPES]
    group = next((number for number, group in enumerate(file.groups) if group.rows), None)
    if group is None or not texts:
        return []
    try:
        first = next(_decoded(file, group, texts))
    except (*DECODE_ERRORS, Oversized) as error:
        raise CannotRun(f"the first rows of {file.name} cannot be decoded ({brief(error)})") from None
    values = {name: Lists.of(column).values.view(pa.binary()) for name, column in first.items()}
    return [name for name in texts if to_mask(pc.match_substring(values[name], "\nM  END")).any()]
