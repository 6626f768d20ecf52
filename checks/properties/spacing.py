"""How a stereoisomer's conformers were generated: their spacing, rigid molecules, the noise."""

import math
from collections import Counter
from functools import partial

import numpy as np
from numpy.typing import NDArray

from checks.context import Context, Target
from checks.declaration import Omission, Stage, check, step
from checks.subjects import Batch
from checks.tally import Tally
from molblocks import rmsd
from molblocks.cip import Unlabelled
from molblocks.ensembles import NONE, bond_length_scatter
from molblocks.graph import has_rotatable_bond
from molblocks.symmetry import TooSymmetric, automorphisms
from schemas.card import RMSD_CONVENTIONS
from schemas.configs import RMSD_SPACING
from schemas.loading.rows import Place

Floats = NDArray[np.float64]

ROUNDING = 0.0002
"""Å. Four decimals move an atom by under 0.00009, and so an RMSD by under twice that."""
CLOSEST_ALLOWED = RMSD_SPACING - ROUNDING
MAX_COMPARED = 200
"""Conformers of one row, ten times the card's limit; the pairs grow with the square."""
BIN_WIDTH, BINS = 0.025, 80
NOISE_RANGE = (0.07, 0.11)
"""Å, around the card's 'about 0.09'."""


def _distances(convention: str, batch: Batch, row: int, conformers: Floats) -> Floats:
    if convention == "raw":
        return rmsd.raw(conformers)
    if convention == "superposed":
        return rmsd.superposed(conformers)
    orders = automorphisms(batch.structure(batch.typical[row]).without_hydrogens())
    return rmsd.superposed_matrix(conformers, orders)


def _to_earlier(distances: Floats) -> Floats:
    return np.where(np.tri(len(distances), k=-1, dtype=np.bool_), distances, np.inf)


@check(
    "chirality.rmsd",
    Stage.BATCH,
    unit="rows",
    claim="Any two conformers of a stereoisomer are more than 0.350 Å apart, by heavy-atom RMSD.",
    errors={"too-close": "A conformer was stored twice, or the filter used another RMSD or threshold."},
    warnings={"not-compared": "The row has too many conformers or symmetries, or RDKit cannot sanitise it."},
)
def check_conformers_are_spaced(batch: Batch, out: Tally) -> None:
    convention, judged, closest = batch.context.card.rmsd, np.ones(len(batch.rows), np.bool_), []
    for row in np.flatnonzero(np.diff(batch.starts) > 1).tolist():
        blocks = batch.usable_blocks(row)
        if len(blocks) < 2:
            continue
        conformers = np.stack([batch.blocks.heavy_xyz(block) for block in blocks])
        try:
            if len(blocks) > MAX_COMPARED or not conformers.size:
                raise TooSymmetric(f"it has {len(blocks)} conformers of {conformers.shape[1]} heavy atoms")
            distances = _to_earlier(_distances(convention, batch, row, conformers))
        except (TooSymmetric, Unlabelled) as error:
            place, judged[row] = batch.rows.place(row), False
            out.report("not-compared", f"its conformers were not compared: {error}", place)
            out.miss(1, "some rows could not be compared", Target(out.id, "not-compared", place.key))
            continue
        closest.append(float(distances.min()))
        if closest[-1] <= CLOSEST_ALLOWED:
            _report_close_pairs(batch, out, row, blocks, conformers)
    batch.count_rows(out, judged)
    out.add(
        "closest",
        np.bincount(np.minimum(np.divide(closest, BIN_WIDTH), BINS - 1).astype(int), minlength=BINS),
    )
    out.add("least", [min(closest)] if closest else [])


