"""The four defects that can be planted in the sample, each at a seeded random row."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from checks.sample.draft import Draft
from checks.sample.recipes import Random, Row

FIRST_ATOM = 4
"""The line of a V2000 block that holds its first atom."""
Plant = Callable[[Draft, str, Random], int | None]
"""A function that edits one config of a draft, and returns the row that must get a finding, if any."""


def atom_count(block: str) -> int:
    return int(block.split("\n")[3][:3])


def coordinates(block: str) -> NDArray[np.float64]:
    lines = block.split("\n")[FIRST_ATOM : FIRST_ATOM + atom_count(block)]
    return np.array([[float(line[at : at + 10]) for at in (0, 10, 20)] for line in lines])


def with_coordinates(block: str, xyz: NDArray[np.float64]) -> str:
    lines = block.split("\n")
    for index, (x, y, z) in enumerate(xyz, FIRST_ATOM):
        lines[index] = f"{x:10.4f}{y:10.4f}{z:10.4f}{lines[index][30:]}"
    return "\n".join(lines)


def mirrored(block: str) -> str:
    return with_coordinates(block, coordinates(block) * [-1, 1, 1])


def pick(
    draft: Draft, config: str, rng: Random, where: Callable[[Row], object] = bool, first: int = 0
) -> tuple[int, Row]:
    """Choose a random row that satisfies `where`, from the row `first` on. Return its index and the row."""
    rows = draft.rows[config]
    index = int(rng.choice([index for index in range(first, len(rows)) if where(rows[index])]))
    return index, rows[index]


def edit_some_block(row: Row, rng: Random, edit: Callable[[str], str]) -> None:
    if "mol_block" in row:
        row["mol_block"] = edit(row["mol_block"])
    else:
        conformer = int(rng.integers(len(row["mol_blocks"])))
        row["mol_blocks"][conformer] = edit(row["mol_blocks"][conformer])


def has_several_conformers(row: Row) -> bool:
    return len(row["mol_blocks"]) > 2


def has_one_centre(row: Row) -> bool:
    """Say whether the row has exactly one centre, so that mirroring is sure to change its label."""
    return "_A" in row["key"] and ";" not in row["key"]


def mirror_a_conformer(draft: Draft, config: str, rng: Random) -> int:
    """A conformer is its mirror image."""
    index, row = pick(draft, config, rng, has_one_centre)
    edit_some_block(row, rng, mirrored)
    return index


def flip_a_label(draft: Draft, config: str, rng: Random) -> int:
    """A key has R for S, or S for R."""
    index, row = pick(draft, config, rng, lambda row: row["key"][-1] in "RS")
    row["key"] = row["key"][:-1] + {"R": "S", "S": "R"}[row["key"][-1]]
    return index


def repeat_a_conformer(draft: Draft, config: str, rng: Random) -> int:
    """A conformer is another one, turned and moved."""
    index, row = pick(draft, config, rng, has_several_conformers)
    original, copy = rng.choice(len(row["mol_blocks"]), 2, replace=False)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    block = row["mol_blocks"][original]
    xyz = coordinates(block) @ (rotation * np.sign(np.linalg.det(rotation))) + rng.normal(size=3)
    row["mol_blocks"][copy] = with_coordinates(block, xyz)
    return index


def cast_the_energies(draft: Draft, config: str, _: Random) -> int:
    """The energies are cast to float32, as in the legacy revision."""
    for row in draft.rows[config]:
        row["energies"] = np.array(row["energies"], np.float32).tolist()
    return 0


SAMPLE_FAULTS: dict[str, tuple[str, Plant]] = {
    "mirrored-conformer": ("chirality.cip", mirror_a_conformer),
    "flipped-label": ("chirality.cip", flip_a_label),
    "close-conformers": ("chirality.rmsd", repeat_a_conformer),
    "float32-energies": ("traj_energies.float64", cast_the_energies),
}
"""The check that finds each defect, and the function that plants it, by the defect's name."""
