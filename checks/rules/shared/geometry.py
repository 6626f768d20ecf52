"""`<config>.geometry`: the molecules are physically possible, within limits that fit the config's recipe."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.recorder import Recorder, Totals
from molblocks.blocks import HYDROGEN
from molblocks.elements import SYMBOLS
from molblocks.ensembles import NONE
from molblocks.geometry import (
    CONTACT_RADII,
    COVALENT_RADII,
    NON_METALS,
    ONE_POINT,
    SCALE_RANGE,
    Limits,
    find_clashes,
    measure_bonds,
    with_guessed_bonds,
)
from molblocks.valence import valence_faults
from schemas.validation.columns import Integers, Mask

Unbonded = Literal["warn", "guess", "accept lone atoms"]

RELAXED = Limits(bond=(0.65, 1.50), bond_to_hydrogen=(0.65, 1.50))
"""The limits for relaxed geometries. Bond ratios are 0.79 to 1.03 in xTB scans, and 0.79 to 1.32 in rMD17."""
SCANNED = RELAXED._replace(contact=0.5)
"""The limits for torsion scans. The closest contact that was seen in a valid scan had a ratio of 0.63."""
NOISY = Limits(bond=(0.35, 1.60), bond_to_hydrogen=(0.30, 1.80))
"""The limits for conformers with the card's noise.

That noise gives bond ratios of 0.49 to 1.44, and of 0.47 to 1.64 to hydrogen. Contacts have no limit, because
the card's random torsions make real clashes.
"""
UNITS = {"Bohr": 1.8897, "nm": 0.1, "pm": 100.0}
USUAL_MEDIAN = (0.85, 1.2)
BIN_WIDTH, BINS = 0.025, 88


@dataclass
class _Ratios(Totals):
    """Histograms of the ratio of each conformer's shortest bond, and of its longest."""

    shortest: Integers = field(default_factory=lambda: np.zeros(BINS, np.int64))
    longest: Integers = field(default_factory=lambda: np.zeros(BINS, np.int64))


def geometry_check(
    kind: str, limits: Limits, *, unit: str = "conformers", unbonded: Unbonded = "warn"
) -> Check[_Ratios]:
    """Declare a kind's geometry check. `unbonded` says what to make of a block that has no bonds."""
    return Check(
        f"{kind}.geometry",
        claim="Coordinates are in Å, bonds have a possible length and valence, and no atoms "
        + ("clash." if limits.contact else "share a point."),
        unit=unit,
        errors={"scale": "The coordinates are in another unit, or in another order than their atoms."},
        warnings={
            "bond-length": "An optimisation tore the molecule, hydrogens were added without coordinates, "
            "or atoms were reordered without their bonds.",
            "clash": "Fragments overlap, or an atom was placed on another.",
            "valence": "Bond orders were guessed from the geometry, or a charge or an aromatic "
            "ring's hydrogen was lost.",
            "no-bonds": "The block was written from coordinates alone, so its geometry cannot be judged.",
        },
        widespread=("bond-length", "valence"),
        totals=_Ratios,
        batch_step=partial(check_molecules_are_possible, limits, unbonded),
        end_step=partial(_measure_margins, limits),
    )


def check_molecules_are_possible(
    limits: Limits, unbonded: Unbonded, batch: Batch, out: Recorder[_Ratios]
) -> None:
    """Report one finding at most on a conformer's coordinates: `scale`, else `bond-length`, else `clash`."""
    molecules = batch.blocks.molecules
    if unbonded == "guess":
        molecules = with_guessed_bonds(molecules)
    bonds, clashes = measure_bonds(molecules, limits), find_clashes(molecules, limits.contact)
    judged, misscaled = np.isfinite(bonds.longest), np.isfinite(bonds.wrong_scale)
    has_bonds = judged.copy()
    if unbonded == "accept lone atoms":
        for block in np.flatnonzero(molecules.ok & ~has_bonds).tolist():
            judged[block] = _is_lone_atom_or_ions(batch, block)
    out.count_examined(np.count_nonzero(judged))
    out.rows_at_risk += batch.rows_with(judged)
    batch.count_unexamined_blocks(out, ~molecules.ok)
    _report_unbonded(batch, out, molecules.ok & ~judged)
    for block in batch.needing_a_message(out, "scale", misscaled):
        _report_scale(batch, out, block, bonds.wrong_scale[block])
    for block in batch.needing_a_message(out, "bond-length", (bonds.outside > 0) & ~misscaled):
        pair = molecules.bonds[molecules.bond_start[block] + bonds.worst[block], :2].astype(np.int64)
        _report_bond(batch, out, block, pair, bonds.outside[block], limits)
    for block in batch.needing_a_message(
        out, "clash", (clashes[:, 0] != NONE) & (bonds.outside == 0) & judged & ~misscaled
    ):
        _report_clash(batch, out, block, clashes[block], limits)
    _report_valences(batch, out)
    out.totals.add(_Ratios(*(_histogram(ratios[has_bonds]) for ratios in (bonds.shortest, bonds.longest))))


