"""The model of the kind `traj_energies`."""

from typing import Annotated

import narwhals.stable.v1 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pandera.dtypes import Int64
from pandera.pyarrow import Field

from schemas.dataset import MOL_TYPES
from schemas.precision import precision_of
from schemas.validation.algorithms import DUPLICATE, LENGTH_MISMATCH, as_long_as, first_occurrences, unique
from schemas.validation.base import Model, Traits
from schemas.validation.columns import Columns
from schemas.validation.rule import Answer, Broken, rule


def _each_row(rows: Columns, column: str) -> list[NDArray[np.float64]]:
    starts, values = rows.lists(column)
    return np.split(values.to_numpy(zero_copy_only=False), starts[1:])[:-1]


class TrajEnergies(Model):
    """The trajectories' energies in kcal/mol: a row for each molecule."""

    mol_type: str = Field(isin=list(MOL_TYPES))
    n_frames: Int64 = Field(ge=1)
    energies: Annotated[nw.List, nw.Float64]

    _traits = Traits(
        "traj_energies",
        key=("mol_type",),
        items="energies",
        count="n_frames",
        item_name="energies",
        figures=("frames_per_molecule",),
        tasks_per_row_group=1,
    )

    @rule("lengths", "mol_type", across_rows=True, claim="Each molecule has one row.", codes=DUPLICATE)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule(
        "lengths",
        "energies",
        reads=["n_frames"],
        claim="`n_frames` is the length of `energies`.",
        codes=LENGTH_MISMATCH,
    )
    def has_an_item_for_each_frame(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_frames")

    @rule(
        "lengths",
        "energies",
        reads=["mol_type"],
        across_rows=True,
        claim="No two molecules have the same energies.",
        codes={"same-energies": "One molecule's file was read under several names."},
    )
    def differs_between_molecules(cls, rows: Columns, column: str) -> Answer:
        """Repeated molecules and empty lists are not reported here, because other rules report them."""
        energies = _each_row(rows, column)
        first = first_occurrences(pa.array([one.tobytes() or None for one in energies], pa.large_binary()))
        molecules = first_occurrences(rows.column("mol_type"))
        is_copy = molecules != molecules[first]
        return Answer(
            Broken(is_copy, "same-energies", "its {value:,} energies are those of {other}, another molecule"),
            value=rows.lists(column).lengths,
            other=first,
        )

    @rule(
        "float64",
        "energies",
        claim="The energies have float64 precision: at most 1% survive a float32 round trip, and half or "
        "more are distinct.",
        codes={
            "float32-values": "This is revision 40c6cfa or earlier, or current data that other code cast "
            "to float32. Get the current revision; `3dcs-check cache` finds stale copies.",
            "few-distinct": "The energies were rounded, or cast to float32 and then shifted or converted.",
        },
    )
    def has_float64_precision(cls, rows: Columns, column: str) -> Answer:
        """Judge by the values, because the float32 revision declares its column as float64 too."""
        found = [precision_of(some) for some in _each_row(rows, column)]
        message = "the energies have lost precision: {value}"
        return Answer(
            *(
                Broken(np.array([one.loss == code for one in found], np.bool_), code, message)
                for code in ("float32-values", "few-distinct")
            ),
            unknown=np.array([one.count == 0 for one in found], np.bool_),
            value=pa.array(map(str, found), pa.string()),
        )
