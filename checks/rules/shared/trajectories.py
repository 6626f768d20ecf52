"""Helpers for the checks of trajectories, which treat each molecule's rows separately."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from checks.engine.batch import Batch
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from molblocks.blocks import Floats
from molblocks.elements import atomic_numbers
from schemas.dataset import MOL_TYPES, RMD17_ATOMS
from schemas.loading.rows import Rows
from schemas.sources.rmd17.reference import Reference
from schemas.validation.columns import Integers, Mask, to_mask


def atoms_of(context: Context) -> dict[str, str]:
    """Return the element symbols of each molecule of rMD17 and of the card file, in atom order."""
    return RMD17_ATOMS | dict(context.card.shape.molecules)


def molecules_in(batch: Batch) -> Iterator[tuple[str, Mask]]:
    """Yield each known molecule with a mask of its rows. Unknown names are reported elsewhere."""
    names, known = batch.rows.column("mol_type"), atoms_of(batch.context)
    return ((name, to_mask(pc.equal(names, name))) for name in names.unique().to_pylist() if name in known)


def frames_with_right_atoms(batch: Batch, mol_type: str, among: Mask) -> tuple[Integers, Integers]:
    """Return the frames among these that have the molecule's atoms, and the indices of their atoms."""
    molecules, charges = batch.blocks.molecules, np.array(atomic_numbers(atoms_of(batch.context)[mol_type]))
    frames = np.flatnonzero(among & molecules.ok & (np.diff(molecules.atom_start) == len(charges)))
    atoms = molecules.atom_start[frames, None] + np.arange(len(charges))
    right = (molecules.elements[atoms] == charges).all(axis=1)
    return frames[right], atoms[right]


def energies_of(rows: Rows, row: int) -> Floats:
    values = rows.column("energies")[row].values
    return np.array([] if values is None else values.to_numpy(zero_copy_only=False), np.float64)


NO_REFERENCE = "no rMD17 reference was named (--rmd17)"
NOT_IN_RMD17 = skipped("rMD17 does not have the molecules that the card file declares")


def without_reference(context: Context, config: str) -> WhyNotRun | None:
    """Say why a config cannot be compared with rMD17, if that is known before its rows are read."""
    may_be_declared = context.card.shape.molecules and not context.source.configs[config].shortfall
    return None if context.reference or may_be_declared else _no_reference(context)


def _no_reference(context: Context) -> WhyNotRun:
    return WhyNotRun(NO_REFERENCE, lacks_input=context.require_complete)


def names_of_molecules(context: Context, config: str) -> Needs:
    return Needs(index=() if context.reference else [config])


def say_if_a_reference_is_missed(gathered: Gathered, out: Recorder) -> None:
    """Explain a run that has no reference. The molecules that a card file declares need none."""
    if not gathered.context.reference:
        rows, lost = gathered.index(out.check.subject)
        are_declared = set(rows.value_counts("mol_type")) <= set(dict(gathered.context.card.shape.molecules))
        out.skip(NOT_IN_RMD17 if are_declared and not lost else _no_reference(gathered.context))


def molecules_with_reference(batch: Batch, out: Recorder) -> Iterator[tuple[str, Mask, Reference]]:
    """Yield each molecule that can be compared, with its rows. Count the other rows as unexamined."""
    reference, molecules = batch.context.reference, dict(molecules_in(batch))
    if reference is None:
        return
    known = sum(map(np.count_nonzero, molecules.values()))
    out.count_unexamined(len(batch.rows) - known, "some rows name no known molecule")
    for mol_type, among in molecules.items():
        if mol_type not in MOL_TYPES:
            out.skip(NOT_IN_RMD17)
        elif mol_type in reference.frames:
            yield mol_type, among, reference
        elif mol_type in reference.problems:
            out.cannot_run(reference.problems[mol_type])
            out.count_unexamined(np.count_nonzero(among), "some molecules have no usable reference")
        else:
            out.count_unexamined(np.count_nonzero(among), f"the reference has no {mol_type}.npz")
