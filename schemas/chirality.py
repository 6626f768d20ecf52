"""The `chirality` config."""

from typing import Annotated

import narwhals.stable.v1 as nw
from pandera.dtypes import Int64
from pandera.pyarrow import Field

from schemas.model.base import Model, Traits
from schemas.model.columns import Columns
from schemas.model.key_rules import chirality_grammar, unique_stereoisomers
from schemas.model.order import running_sum, sum_answer
from schemas.model.rule import Answer, rule
from schemas.model.values import as_long_as, unique


class Chirality(Model):
    """Stereoisomers of ChEMBL molecules: a row for each, with its conformers."""

    # chirality.schema
    key: str
    mol_id: str
    en_id: str = Field(isin=["0", "1", "2", "3", "4"])
    n_conformers: Int64 = Field(ge=1, le=20)
    offset: Int64 = Field(ge=0)
    mol_blocks: Annotated[nw.List, nw.String]

    # Small parts: labelling makes a block cost hundreds of times more than in another config.
    _traits = Traits(
        "chirality", ("key",), "mol_blocks", "n_conformers", is_noisy=True, part_megabytes=8, most_pieces=12
    )

    @rule("chirality.key", "key", reads=["mol_id", "en_id"], across_rows=True)
    def is_well_formed_and_agrees_with_its_columns(cls, rows: Columns, _: str) -> Answer:
        return chirality_grammar(rows)

    @rule("chirality.key", "key", across_rows=True)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule("chirality.key", "en_id", reads=["key", "mol_id"], across_rows=True)
    def is_unique_within_its_parent(cls, rows: Columns, _: str) -> Answer:
        return unique_stereoisomers(rows)

    @rule("chirality.lengths", "mol_blocks", reads=["n_conformers"])
    def has_an_item_for_each_conformer(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_conformers")

    @rule("chirality.offsets", "offset", reads=["n_conformers"], across_rows=True)
    def is_the_running_sum(cls, rows: Columns, column: str) -> Answer:
        sums = running_sum(rows, column, "n_conformers")
        return sum_answer(
            sums, "not-running-sum", "offset is {value}, but earlier rows hold {expected} conformers"
        )