def _is_lone_atom_or_ions(batch: Batch, block: int) -> bool:
    if len(batch.blocks.elements(block)) == 1:
        return True
    return all(atom.GetFormalCharge() for atom in batch.structure(block).molecule.GetAtoms())


def _histogram(ratios: np.ndarray) -> Integers:
    return np.bincount(np.minimum(ratios / BIN_WIDTH, BINS - 1).astype(np.int64), minlength=BINS)


def _named(batch: Batch, block: int, atoms: Iterable[int]) -> str:
    """Name some atoms, as in `atoms 3 (C) and 7 (N)`. No atoms stand for the whole molecule."""
    names = [f"{atom} ({SYMBOLS[batch.blocks.elements(block)[atom]]})" for atom in atoms]
    if len(names) > 1:
        return f"atoms {', '.join(names[:-1])} and {names[-1]}"
    return f"atom {names[0]}" if names else "the molecule"


def _distance(batch: Batch, block: int, pair: Integers) -> float:
    return float(np.linalg.norm(np.subtract(*batch.blocks.xyz(block)[pair])))


def _report_unbonded(batch: Batch, out: Recorder, unbonded: Mask) -> None:
    reason = "some MolBlocks have no bonds"
    for block in batch.needing_a_message(out, "no-bonds", unbonded):
        batch.report(out, "no-bonds", "it has no bonds", block)
    for block in np.flatnonzero(unbonded).tolist() if batch.context.traces_gaps else ():
        out.count_unexamined(1, reason, batch.fault(out.id, "no-bonds", block))
    out.count_unexamined(0 if batch.context.traces_gaps else np.count_nonzero(unbonded), reason)


def _report_scale(batch: Batch, out: Recorder, block: int, median: float) -> None:
    low, high = USUAL_MEDIAN
    unit = "".join(
        f"; it would be right in {name}" for name, size in UNITS.items() if low < median / size < high
    )
    message = (
        f"its median heavy-atom bond is {median:.2f} times the sum of covalent radii, "
        f"outside {SCALE_RANGE[0]} to {SCALE_RANGE[1]}{unit}"
    )
    # A structural formula has no scale, so a drawing would show a sound molecule.
    batch.report(out, "scale", message, block, value=median, is_drawn=False)


def _report_bond(
    batch: Batch, out: Recorder, block: int, pair: Integers, outside: int, limits: Limits
) -> None:
    elements = batch.blocks.elements(block)
    length = _distance(batch, block, pair)
    ratio = length / COVALENT_RADII[elements[pair]].sum()
    low, high = limits.bond_to_hydrogen if HYDROGEN in elements[pair] else limits.bond
    message = (
        f"the bond of {_named(batch, block, pair)} is {length:.2f} Å long, {ratio:.2f} times the sum of "
        f"covalent radii, outside {low:.2f} to {high:.2f}"
    )
    if outside > 1:
        message += f" (the worst of {outside})"
    hydrogens = batch.blocks.xyz(block)[elements == HYDROGEN]
    if (together := (hydrogens[:, None] == hydrogens).all(axis=2).sum(axis=1).max(initial=0)) > 1:
        message += f"; {together} hydrogens sit at one point"
    batch.report(out, "bond-length", message, block, pair.tolist(), value=ratio)


def _report_clash(batch: Batch, out: Recorder, block: int, pair: Integers, limits: Limits) -> None:
    distance = _distance(batch, block, pair)
    elements = batch.blocks.elements(block)[pair]
    ratio = distance / CONTACT_RADII[elements].sum()
    radii = "van der Waals radii" if np.isin(elements, NON_METALS).all() else "radii (covalent for a metal)"
    apart = f"{distance:.2f} Å apart, {ratio:.2f} times the sum of {radii}, under {limits.contact}"
    apart = "at one point" if distance < 2 * ONE_POINT else apart
    message = f"{_named(batch, block, pair)} are not bonded, but {apart}"
    batch.report(out, "clash", message, block, pair.tolist(), value=ratio)


def _report_valences(batch: Batch, out: Recorder) -> None:
    """Report the blocks that RDKit cannot sanitise. A row's conformers with one fault share a finding."""
    faults, marked = valence_faults(batch.blocks), np.zeros(len(batch.blocks), np.bool_)
    firsts = {(batch.owners[block], fault): block for block, fault in reversed(faults.items())}
    marked[list(firsts.values())] = True
    for block in batch.needing_a_message(out, "valence", marked):
        atoms, problem, order = faults[block]
        batch.report(out, "valence", f"{_named(batch, block, atoms)} {problem}", block, atoms, value=order)


def _measure_margins(limits: Limits, _: Context, out: Recorder[_Ratios]) -> None:
    if out.totals.longest.any():
        out.measurements["bond_ratio_histogram"] = {
            "bin_width": BIN_WIDTH,
            "shortest": out.totals.shortest.tolist(),
            "longest": out.totals.longest.tolist(),
            "limits": [
                min(limits.bond[0], limits.bond_to_hydrogen[0]),
                max(limits.bond[1], limits.bond_to_hydrogen[1]),
            ],
        }
