"""The model of the kind `chirality`."""

from typing import Annotated

import narwhals.stable.v1 as nw
from pandera.dtypes import Int64
from pandera.pyarrow import Field

from schemas.validation.base import Model
from schemas.validation.columns import Columns
from schemas.validation.key_rules import chirality_grammar, unique_stereoisomers
from schemas.validation.order import NOT_RUNNING_SUM, running_sum, sum_answer
from schemas.validation.rule import Answer, rule
from schemas.validation.traits import Traits
from schemas.validation.values import DUPLICATE, LENGTH_MISMATCH, as_long_as, unique


class Chirality(Model):
    """Stereoisomers of ChEMBL molecules: a row for each, with its conformers."""

    key: str
    mol_id: str
    en_id: str = Field(isin=["0", "1", "2", "3", "4"])
    n_conformers: Int64 = Field(ge=1, le=20)
    offset: Int64 = Field(ge=0)
    mol_blocks: Annotated[nw.List, nw.String]

    _traits = Traits(
        "chirality",
        key=("key",),
        items="mol_blocks",
        count="n_conformers",
        figures=("parents", "achiral", "single_conformer_percent", "stereoisomers_per_parent"),
        is_noisy=True,
        # The parts are small because CIP labelling makes a MolBlock hundreds of times slower to check.
        part_megabytes=8,
        tasks_per_row_group=12,
    )

    @rule(
        "key",
        "key",
        reads=["mol_id", "en_id"],
        across_rows=True,
        claim="Keys read `<mol_id>::en<en_id>_<stereo>`, and agree with `mol_id` and `en_id`.",
        codes={
            "malformed": "The key was built by other code, or edited.",
            "disagrees": "A column was changed or reordered without the keys.",
            "repeated-atom": "Two lists of centres were joined.",
        },
    )
    def is_well_formed_and_agrees_with_its_columns(cls, rows: Columns, _: str) -> Answer:
        return chirality_grammar(rows)

    @rule("key", "key", across_rows=True, claim="No key is repeated.", codes=DUPLICATE)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule(
        "key",
        "en_id",
        reads=["key", "mol_id"],
        across_rows=True,
        claim="No `en_id` is repeated within a parent.",
        codes={"duplicate-pair": "Two stereoisomers of a parent were given one index."},
    )
    def is_unique_within_its_parent(cls, rows: Columns, _: str) -> Answer:
        return unique_stereoisomers(rows)

    @rule(
        "lengths",
        "mol_blocks",
        reads=["n_conformers"],
        claim="`n_conformers` is the length of `mol_blocks`.",
        codes=LENGTH_MISMATCH,
    )
    def has_an_item_for_each_conformer(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_conformers")

    @rule(
        "offsets",
        "offset",
        reads=["n_conformers"],
        across_rows=True,
        claim="`offset` is the sum of `n_conformers` over all earlier rows.",
        codes=NOT_RUNNING_SUM,
    )
    def is_the_running_sum(cls, rows: Columns, column: str) -> Answer:
        sums = running_sum(rows, column, "n_conformers")
        return sum_answer(
            sums, "not-running-sum", "offset is {value}, but earlier rows hold {expected} conformers"
        )
