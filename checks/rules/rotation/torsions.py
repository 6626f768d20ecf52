"""`rotation.torsions`: the stated scan angles describe the conformers' coordinates."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.rules.shared.structures import count_compared_rows, skip_if_nothing_was_compared
from molblocks.blocks import Floats
from molblocks.torsions import DIRECT_GAP, closest_dihedral, fit_inter_ring_dihedrals
from schemas.loading.rows import Place
from schemas.validation.columns import Mask

TOLERANCE = 35.0
"""The largest gap, in degrees, that is allowed between a dihedral and its stated angle.

xtb's default restraint lets a valid scan lag by 32°, while shuffled angles stray 136° or more.
"""
GRID_STEP, GRID_TOLERANCE = 2.5, 0.01
SMALLEST_SIGN_GAP = 0.25
"""A file is reported only if its share of negative scans is further than this from a typical file's."""
SIGN_STANDARD_ERRORS = 4
"""That gap must also exceed this many standard errors, so that no small file is reported by chance."""
FEWEST_SCANS, FEW_DIRECT, MOST_DIRECT = 10, 0.3, 0.5
"""The fewest scans by which a file is judged, and the shares of direct scans that count as few and most.

In a direct scan, a dihedral equals `torsion_deg` itself. Between 69% and 89% of real xTB scans are direct,
but 6% or less of misaligned ones.
"""


@dataclass
class _Angles(Totals):
    finite: int = 0
    on_grid: int = 0
    rows_in_radians: int = 0
    scans: int = 0
    """The number of rows with an inter-ring bond and two or more conformers."""
    direct_scans: int = 0
    signed_rows: int = 0
    """The number of rows whose scan shows the sign of `torsion_deg`."""
    negative_rows: int = 0
    """The number of rows whose dihedral shrinks as `torsion_deg` grows."""


TORSIONS = Check(
    "rotation.torsions",
    unit="rows",
    claim="Some dihedral about an inter-ring bond follows `torsion_deg` within 35°, up to sign and a "
    "constant, and often equals it. The files agree on the sign.",
    warnings={
        "not-followed": "The angles and the conformers were reordered apart, or the angles are in radians.",
        "no-inter-ring-bond": "The molecule is no bi-aryl, or its bonds were perceived wrongly.",
        "sign-differs": "This file's angles were negated, or its conformers were mirrored.",
        "not-the-dihedral": "The angles were reversed or shifted against the conformers, or count from "
        "another zero. This is an error if another file's angles are the dihedrals.",
    },
    widespread=("not-followed", "no-inter-ring-bond"),
    worst={"sign-differs": lambda share: np.abs(share - 0.5)},
    totals=_Angles,
)


@TORSIONS.on_batch
def check_angles_describe_the_conformers(batch: Batch, out: Recorder[_Angles]) -> None:
    angles, counted = _read_angles(batch, out)
    fit_scans = partial(fit_inter_ring_dihedrals, batch.blocks.molecules, batch.starts, batch.typical)
    fit = fit_scans(counted, angles, TOLERANCE)
    has_no_bond = np.isinf(fit.misfit)
    is_scan = np.bincount(batch.owners[counted], minlength=len(batch.rows)) > 1
    out.count_at_risk(np.count_nonzero(is_scan | has_no_bond))
    out.totals.scans += int(np.count_nonzero(is_scan & ~has_no_bond))
    out.totals.direct_scans += int(np.count_nonzero(is_scan & fit.is_direct))
    out.totals.signed_rows += int(np.count_nonzero(fit.sign))
    out.totals.negative_rows += int(np.count_nonzero(fit.sign < 0))

    rows = np.flatnonzero(has_no_bond)
    for position in out.needing_a_message("no-inter-ring-bond", rows, batch.rows.place):
        row = int(rows[position])
        place, depict = batch.rows.place(row), partial(batch.depiction, batch.typical[row])
        out.report("no-inter-ring-bond", "no acyclic bond joins two rings", place, depict=depict)
    strays = (fit.misfit > TOLERANCE) & ~has_no_bond
    if not strays.any():
        return
    in_radians = strays.copy()
    in_radians[batch.owners[np.abs(angles) > 2 * np.pi]] = False
    in_radians &= (
        fit_scans(counted & in_radians[batch.owners], np.degrees(angles), TOLERANCE).misfit <= TOLERANCE
    )
    out.totals.rows_in_radians += int(np.count_nonzero(in_radians))
    rows = np.flatnonzero(strays)
    for position in out.needing_a_message("not-followed", rows, batch.rows.place, fit.misfit[rows]):
        row = int(rows[position])
        _report_stray_scan(batch, out, row, angles, fit.misfit[row], in_radians[row])


