"""The `traj_energies` config."""

from typing import Annotated

import narwhals.stable.v1 as nw
from pandera.dtypes import Int64
from pandera.pyarrow import Field

from schemas.configs import MOL_TYPES
from schemas.model.base import Model, Traits
from schemas.model.columns import Columns
from schemas.model.rule import Answer, rule
from schemas.model.values import as_long_as, full_precision, unique


class TrajEnergies(Model):
    """The trajectories' energies in kcal/mol: a row for each molecule."""

    # traj_energies.schema
    mol_type: str = Field(isin=list(MOL_TYPES))
    n_frames: Int64 = Field(ge=1)
    energies: Annotated[nw.List, nw.Float64]

    _traits = Traits("traj_energies", ("mol_type",), "energies", "n_frames", "energies", most_pieces=1)

    @rule("traj_energies.lengths", "mol_type", across_rows=True)
    def is_unique(cls, rows: Columns, column: str) -> Answer:
        return unique(rows, column)

    @rule("traj_energies.lengths", "energies", reads=["n_frames"])
    def has_an_item_for_each_frame(cls, rows: Columns, column: str) -> Answer:
        return as_long_as(rows, column, "n_frames")

    @rule("traj_energies.float64", "energies")
    def has_float64_precision(cls, rows: Columns, column: str) -> Answer:
        """Judged by the values: the float32 revision is declared float64 too."""
        return full_precision(rows, column)
