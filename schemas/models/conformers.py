"""The model of the kind `conformers`."""

from typing import Annotated

import narwhals.stable.v1 as nw
from pandera.pyarrow import Field

from schemas.validation.base import Model
from schemas.validation.columns import Columns
from schemas.validation.rule import Answer, Broken, rule
from schemas.validation.traits import Traits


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
