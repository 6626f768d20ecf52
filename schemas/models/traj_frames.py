"""The model of the kind `traj_frames`."""

from pandera.dtypes import Int32
from pandera.pyarrow import Field

from schemas.dataset import MOL_TYPES
from schemas.validation.algorithms import SPLIT_RUN, one_run_each, running_sum, sum_answer
from schemas.validation.base import Model, Traits
from schemas.validation.columns import Columns
from schemas.validation.rule import Answer, rule


class TrajFrames(Model):
    """Trajectories: a row for each frame."""

    mol_type: str = Field(isin=list(MOL_TYPES))
    frame_idx: Int32 = Field(ge=0)
    mol_block: str

    _traits = Traits(
        "traj_frames",
        key=("mol_type", "frame_idx"),
        items="mol_block",
        figures=("frames_per_molecule",),
        part_megabytes=100,  # A task returns all its coordinates, which bounds its size.
    )

    @rule("order", "mol_type", across_rows=True, claim="Each molecule is one run of rows.", codes=SPLIT_RUN)
    def is_one_run_of_rows(cls, rows: Columns, column: str) -> Answer:
        return one_run_each(cls.groups(rows, column))

    @rule(
        "order",
        "frame_idx",
        reads=["mol_type"],
        across_rows=True,
        claim="`frame_idx` counts its frames from 0.",
        codes={"out-of-order": "Frames were dropped, repeated or reordered."},
    )
    def counts_its_molecules_frames_from_0(cls, rows: Columns, column: str) -> Answer:
        sums = running_sum(rows, column, None, cls.groups(rows, "mol_type"))
        message = "frame_idx is {value}, but this is frame {expected} of {mol_type}"
        return sum_answer(sums, "out-of-order", message, mol_type=rows.column("mol_type"))
