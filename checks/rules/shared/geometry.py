"""`<config>.geometry`: the molecules are physically possible, within limits that fit the config's recipe."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.rules.shared.shape_rules import SEVERITIES, SITE_RULES, apart_from, measure_shapes, named
from molblocks.geometry import SCALE_RANGE, Limits, with_guessed_bonds
from molblocks.valence import ValenceFault, Valences
from schemas.validation.columns import Integers, Mask

Unbonded = Literal["warn", "guess", "accept lone atoms"]

RELAXED = Limits(bond=(0.65, 1.50), bond_to_hydrogen=(0.65, 1.50))
"""The limits for relaxed geometries. Bond ratios are 0.79 to 1.03 in xTB scans, and 0.79 to 1.32 in rMD17."""
SHAPED = RELAXED._replace(judges_shape=True)
"""The limits for torsion scans, and for any file of conformers."""
NOISY = Limits(bond=(0.35, 1.60), bond_to_hydrogen=(0.30, 1.80))
"""The limits for conformers with the card's noise.

That noise gives bond ratios of 0.49 to 1.44, and of 0.47 to 1.64 to hydrogen. Contacts have no limit, because
the card's random torsions make real clashes.
"""
UNITS = {"Bohr": 1.8897, "nm": 0.1, "pm": 100.0}
USUAL_MEDIAN = (0.85, 1.2)
BIN_WIDTH, BINS = 0.025, 88


@dataclass
class Ratios(Totals):
    """Histograms of the ratio of each conformer's shortest bond, and of its longest."""

    shortest: Integers = field(default_factory=lambda: np.zeros(BINS, np.int64))
    longest: Integers = field(default_factory=lambda: np.zeros(BINS, np.int64))


def geometry_check(
    kind: str, limits: Limits, *, unit: str = "conformers", unbonded: Unbonded = "warn"
) -> Check[Ratios]:
    """Declare a kind's geometry check. `unbonded` says what to make of a block that has no bonds."""
    shapes = "angles, rings and double bonds have a possible shape, and no atoms clash."
    return Check(
        f"{kind}.geometry",
        claim="Coordinates are in Å, bonds have a possible length and valence, "
        + (shapes if limits.judges_shape else "and no atoms share a point."),
        unit=unit,
        errors={"scale": "The coordinates are in another unit, or in another order than their atoms."},
        warnings={
            "bond-length": "An optimisation tore the molecule, hydrogens were added without coordinates, "
            "or atoms were reordered without their bonds.",
            **{code: rule.cause for code, rule in SITE_RULES.items() if limits.judges_shape},
            "clash": "Fragments overlap, a chain folded into itself, or an atom was placed on another.",
            "valence": "Bond orders were guessed from the geometry, or a charge or an aromatic "
            "ring's hydrogen was lost.",
            "no-bonds": "The block was written from coordinates alone, so its geometry cannot be judged.",
        },
        widespread=("bond-length", "valence"),
        worst=SEVERITIES,
        totals=Ratios,
        batch_step=partial(check_molecules_are_possible, limits, unbonded),
        end_step=partial(_measure_margins, limits),
    )


def check_molecules_are_possible(
    limits: Limits, unbonded: Unbonded, batch: Batch, out: Recorder[Ratios]
) -> None:
    report_impossible_molecules(limits, unbonded, batch, out)


