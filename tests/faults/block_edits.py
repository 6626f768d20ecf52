"""Edits of the text of a MolBlock that RDKit wrote."""

from collections.abc import Callable

import numpy as np
from rdkit import Chem

from checks.sample.faults import FIRST_ATOM, atom_count, coordinates, with_coordinates


def overwritten(block: str, line: int, column: int, text: str) -> str:
    lines = block.split("\n")
    lines[line] = lines[line][:column] + text + lines[line][column + len(text) :]
    return "\n".join(lines)


def without_hydrogens(block: str) -> str:
    return str(Chem.MolToMolBlock(Chem.MolFromMolBlock(block)))


def with_loose_hydrogen(block: str) -> str:
    lines, atoms = block.split("\n"), atom_count(block)
    lines[3] = f"{atoms + 1:3}{lines[3][3:]}"
    lines.insert(FIRST_ATOM + atoms, f"{9.0:10.4f}{9.0:10.4f}{9.0:10.4f} H  {lines[FIRST_ATOM][34:]}")
    return "\n".join(lines)


def _in_some_coordinate(text: str) -> Callable[[str, np.random.Generator], str]:
    return lambda block, rng: overwritten(
        block, FIRST_ATOM + int(rng.integers(atom_count(block))), 10 * int(rng.integers(3)), text.rjust(10)
    )


def _without_a_line(block: str, rng: np.random.Generator) -> str:
    lines = block.split("\n")
    del lines[int(rng.integers(FIRST_ATOM, FIRST_ATOM + atom_count(block)))]
    return "\n".join(lines)


BREAKAGES: dict[str, Callable[[str, np.random.Generator], str]] = {
    "nan": _in_some_coordinate("nan"),
    "two points": _in_some_coordinate("1.2.3"),
    "decimal comma": _in_some_coordinate("1,5000"),
    "two signs": _in_some_coordinate("--1.0000"),
    "blank coordinate": _in_some_coordinate(""),
    "cut short": lambda block, rng: block[: int(rng.integers(len(block) - 2))],
    "stripped": lambda block, _: block.strip(),
    "lost line": _without_a_line,
    "second molecule": lambda block, _: block + block,
    "record end": lambda block, _: f"{block}$$$$\n",
    "flat": lambda block, _: with_coordinates(block, coordinates(block) * [1, 1, 0]),
    "placeholder": lambda block, rng: overwritten(
        block, FIRST_ATOM + int(rng.integers(atom_count(block))), 31, "R  "
    ),
    "bond type": lambda block, _: overwritten(block, FIRST_ATOM + atom_count(block), 6, "  9"),
    "bond to nowhere": lambda block, _: overwritten(block, FIRST_ATOM + atom_count(block), 3, "999"),
    "v3000": lambda block, _: str(Chem.MolToV3KMolBlock(Chem.MolFromMolBlock(block, removeHs=False))),
    "no atoms": lambda *_: str(Chem.MolToMolBlock(Chem.Mol())),
}
