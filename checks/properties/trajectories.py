"""Frames and energies: against each other, and against rMD17."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from checks.context import Context
from checks.declaration import Omission, Stage, check, step
from checks.properties.structures import BLOCK_ERRORS, BLOCK_WARNINGS, report_faulty_blocks, symbols
from checks.subjects import Batch
from checks.tally import Tally
from schemas.configs import ATOM_ORDER, MOL_TYPES, NUCLEAR_CHARGES
from schemas.loading.parts import read_narrow
from schemas.loading.rows import Mask, Place, Rows
from schemas.precision import precision_of
from schemas.rules.values import is_among
from schemas.sources.rmd17 import Reference

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

COORDINATE_TOLERANCE = 5e-5 + 1e-9
"""Å. A value that ends in 5 at the fifth decimal is a hair over 5e-5 from its text, in floating point."""
UNITS = {"eV": 0.0433641, "hartree": 0.00159360, "kJ/mol": 4.184, "meV": 43.3641}
"""Per kcal/mol."""
SPACING_WINDOW, SPACING_BINS = 0.25, 128
"""kcal/mol. Float32 steps at rMD17's magnitudes are 1/128 to 1/32."""


def _molecules(rows: Rows) -> Iterator[tuple[str, Mask]]:
    for mol_type in rows.column("mol_type").unique().to_pylist():
        if mol_type in MOL_TYPES:
            yield mol_type, is_among(rows, "mol_type", [mol_type])


def _frames_with_right_atoms(batch: Batch, mol_type: str, among: Mask) -> tuple[Indices, Indices]:
    """Those frames, and for each the positions of its atoms in the batch."""
    molecules, charges = batch.blocks.molecules, np.array(NUCLEAR_CHARGES[mol_type])
    frames = np.flatnonzero(among & molecules.ok & (np.diff(molecules.atom_start) == len(charges)))
    atoms = molecules.atom_start[frames, None] + np.arange(len(charges))
    right = (molecules.elements[atoms] == charges).all(axis=1)
    return frames[right], atoms[right]


@check(
    "traj_frames.molblocks",
    Stage.BATCH,
    unit="rows",
    claim="Each frame is one well-formed V2000 block with 3D coordinates and all atoms in rMD17's order.",
    errors=BLOCK_ERRORS
    | {"atoms-differ": "Hydrogens were removed, atoms renumbered, or molecules mixed up."},
    warnings=BLOCK_WARNINGS,
)
def check_frames_have_rmd17s_atoms(batch: Batch, out: Tally) -> None:
    report_faulty_blocks(batch, out)
    for mol_type, among in _molecules(batch.rows):
        wrong = among & batch.blocks.ok
        wrong[_frames_with_right_atoms(batch, mol_type, among)[0]] = False
        for row in np.flatnonzero(wrong).tolist():
            found = "".join(symbols(batch.blocks.elements(row)))
            batch.report(
                out, "atoms-differ", f"its atoms are {found:.80}, but rMD17's are {ATOM_ORDER[mol_type]}", row
            )


def _without_reference(context: Context) -> Omission | None:
    return None if context.reference else Omission(True, "no rMD17 reference was named (--rmd17)")


def _with_reference(batch: Batch, out: Tally) -> Iterator[tuple[str, Mask, Reference]]:
    """The molecules that can be compared. The rows of the others are counted as unexamined."""
    reference = batch.context.reference
    assert reference is not None
    out.miss(
        np.count_nonzero(~is_among(batch.rows, "mol_type", MOL_TYPES)), "some rows name no rMD17 molecule"
    )
    for mol_type, among in _molecules(batch.rows):
        if mol_type in reference.frames:
            yield mol_type, among, reference
        elif mol_type in reference.problems:
            out.cannot_run(reference.problems[mol_type])
            out.miss(np.count_nonzero(among), "the reference is bad")
        else:
            out.miss(np.count_nonzero(among), f"the reference has no {mol_type}.npz")


