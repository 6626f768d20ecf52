"""The `rotation` config."""

from typing import Annotated

import narwhals.stable.v1 as nw
from pandera.dtypes import Int32, Int64
from pandera.pyarrow import Field

from schemas.model.base import Model, Traits, items
from schemas.model.columns import Columns
from schemas.model.key_rules import is_blank, rotation_grammar
from schemas.model.order import offsets_in_shards, one_run_each
from schemas.model.rule import Answer, Broken, rule
from schemas.model.values import as_long_as, unique


class Rotation(Model):
    """Scans about the bond between two rings: a row for each molecule, with its conformers."""

    # rotation.schema
    key: str
    shard: Int32 = Field(ge=0, le=15)
    n_conformers: Int32 = Field(ge=1, le=20)
    offset: Int64 = Field(ge=0)
    mol_blocks: Annotated[nw.List, nw.String]
    torsion_deg: Annotated[nw.List, nw.Float32] = items(ge=-180, le=180)

    _traits = Traits("rotation", ("key",), "mol_blocks", "n_conformers")

    @rule("rotation.key", "key", across_rows=True)
    def is_not_blank(cls, rows: Columns, column: str) -> Answer:
        return Answer(Broken(is_blank(rows.column(column)), "blank", "the key is blank"))

    @rule("rotation.key", "key", across_rows=True)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule("rotation.key", "key", across_rows=True, warns=True)
    def is_shaped_like_the_published_keys(cls, rows: Columns, column: str) -> Answer:
        return rotation_grammar(rows.column(column))

    @rule("rotation.lengths", "mol_blocks", "torsion_deg", reads=["n_conformers"])
    def has_an_item_for_each_conformer(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_conformers")

    @rule("rotation.shards", "shard", across_rows=True)
    def is_one_run_of_rows(cls, rows: Columns, column: str) -> Answer:
        return one_run_each(cls.groups(rows, column))

    @rule("rotation.offsets", "offset", reads=["n_conformers", "shard"], across_rows=True)
    def is_the_running_sum_within_its_shard(cls, rows: Columns, _: str) -> Answer:
        return offsets_in_shards(rows, cls.groups(rows, "shard"))


class RotationWithGlobalOffsets(Rotation):
    """As some of the toolkit's copies have it. The evaluator accepts these under --offset-mode."""

    @rule("rotation.offsets", "offset", reads=["n_conformers", "shard"], across_rows=True)
    def is_the_running_sum_within_its_shard(cls, rows: Columns, _: str) -> Answer:
        return offsets_in_shards(rows, cls.groups(rows, "shard"), from_zero=False)
