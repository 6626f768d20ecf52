"""The `traj_frames` config."""

from pandera.dtypes import Int32
from pandera.pyarrow import Field

from schemas.configs import MOL_TYPES
from schemas.model.base import Model, Traits
from schemas.model.columns import Columns
from schemas.model.order import one_run_each, running_sum, sum_answer
from schemas.model.rule import Answer, rule


class TrajFrames(Model):
    """Trajectories: a row for each frame."""

    # traj_frames.schema
    mol_type: str = Field(isin=list(MOL_TYPES))
    frame_idx: Int32 = Field(ge=0)
    mol_block: str

    _traits = Traits("traj_frames", ("mol_type", "frame_idx"), "mol_block", count=None)

    @rule("traj_frames.order", "mol_type", across_rows=True)
    def is_one_run_of_rows(cls, rows: Columns, column: str) -> Answer:
        return one_run_each(cls.groups(rows, column))

    @rule("traj_frames.order", "frame_idx", reads=["mol_type"], across_rows=True)
    def counts_its_molecules_frames_from_0(cls, rows: Columns, column: str) -> Answer:
        sums = running_sum(rows, column, None, cls.groups(rows, "mol_type"))
        message = "frame_idx is {value}, but this is frame {expected} of {mol_type}"
        return sum_answer(sums, "out-of-order", message, mol_type=rows.column("mol_type"))
