"""Build rows of the kind `conformers`, for the readers of SD files and of tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from schemas.models.conformers import Conformers

MAX_TITLE_BYTES = 1000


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