@check(
    "traj_frames.rmd17",
    Stage.BATCH,
    unit="rows",
    claim="Each frame's coordinates are within 5e-5 Å of rMD17's.",
    errors={
        "coordinates-differ": "Frames were reordered, centred, aligned, or rounded once more.",
        "no-such-frame": "`frame_idx` holds something else, such as rMD17's `old_indices`.",
    },
    unless=_without_reference,
)
def check_coordinates_are_rmd17s(batch: Batch, out: Tally) -> None:
    indices, numbered = batch.rows.integers("frame_idx"), batch.rows.present("frame_idx")
    for mol_type, among, reference in _with_reference(batch, out):
        out.miss(np.count_nonzero(among & ~numbered), "some rows have no frame_idx")
        left = among & numbered
        rows, atoms = _frames_with_right_atoms(batch, mol_type, left)
        left[rows] = False
        batch.miss_blocks(out, left)
        out.examine(len(rows))
        frames = reference.frames[mol_type]
        exists = (indices[rows] >= 0) & (indices[rows] < frames)
        for row in rows[~exists].tolist():
            batch.report(
                out, "no-such-frame", f"frame_idx is {indices[row]}, but rMD17 has {frames:,} frames", row
            )
        rows, ours = rows[exists], batch.blocks.molecules.xyz.take(atoms[exists], axis=0)
        theirs = np.asarray(reference.array(mol_type, "coords"))[indices[rows]]
        gaps = np.abs(ours - theirs)
        for at in np.flatnonzero(gaps.max(axis=(1, 2), initial=0) > COORDINATE_TOLERANCE).tolist():
            atom, axis = divmod(int(gaps[at].argmax()), 3)
            message = (
                f"{'xyz'[axis]} of atom {atom} is {ours[at, atom, axis]:.4f}, but rMD17 has "
                f"{theirs[at, atom, axis]:.6f} ({gaps[at, atom, axis]:.2g} Å off)"
            )
            batch.report(out, "coordinates-differ", message, int(rows[at]), [atom])


def _without_frames(context: Context) -> Omission | None:
    if "traj_frames" not in context.configs:
        return Omission(False, "traj_frames was left out by --config")
    frames = context.source.configs.get("traj_frames")
    reason = frames.shortfall if frames else "the source has no traj_frames"
    return Omission(True, reason) if reason else None


@check(
    "traj_energies.frames",
    Stage.RELEASE,
    unit="molecules",
    claim="`traj_energies` has the molecules and frame counts of `traj_frames`.",
    errors={
        "count-differs": "Frames were dropped from, or added to, one of the two configs.",
        "no-frames": "A molecule was dropped from `traj_frames`.",
        "no-energies": "A molecule was dropped from `traj_energies`.",
    },
    unless=_without_frames,
)
def check_each_frame_has_an_energy(context: Context, out: Tally) -> None:
    configs = context.source.configs
    (energies, lost), (frames, lost_frames) = (
        read_narrow(configs["traj_energies"]),
        read_narrow(configs["traj_frames"]),
    )
    named = all(is_among(rows, "mol_type", MOL_TYPES).all() for rows in (energies, frames))
    if lost or lost_frames or configs["traj_energies"].shortfall or not named:
        out.miss(max(len(energies), 1), "some rows cannot be read, or name no rMD17 molecule")
        return
    counts = {
        entry["values"]: entry["counts"] for entry in frames.column("mol_type").value_counts().to_pylist()
    }
    molecules = energies.column("mol_type").to_pylist()
    for row, (mol_type, stated) in enumerate(
        zip(molecules, energies.column("n_frames").to_pylist(), strict=True)
    ):
        if stated is None:
            out.miss(1, "some rows have no n_frames")
            continue
        out.examine(1)
        if mol_type not in counts:
            out.report("no-frames", f"traj_frames has no rows of {mol_type}", energies.place(row))
        elif counts[mol_type] != stated:
            message = f"n_frames is {stated:,}, but traj_frames has {counts[mol_type]:,} rows of {mol_type}"
            out.report("count-differs", message, energies.place(row))
    for mol_type in (mol_type for mol_type in counts if mol_type not in molecules):
        out.examine(1)
        message = f"traj_frames has {counts[mol_type]:,} rows of {mol_type}, but traj_energies has none"
        out.report("no-energies", message, Place("traj_energies", key=mol_type))