def _report_close_pairs(batch: Batch, out: Tally, row: int, blocks: list[int], conformers: Floats) -> None:
    matrices = {}
    for convention in RMSD_CONVENTIONS:
        try:
            matrices[convention] = _to_earlier(_distances(convention, batch, row, conformers))
        except (TooSymmetric, Unlabelled):
            continue
    chosen = batch.context.card.rmsd
    for later in np.flatnonzero(matrices[chosen].min(axis=1) <= CLOSEST_ALLOWED).tolist():
        earlier = int(matrices[chosen][later].argmin())
        values = {name: f"{matrix[later, earlier]:.4f}" for name, matrix in matrices.items()}
        others = ", ".join(
            f"{name} {values.get(name, 'unknown')}" for name in RMSD_CONVENTIONS if name != chosen
        )
        message = (
            f"it is {values[chosen]} Å from conformer {batch.conformer(blocks[earlier])} ({chosen}; "
            f"{others}), "
            f"but must be more than {RMSD_SPACING:.3f}"
        )
        batch.report(out, "too-close", message, blocks[later], other=blocks[earlier])
        out.add(
            "too_close",
            Counter(name for name, matrix in matrices.items() if matrix[later].min() <= CLOSEST_ALLOWED),
        )


@step(["chirality.rmsd"], Stage.FINISH)
def summarise_spacing(context: Context, out: Tally) -> None:
    if out.sums.get("least"):
        out.measurements |= {
            "convention": context.card.rmsd,
            "least_rmsd": min(out.sums["least"]),
            "closest_pair_histogram": {"bin_width": BIN_WIDTH, "rows": out.sums["closest"].tolist()},
        }
    # raw ≥ superposed ≥ symmetric, so only a looser convention can hold where this one fails.
    looser = {"symmetric": ("superposed", "raw"), "superposed": ("raw",), "raw": ()}[context.card.rmsd]
    too_close = out.sums.get("too_close")
    if too_close and (holds := [name for name in looser if not too_close[name]]):
        out.notes.append(
            f"The spacing would hold under the {holds[0]} RMSD; "
            f'if that was the filter, set rmsd = "{holds[0]}" in the card file.'
        )


@check(
    "chirality.rigid",
    Stage.BATCH,
    unit="rows",
    claim="A stereoisomer with no rotatable bond has exactly one conformer.",
    errors={"several-conformers": "Conformers came from another generator, or from far more noise."},
)
def check_rigid_molecules_have_one_conformer(batch: Batch, out: Tally) -> None:
    batch.count_rows(out)
    sizes = np.diff(batch.starts)
    for row in np.flatnonzero((sizes > 1) & (batch.typical != NONE)).tolist():
        blocks = batch.usable_blocks(row)
        if not any(
            has_rotatable_bond(batch.blocks.elements(block), batch.blocks.bonds(block)) for block in blocks
        ):
            message = (
                f"it has {sizes[row]} conformers, but no acyclic single bond between two non-terminal "
                "heavy atoms"
            )
            out.report(
                "several-conformers",
                message,
                batch.rows.place(row),
                depict=partial(batch.depiction, blocks[0]),
            )


@check(
    "chirality.noise",
    Stage.BATCH,
    unit="rows",
    claim="Atoms carry Gaussian noise of about 0.09 Å, as the scatter of bond lengths within rows shows.",
    warnings={"sigma": "The conformers were optimised afterwards, or made by another recipe."},
    gathers=True,
)
def gather_bond_length_scatter(batch: Batch, out: Tally) -> None:
    batch.count_rows(out)
    squares, freedom = bond_length_scatter(
        batch.blocks.molecules, batch.starts, batch.typical, batch.like_typical
    )
    out.add("squares", squares)
    out.add("freedom", freedom)


@step(["chirality.noise"], Stage.FINISH)
def check_noise_is_the_cards(_: Context, out: Tally) -> None:
    if not out.sums.get("freedom"):
        if not out.unexamined and out.examined:
            out.examined, out.omission = 0, Omission(False, "no row has two conformers to compare")
        return
    # A bond's length takes the noise of both its atoms.
    sigma = out.measurements["sigma"] = math.sqrt(out.sums["squares"] / out.sums["freedom"] / 2)
    low, high = NOISE_RANGE
    if not low <= sigma <= high:
        message = (
            f"bond lengths imply a noise of {sigma:.3f} Å, outside {low} to {high}; the card says about 0.09"
        )
        out.report("sigma", message, Place("chirality"))
