"""The model of the kind `chirality`."""

from typing import Annotated

import narwhals.stable.v1 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandera.dtypes import Int64
from pandera.pyarrow import Field

from schemas.keys import parse_chirality_key
from schemas.validation.algorithms import (
    DUPLICATE,
    LENGTH_MISMATCH,
    NOT_RUNNING_SUM,
    as_long_as,
    first_occurrences,
    running_sum,
    sum_answer,
    unique,
)
from schemas.validation.base import Model, Traits
from schemas.validation.columns import Columns, to_mask
from schemas.validation.rule import Answer, Broken, rule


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
        """A row whose key has several faults is reported once, for the first of them."""
        keys = [parse_chirality_key(key) for key in rows.column("key").to_pylist()]
        repeated_atoms = pa.array([key and key.repeated_atom for key in keys], pa.int64())
        malformed = rows.present("key") & np.array([key is None for key in keys], np.bool_)
        message = "key {value!r:.120} is not like CHEMBL1::en0_A5:S;A7:R or CHEMBL1::en0_achiral"
        breaches, evidence = [Broken(malformed, "malformed", message)], {"atom": repeated_atoms}
        for name in ("mol_id", "en_id"):
            inside = pa.array([key and getattr(key, name) for key in keys], pa.string())
            message = f"{name} is {{{name}!r:.80}}, but the key says {{key_{name}!r:.80}}"
            breaches.append(Broken(to_mask(pc.not_equal(inside, rows.column(name))), "disagrees", message))
            evidence |= {name: rows.column(name), f"key_{name}": inside}
        breaches.append(
            Broken(to_mask(repeated_atoms.is_valid()), "repeated-atom", "the key lists atom {atom} twice")
        )
        return Answer(*breaches, unknown=~rows.present("key", "mol_id", "en_id"), **evidence)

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
        pairs = pc.binary_join_element_wise(rows.column("mol_id"), rows.column("en_id"), "\0")
        first, index = first_occurrences(pairs), np.arange(len(rows))
        # A row that repeats a whole key is reported for that, and needs no second finding.
        repeats = (first != index) & (first_occurrences(rows.column("key")) == index)
        return Answer(
            Broken(
                repeats, "duplicate-pair", "mol_id {mol_id!r:.80} and en_id {value!r:.80} are also in {other}"
            ),
            unknown=~rows.present("mol_id", "en_id"),
            mol_id=rows.column("mol_id"),
            other=first,
        )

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
