"""The model of the kind `conformers`, and how the readers of SD files and of tables build its rows."""

from typing import Annotated, NamedTuple

import narwhals.stable.v1 as nw
import numpy as np
import pyarrow as pa
from pandera.pyarrow import Field

from schemas.validation.base import Model, Traits
from schemas.validation.columns import Columns
from schemas.validation.rule import Answer, Broken, rule

MAX_TITLE_BYTES = 1000


class Conformers(Model):
    """Molecules from any file of conformers. The readers in `schemas.loading` give them this form."""

    key: str = Field(nullable=True)
    mol_blocks: Annotated[nw.List, nw.String]
    smiles: str = Field(nullable=True)

    _traits = Traits(
        "conformers",
        key=("key",),
        items="mol_blocks",
        any_conformer=True,
        part_megabytes=32,
        tasks_per_row_group=8,
    )

    @rule(
        "schema",
        "mol_blocks",
        claim="No row is an empty list.",
        codes={"no-conformers": "The embedding failed, or a filter removed every conformer of the row."},
    )
    def has_a_conformer(cls, rows: Columns, column: str) -> Answer:
        is_empty = rows.present(column) & (rows.lists(column).lengths == 0)
        return Answer(Broken(is_empty, "no-conformers", "its list of MolBlocks is empty"))


class Names(NamedTuple):
    """The columns, or SD fields, that the user named."""

    column: str | None = None
    key: str | None = None
    smiles: str | None = None


def title_of(molblock: bytes | None) -> str | None:
    """Return a block's first line, or None if that is blank."""
    line = (molblock or b"")[:MAX_TITLE_BYTES].partition(b"\n")[0]
    return line.decode(errors="replace").strip() or None


def conformer_rows(
    keys: pa.Array | list[str | None], blocks: pa.Array, smiles: pa.Array | list[str | None] | None
) -> pa.RecordBatch:
    """Return a batch in the model's columns. `blocks` has a MolBlock, or a list of them, for each row."""
    if not pa.types.is_list(blocks.type):
        blocks = pa.ListArray.from_arrays(np.arange(len(blocks) + 1, dtype=np.int32), blocks)
    smiles = pa.nulls(len(blocks), pa.string()) if smiles is None else smiles
    return pa.record_batch({"key": keys, "mol_blocks": blocks, "smiles": smiles}, Conformers.arrow_schema())
