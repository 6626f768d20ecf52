"""`conformers.duplicates`: no row repeats another, and no conformer is a turned copy of a recent one.

A run of records can cross from one task into the next, so the coordinates wait on disk until the end.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.batch import Batch
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from checks.rules.shared.duplicates import (
    GatheredRows,
    Structures,
    duplicates_check,
    gather_signatures,
    report_repeats,
)
from checks.rules.shared.shape_rules import apart_from
from molblocks.ensembles import NONE
from molblocks.rmsd import earlier_alike
from schemas.validation.columns import Lists

SAME_SHAPE = 0.01
"""Two conformers have the same shape if their RMSD after superposition is at most this many Å."""
WINDOW = 1000
"""A conformer is compared with at most this many earlier ones, since comparing all pairs is too slow."""


def _gather_shapes(batch: Batch, out: Recorder[Structures]) -> None:
    """Store each row's conformers, except the exact copies that `conformers.molblocks` already reports."""
    molecules, sizes = batch.blocks.molecules, np.diff(batch.blocks.molecules.atom_start)
    compared = batch.usable & (sizes > 1) & (batch.earlier_copies == NONE)
    shapes = {
        "conformer": pa.array(batch.conformers, mask=~batch.rows.are_lists[batch.owners]),
        "elements": pa.LargeListArray.from_arrays(molecules.atom_start, molecules.elements),
        "xyz": pa.LargeListArray.from_arrays(3 * molecules.atom_start, molecules.xyz.ravel()),
    }
    chosen = pa.StructArray.from_arrays(list(shapes.values()), list(shapes)).filter(compared)
    row_starts = np.searchsorted(np.flatnonzero(compared), batch.starts).astype(np.int32)
    gather_signatures(batch, out, shapes=pa.ListArray.from_arrays(row_starts, chosen))


def check_conformers_differ(structures: Gathered[Structures], out: Recorder) -> None:
    gathered, recent = GatheredRows(structures), None
    is_repeat = report_repeats(gathered, out)
    for table, first_row in zip(gathered.tables, gathered.starts, strict=False):
        lists = Lists.of(table["shapes"].combine_chunks())
        rows = first_row + lists.owners
        new = pa.Table.from_struct_array(lists.values).append_column("row", [rows]).filter(~is_repeat[rows])
        both = (new if recent is None else pa.concat_tables([recent, new])).combine_chunks()
        if len(new):
            _report_same_shapes(both, len(both) - len(new), gathered, out)
            size = pc.list_value_length(both["elements"]).to_numpy()
            recent = both[max(len(both) - WINDOW, np.flatnonzero(size != size[-1]).max(initial=-1) + 1) :]


def _report_same_shapes(shapes: pa.Table, first_new: int, gathered: GatheredRows, out: Recorder) -> None:
    elements, xyz = (pc.list_flatten(shapes[name]).to_numpy().copy() for name in ("elements", "xyz"))
    starts = np.cumsum([0, *pc.list_value_length(shapes["elements"]).to_numpy()])
    earlier, rmsd = earlier_alike(elements, xyz.reshape(-1, 3), starts, first_new, WINDOW, SAME_SHAPE)
    found, rows, conformers = np.flatnonzero(earlier != NONE), shapes["row"].to_numpy(), shapes["conformer"]
    for at in found[list(out.needing_a_message("same-shape", rows[found], gathered.place, rmsd[found]))]:
        model, number = earlier[at], conformers[earlier[at]].as_py()
        parts = [f"conformer {number}"] * (number is not None)
        parts += [gathered.name(rows[model])] * int(rows[model] != rows[at])
        distance = apart_from([SAME_SHAPE], rmsd[at], 4)
        message = f"superposed, it is {distance} Å from {' of '.join(parts)}, under {SAME_SHAPE} Å"
        out.report("same-shape", message, gathered.place(rows[at]), conformers[at].as_py(), value=rmsd[at])


_OF_ANY_KIND = duplicates_check("conformers")
DUPLICATES = replace(
    _OF_ANY_KIND,
    claim=f"{_OF_ANY_KIND.claim} No conformer has the shape of a recent one with the same atoms.",
    warnings={
        **_OF_ANY_KIND.warnings,
        "same-shape": "The molecule is rigid, or the conformers were not pruned.",
    },
    worst={"same-shape": np.negative},
    batch_step=_gather_shapes,
    end_step=check_conformers_differ,
)