def _energies(rows: Rows, row: int) -> Floats:
    values = rows.column("energies")[row].values
    return np.array([] if values is None else values.to_numpy(zero_copy_only=False), np.float64)


@check(
    "traj_energies.rmd17",
    Stage.BATCH,
    unit="rows",
    claim="The energies equal rMD17's, bit for bit.",
    errors={
        "float32-cast": "This is revision 40c6cfa or earlier, or current data that other code cast "
        "to float32.",
        "other-unit": "The energies were converted from kcal/mol.",
        "shifted": "A mean or a minimum was subtracted.",
        "reordered": "The energies were sorted or shuffled apart from the frames.",
        "old-energies": "rMD17's `old_energies`, those of the original MD17, were taken for `energies`.",
        "length-differs": "Frames were dropped or added.",
        "values-differ": "Values were edited, rounded, or passed through text.",
    },
    unless=_without_reference,
)
def check_energies_are_rmd17s(batch: Batch, out: Tally) -> None:
    rows, present = batch.rows, batch.rows.present("energies")
    for mol_type, among, reference in _with_reference(batch, out):
        out.miss(np.count_nonzero(among & ~present), "some rows have no energies")
        theirs = np.asarray(reference.array(mol_type, "energies"))
        for row in np.flatnonzero(among & present).tolist():
            out.examine(1)
            ours = _energies(rows, row)
            if len(ours) != len(theirs):
                message = f"it has {len(ours):,} energies, but rMD17 has {len(theirs):,}"
                out.report("length-differs", message, rows.place(row))
            elif len(unequal := np.flatnonzero(ours.view(np.uint64) != theirs.view(np.uint64))):
                code, cause = _how_they_differ(ours, theirs, reference.array(mol_type, "old_energies"))
                first = int(unequal[0])
                values = f"it is {float(ours[first])!r}, but rMD17 has {float(theirs[first])!r}"
                out.report(
                    code, f"{values}; {len(unequal):,} of {len(ours):,} differ{cause}", rows.place(row), first
                )


def _how_they_differ(ours: Floats, theirs: Floats, old: Floats | None) -> tuple[str, str]:
    if np.array_equal(ours, theirs.astype(np.float32)):
        return "float32-cast", ": they are rMD17's, cast to float32"
    if old is not None and (np.array_equal(ours, old) or np.array_equal(ours, old.astype(np.float32))):
        return "old-energies", ": they are rMD17's old_energies"
    if np.array_equal(np.sort(ours), np.sort(theirs)):
        return "reordered", ": they are rMD17's, in another order"
    with np.errstate(all="ignore"):
        shifts, factors = ours - theirs, ours / theirs
        if len(ours) > 1 and np.ptp(shifts) < min(1e-6, 1e-3 * abs(shifts[0])):
            return "shifted", f": they are rMD17's, shifted by {shifts[0]:+.6g}"
        if len(ours) > 1 and np.ptp(factors) < 1e-6 * abs(factors[0]) and abs(factors[0] - 1) > 1e-3:
            unit = "".join(
                f" ({name})" for name, known in UNITS.items() if abs(factors[0] / known - 1) < 1e-4
            )
            return "other-unit", f": they are rMD17's times {factors[0]:.6g}{unit}"
    return "values-differ", ""


@step(["traj_energies.float64"], Stage.BATCH)
def measure_energy_spacing(batch: Batch, out: Tally) -> None:
    """The energies modulo a quarter: float64 values spread evenly, and float32 values fall on a comb."""
    for mol_type, among in _molecules(batch.rows):
        energies = _energies(batch.rows, int(among.argmax()))
        energies = energies[np.isfinite(energies)]
        if len(energies):
            precision = precision_of(energies)
            offsets = np.mod(energies, SPACING_WINDOW)
            out.measurements[mol_type] = {
                "energies": precision.count,
                "distinct": precision.distinct,
                "exact_float32": precision.exact_float32,
                "reduced": precision.is_reduced,
                "remainder_histogram": {
                    "modulus": SPACING_WINDOW,
                    "counts": np.histogram(offsets, SPACING_BINS, (0, SPACING_WINDOW))[0].tolist(),
                },
            }
