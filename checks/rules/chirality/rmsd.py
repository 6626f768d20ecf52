"""`chirality.rmsd`: the spacing of a stereoisomer's conformers."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.engine.review import FindingKey
from checks.rules.shared.structures import count_compared_rows, skip_if_nothing_was_compared
from molblocks import rmsd
from molblocks.blocks import Floats
from molblocks.cip import Unlabelled
from molblocks.rmsd import TooSymmetric, automorphisms
from schemas.card import RMSD_CONVENTIONS

ROUNDING = 0.0002
"""The allowance for rounding, in Å.

Four decimals move an atom by less than 0.00009 Å, and so they change an RMSD by less than twice that.
"""
MAX_COMPARED = 200
"""The most conformers of one row that we compare, unless the card file allows more.

There is a limit because the number of pairs grows with the square.
"""
BIN_WIDTH, BINS = 0.025, 80


@dataclass
class _Spacing(Totals):
    closest: list[float] = field(default_factory=list)
    """The least RMSD in each row."""
    too_close: Counter[str] = field(default_factory=Counter)
    """The number of findings that would remain under each convention for the RMSD."""


def _distances(convention: str, batch: Batch, row: int, conformers: Floats) -> Floats:
    if convention == "raw":
        return rmsd.raw(conformers)
    if convention == "superposed":
        return rmsd.superposed(conformers)
    orders = automorphisms(batch.structure(batch.typical[row]).without_hydrogens())
    return rmsd.superposed_matrix(conformers, orders)


def _to_earlier(distances: Floats) -> Floats:
    """Keep each conformer's distances to the earlier ones, and make all other entries infinite."""
    return np.where(np.tri(len(distances), k=-1, dtype=np.bool_), distances, np.inf)


RMSD = Check(
    "chirality.rmsd",
    unit="rows",
    claim="Any two conformers of a stereoisomer are further apart, by heavy-atom RMSD, than the "
    "card's spacing: 0.350 Å as published.",
    errors={"too-close": "A conformer was stored twice, or the filter used another RMSD or threshold."},
    warnings={"not-compared": "The row has too many conformers or symmetries, or RDKit cannot sanitise it."},
    worst={"too-close": np.negative},
    totals=_Spacing,
)


@RMSD.on_batch
def check_conformers_are_spaced(batch: Batch, out: Recorder[_Spacing]) -> None:
    convention, shape = batch.context.card.rmsd, batch.context.card.shape
    judged, closest = np.ones(len(batch.rows), np.bool_), out.totals.closest
    for row in np.flatnonzero(np.diff(batch.starts) > 1).tolist():
        blocks = batch.usable_blocks(row)
        if len(blocks) < 2:
            continue
        conformers = np.stack([batch.blocks.heavy_xyz(block) for block in blocks])
        try:
            if len(blocks) > max(MAX_COMPARED, shape.conformers_per_row or 0) or not conformers.size:
                raise TooSymmetric(f"it has {len(blocks)} conformers of {conformers.shape[1]} heavy atoms")
            distances = _to_earlier(_distances(convention, batch, row, conformers))
        except (TooSymmetric, Unlabelled) as error:
            place, judged[row] = batch.rows.place(row), False
            out.report("not-compared", f"its conformers were not compared: {error}", place)
            blame = FindingKey(out.id, "not-compared", place)
            out.count_unexamined(1, "some rows could not be compared", blame)
            continue
        closest.append(float(distances.min()))
        if closest[-1] <= shape.rmsd_spacing - ROUNDING:
            _report_close_pairs(batch, out, row, blocks, conformers)
    count_compared_rows(batch, out, judged & (np.diff(batch.starts) > 1), judged)


def _report_close_pairs(
    batch: Batch, out: Recorder[_Spacing], row: int, blocks: list[int], conformers: Floats
) -> None:
    matrices = {}
    for convention in RMSD_CONVENTIONS:
        try:
            matrices[convention] = _to_earlier(_distances(convention, batch, row, conformers))
        except (TooSymmetric, Unlabelled):
            continue
    chosen, spacing = batch.context.card.rmsd, batch.context.card.shape.rmsd_spacing
    for later in np.flatnonzero(matrices[chosen].min(axis=1) <= spacing - ROUNDING).tolist():
        earlier = int(matrices[chosen][later].argmin())
        values = {name: f"{matrix[later, earlier]:.4f}" for name, matrix in matrices.items()}
        others = ", ".join(
            f"{name} {values.get(name, 'unknown')}" for name in RMSD_CONVENTIONS if name != chosen
        )
        message = (
            f"it is {values[chosen]} Å from conformer {batch.conformer(blocks[earlier])} ({chosen}; "
            f"{others}), but must be more than {spacing:.3f}"
        )
        distance = matrices[chosen][later, earlier]
        batch.report(out, "too-close", message, blocks[later], other=blocks[earlier], value=distance)
        out.totals.too_close.update(
            name for name, matrix in matrices.items() if matrix[later].min() <= spacing - ROUNDING
        )


@RMSD.at_end
def summarise_spacing(gathered: Gathered[_Spacing], out: Recorder) -> None:
    skip_if_nothing_was_compared(gathered, out)
    card, too_close = gathered.context.card, gathered.totals.too_close
    if closest := gathered.totals.closest:
        rows = np.bincount(np.minimum(np.divide(closest, BIN_WIDTH), BINS - 1).astype(int), minlength=BINS)
        out.measure("convention", card.rmsd)
        out.measure("spacing", card.shape.rmsd_spacing)
        out.measure("least_rmsd", min(closest))
        out.measure("closest_pair_histogram", {"bin_width": BIN_WIDTH, "rows": rows.tolist()})
    # Since raw ≥ superposed ≥ symmetric, only a convention with larger RMSDs can pass where this fails.
    looser = {"symmetric": ("superposed", "raw"), "superposed": ("raw",), "raw": ()}[card.rmsd]
    if too_close and (holds := [name for name in looser if not too_close[name]]):
        out.note(
            f"The spacing would hold under the {holds[0]} RMSD; "
            f'if that was the filter, set rmsd = "{holds[0]}" in the card file.'
        )
