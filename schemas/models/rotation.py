"""The model of the kind `rotation`."""

from typing import Annotated

import narwhals.stable.v1 as nw
import pyarrow as pa
import pyarrow.compute as pc
from pandera.dtypes import Int32, Int64
from pandera.pyarrow import Field

from schemas.keys import ROTATION_KEY
from schemas.validation.algorithms import (
    DUPLICATE,
    LENGTH_MISMATCH,
    NOT_RUNNING_SUM,
    SPLIT_RUN,
    as_long_as,
    offsets_in_shards,
    one_run_each,
    unique,
)
from schemas.validation.base import Model, Traits, items
from schemas.validation.columns import Columns, Mask, to_mask
from schemas.validation.rule import Answer, Broken, rule


def is_blank(keys: pa.Array) -> Mask:
    return to_mask(pc.equal(pc.utf8_trim_whitespace(keys), ""))


class Rotation(Model):
    """Scans about the bond between two rings: a row for each molecule, with its conformers."""

    key: str
    shard: Int32 = Field(ge=0, le=15)
    n_conformers: Int32 = Field(ge=1, le=20)
    offset: Int64 = Field(ge=0)
    mol_blocks: Annotated[nw.List, nw.String]
    torsion_deg: Annotated[nw.List, nw.Float32] = items(ge=-180, le=180)

    _traits = Traits(
        "rotation",
        key=("key",),
        items="mol_blocks",
        count="n_conformers",
        figures=("blocks_with_hydrogen", "rows_per_shard"),
    )

    @rule(
        "key",
        "key",
        across_rows=True,
        claim="No key is blank.",
        codes={"blank": "A missing name was filled with an empty one."},
    )
    def is_not_blank(cls, rows: Columns, column: str) -> Answer:
        return Answer(Broken(is_blank(rows.column(column)), "blank", "the key is blank"))

    @rule("key", "key", across_rows=True, claim="No key is repeated.", codes=DUPLICATE)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule(
        "key",
        "key",
        across_rows=True,
        warns=True,
        claim="Keys look like the published ones.",
        codes={"unusual": "The key was built by other code, or edited."},
    )
    def is_shaped_like_the_published_keys(cls, rows: Columns, column: str) -> Answer:
        """Blank keys are left to `is_not_blank`."""
        keys = rows.column(column)
        unusual = to_mask(pc.invert(pc.match_substring_regex(keys, f"^(?:{ROTATION_KEY})$")))
        message = "the key is not shaped like the published ones, such as 0-R0B0G12_16-R10B3G0_1_23"
        return Answer(Broken(unusual & ~is_blank(keys) if unusual.any() else unusual, "unusual", message))

    @rule(
        "lengths",
        "mol_blocks",
        "torsion_deg",
        reads=["n_conformers"],
        claim="`n_conformers` is the length of `mol_blocks` and of `torsion_deg`.",
        codes=LENGTH_MISMATCH,
    )
    def has_an_item_for_each_conformer(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_conformers")

    @rule(
        "shards",
        "shard",
        across_rows=True,
        claim="Each shard is one run of rows; the shards may come in any order.",
        codes=SPLIT_RUN,
    )
    def is_one_run_of_rows(cls, rows: Columns, column: str) -> Answer:
        return one_run_each(cls.groups(rows, column))

    @rule(
        "offsets",
        "offset",
        reads=["n_conformers", "shard"],
        across_rows=True,
        claim="`offset` is the sum of `n_conformers` over the earlier rows of the same shard, across files.",
        codes=NOT_RUNNING_SUM | {"global-offsets": "The offsets were computed again over the whole config."},
    )
    def is_the_running_sum_within_its_shard(cls, rows: Columns, _: str) -> Answer:
        return offsets_in_shards(rows, cls.groups(rows, "shard"))


class RotationWithGlobalOffsets(Rotation):
    """Some of the toolkit's copies do not restart `offset` in each shard. The evaluator accepts them."""

    @rule(
        "offsets",
        "offset",
        reads=["n_conformers", "shard"],
        across_rows=True,
        claim="Within a shard, `offset` rises by each row's `n_conformers`.",
        codes=NOT_RUNNING_SUM,
    )
    def is_the_running_sum_within_its_shard(cls, rows: Columns, _: str) -> Answer:
        return offsets_in_shards(rows, cls.groups(rows, "shard"), from_zero=False)
