"""Helpers for the checks of trajectories, which treat each molecule's rows separately."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from checks.engine.batch import Batch
from checks.engine.context import Context
from molblocks.elements import atomic_numbers
from schemas.dataset import RMD17_ATOMS
from schemas.loading.rows import Rows
from schemas.validation.columns import Integers, Mask, to_mask

Floats = NDArray[np.float64]


def atoms_of(context: Context) -> dict[str, str]:
    """Return the element symbols of each molecule of rMD17 and of the card file, in atom order."""
    return RMD17_ATOMS | dict(context.card.shape.molecules)


def molecules_in(batch: Batch) -> Iterator[tuple[str, Mask]]:
    """Yield each known molecule in the batch, with a mask of its rows. Unknown names are reported
    elsewhere.
    """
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