def report_impossible_molecules(
    limits: Limits, unbonded: Unbonded, batch: Batch, out: Recorder[Ratios]
) -> tuple[Mask, Valences]:
    """Report each rule that a conformer breaks. If its scale is wrong, that stands for them all.

    Return a mask of the blocks that further rules can judge, and the valences of all.
    """
    molecules = batch.blocks.molecules
    if unbonded == "guess":
        molecules = with_guessed_bonds(molecules)
    bonds, valences, rules = measure_shapes(batch.blocks, molecules, limits)
    judged, misscaled = np.isfinite(bonds.longest), np.isfinite(bonds.wrong_scale)
    out.totals.add(Ratios(*(_histogram(ratios[judged]) for ratios in (bonds.shortest, bonds.longest))))
    if unbonded == "accept lone atoms":
        for block in np.flatnonzero(molecules.ok & ~judged).tolist():
            charges = valences.charges[molecules.atom_start[block] : molecules.atom_start[block + 1]]
            judged[block] = len(charges) == 1 or charges.all()
    out.count_examined(np.count_nonzero(judged))
    out.count_at_risk(batch.rows_with(judged))
    batch.count_unexamined_blocks(out, ~molecules.ok)
    _report_unbonded(batch, out, molecules.ok & ~judged)
    for block in batch.needing_a_message(out, "scale", misscaled, bonds.wrong_scale):
        _report_scale(batch, out, block, bonds.wrong_scale[block])
    open_to_rules = judged & ~misscaled
    for code, rule in rules.items():
        for block in batch.needing_a_message(out, code, rule.is_broken & open_to_rules, rule.values):
            message, atoms = rule.describe(block)
            batch.report(out, code, message, block, atoms, value=rule.values[block])
        if not limits.judges_shape:
            # In a noisy config a clash is two atoms at one point. If a bond of the block is already reported,
            # the two have the same cause, such as hydrogens without coordinates, so one finding is enough.
            open_to_rules &= ~rule.is_broken
    _report_valences(batch, out, valences.faults)
    return judged & ~misscaled, valences


def _histogram(ratios: np.ndarray) -> Integers:
    return np.bincount(np.minimum(ratios / BIN_WIDTH, BINS - 1).astype(np.int64), minlength=BINS)


def _report_unbonded(batch: Batch, out: Recorder, unbonded: Mask) -> None:
    reason = "some MolBlocks have no bonds"
    for block in batch.needing_a_message(out, "no-bonds", unbonded):
        batch.report(out, "no-bonds", "it has no bonds", block)
    for block in np.flatnonzero(unbonded).tolist() if out.traces_gaps else ():
        out.count_unexamined(1, reason, batch.fault(out.id, "no-bonds", block))
    out.count_unexamined(0 if out.traces_gaps else np.count_nonzero(unbonded), reason)


def _report_scale(batch: Batch, out: Recorder, block: int, median: float) -> None:
    low, high = USUAL_MEDIAN
    unit = "".join(
        f"; it would be right in {name}" for name, size in UNITS.items() if low < median / size < high
    )
    message = (
        f"its median heavy-atom bond is {apart_from(SCALE_RANGE, median)} times the sum of covalent radii, "
        f"outside {SCALE_RANGE[0]} to {SCALE_RANGE[1]}{unit}"
    )
    # A structural formula has no scale, so a drawing would show a sound molecule.
    batch.report(out, "scale", message, block, value=median, is_drawn=False)


def _report_valences(batch: Batch, out: Recorder, faults: dict[int, ValenceFault]) -> None:
    """Report the blocks that RDKit cannot sanitise.

    In a release, a row's conformers with one fault share a finding. Elsewhere each has its own verdict.
    """
    marked = np.zeros(len(batch.blocks), np.bool_)
    firsts = {(batch.owners[block], fault): block for block, fault in reversed(faults.items())}
    marked[list(faults if batch.traits.any_conformer else firsts.values())] = True
    for block in batch.needing_a_message(out, "valence", marked):
        atoms, problem, order = faults[block]
        batch.report(
            out, "valence", f"{named(batch.blocks, block, atoms)} {problem}", block, atoms, value=order
        )


def _measure_margins(limits: Limits, gathered: Gathered[Ratios], out: Recorder) -> None:
    if gathered.totals.longest.any():
        histogram = {
            "bin_width": BIN_WIDTH,
            "shortest": gathered.totals.shortest.tolist(),
            "longest": gathered.totals.longest.tolist(),
            "limits": [
                min(limits.bond[0], limits.bond_to_hydrogen[0]),
                max(limits.bond[1], limits.bond_to_hydrogen[1]),
            ],
        }
        out.measure("bond_ratio_histogram", histogram)