def _read_angles(batch: Batch, out: Recorder[_Angles]) -> tuple[Floats, Mask]:
    """Count the rows and angles. Return the stated angle of each block, and which blocks can be judged."""
    stated = batch.rows.lists("torsion_deg")
    values = stated.values.to_numpy(zero_copy_only=False)
    finite = np.isfinite(values)
    out.totals.finite += int(np.count_nonzero(finite))
    steps = values[finite] / GRID_STEP
    out.totals.on_grid += int(np.count_nonzero(np.abs(steps - np.rint(steps)) * GRID_STEP <= GRID_TOLERANCE))

    aligned = stated.lengths == np.diff(batch.starts)
    aligned[stated.owners[~finite]] = False
    count_compared_rows(batch, out, aligned & (stated.lengths > 1), aligned)
    out.count_unexamined(np.count_nonzero(~aligned), "some rows lack a finite angle for each conformer")
    angles = np.zeros(len(batch.blocks))
    angles[aligned[batch.owners]] = values[aligned[stated.owners]]
    return angles, batch.usable & aligned[batch.owners]


def _report_stray_scan(
    batch: Batch, out: Recorder[_Angles], row: int, angles: Floats, misfit: float, in_radians: bool
) -> None:
    """Report a row that does not follow its angles. If most of its conformers do, blame the furthest one."""
    blocks, model = np.array(batch.usable_blocks(row)), int(batch.typical[row])
    stated = np.degrees(angles[blocks]) if in_radians else angles[blocks]
    atoms, turned = closest_dihedral(batch.blocks.molecules, blocks, model, stated)
    name = f"the inter-ring dihedral of atoms {'-'.join(map(str, atoms))}"
    stray_count, conformer = int(np.count_nonzero(turned > TOLERANCE)), None
    if in_radians:
        message = f"torsion_deg is in radians: {name} follows it once it is converted to degrees"
    elif 0 < stray_count <= len(blocks) / 3:
        conformer, misfit = batch.conformer(blocks[np.argmax(turned)]), float(turned.max())
        message = (
            f"{name} is {misfit:.1f}° from where torsion_deg puts it; "
            f"{len(blocks) - stray_count} of the {len(blocks)} conformers are within {TOLERANCE:.0f}°"
        )
    else:
        message = (
            f"no inter-ring dihedral follows torsion_deg: the best strays {misfit:.1f}°, "
            f"and the limit is {TOLERANCE:.0f}°"
        )
    depict = partial(batch.depiction, model, atoms)
    out.report("not-followed", message, batch.rows.place(row), conformer, depict=depict, value=misfit)


@TORSIONS.at_end
def judge_the_files(gathered: Gathered[_Angles], out: Recorder) -> None:
    skip_if_nothing_was_compared(gathered, out)
    totals, files = gathered.totals, gathered.by_file()
    if totals.finite:
        out.measure("share_on_grid", totals.on_grid / totals.finite)
    if totals.rows_in_radians:
        out.note("Convert torsion_deg from radians to degrees.")
        out.explain_widespread("not-followed", f"in {totals.rows_in_radians:,}, the angles are in radians")
    if totals.scans:
        out.measure("share_direct", totals.direct_scans / totals.scans)
        _check_angles_are_dihedrals(
            {file: one for file, one in files.items() if one.scans >= FEWEST_SCANS}, out
        )
    if totals.signed_rows:
        negative = totals.negative_rows / totals.signed_rows
        out.measure("share_positive_sign", 1 - negative)
        out.measure("share_negative_sign", negative)
        _check_files_agree_on_the_sign({file: one for file, one in files.items() if one.signed_rows}, out)


def _check_angles_are_dihedrals(files: dict[str, _Angles], out: Recorder) -> None:
    """Report the files that have few direct scans.

    This is only a warning if no file has mostly direct scans, since the angles may then have another zero.
    """
    shares = {file: angles.direct_scans / angles.scans for file, angles in files.items()}
    sound = next((file for file in files if shares[file] > MOST_DIRECT), None)
    for file in (file for file in files if shares[file] < FEW_DIRECT):
        direct, scans = files[file].direct_scans, files[file].scans
        contrast = f"but in {shares[sound]:.0%} of those of {sound}" if sound else f"under {FEW_DIRECT:.0%}"
        message = (
            f"torsion_deg is within {DIRECT_GAP:.0f}° of an inter-ring dihedral in {direct:,} of its "
            f"{scans:,} scans, {contrast}"
        )
        out.report(
            "not-the-dihedral",
            message,
            Place(out.check.config, file),
            level="error" if sound else "warning",
            value=1 - shares[file],
            extent=(direct, scans),
        )


def _check_files_agree_on_the_sign(files: dict[str, _Angles], out: Recorder) -> None:
    shares = {file: angles.negative_rows / angles.signed_rows for file, angles in files.items()}
    # Files are compared with the median, because a faulty file would pull a mean towards itself.
    weights = [angles.signed_rows for angles in files.values()]
    usual = np.quantile(list(shares.values()), 0.5, weights=weights, method="inverted_cdf")
    for file, angles in files.items():
        largest_standard_error = 0.5 / np.sqrt(angles.signed_rows)
        if abs(shares[file] - usual) > max(SMALLEST_SIGN_GAP, SIGN_STANDARD_ERRORS * largest_standard_error):
            message = (
                f"the dihedral turns against torsion_deg in {angles.negative_rows:,} of its "
                f"{angles.signed_rows:,} scans that show a sign, "
                f"but in {usual:.0%} of those of a typical file"
            )
            place, extent = Place(out.check.config, file), (angles.negative_rows, angles.signed_rows)
            out.report("sign-differs", message, place, value=shares[file], extent=extent)
