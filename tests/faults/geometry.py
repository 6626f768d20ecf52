"""Defects that leave every MolBlock well-formed, but make the molecule impossible or another one."""

from collections.abc import Callable

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

from checks.sample import recipes
from checks.sample.draft import Draft
from checks.sample.faults import (
    FIRST_ATOM,
    Random,
    atom_count,
    coordinates,
    edit_some_block,
    pick,
    with_coordinates,
)
from checks.sample.recipes import Row
from molblocks.blocks import Floats
from molblocks.slow_grammar import read_for_queries, read_molecule
from tests.builders.distortions import lift
from tests.faults.block_edits import overwritten
from tests.faults.fault import WITH_BLOCKS, fault

RMD17 = ["traj_frames.rmd17"]
TERMINAL = Chem.MolFromSmarts("[D1]~[!D1]~[!#1]")
HEAVY_TERMINAL = Chem.MolFromSmarts("[D1]~*~*")
ON_A_TRIGONAL_ATOM = Chem.MolFromSmarts("[D1]~[#6X3](~*)~*")
HEAVY_BOND = Chem.MolFromSmarts("[!#1]~[!#1]")


def _first_molecule(row: Row) -> Chem.Mol:
    return read_for_queries(row.get("mol_block") or row["mol_blocks"][0])


def _moved(move: Callable[[Floats, Chem.Mol], Floats]) -> Callable[[str], str]:
    return lambda block: with_coordinates(block, move(coordinates(block), read_for_queries(block)))


def _edit_every_block(draft: Draft, config: str, edit: Callable[[str], str]) -> None:
    for row in draft.rows[config]:
        row["mol_blocks"] = list(map(edit, row["mol_blocks"]))


def _append(draft: Draft, config: str, row: Row) -> int:
    draft.rows[config].append(row)
    draft.recount(config)
    draft.settle_card()
    return len(draft.rows[config]) - 1


@fault("other-unit-{}", "{}.geometry", WITH_BLOCKS, also=RMD17, code="scale")
def _rescale(draft: Draft, config: str, rng: Random) -> int:
    """A conformer is in Bohr, nm or pm."""
    index, row = pick(
        draft, config, rng, lambda row: len(_first_molecule(row).GetSubstructMatches(HEAVY_BOND)) > 4
    )
    factors = [1.8897, 1.8897, 100]
    if config != "chirality":  # There, a conformer in nm could be reported as flat instead.
        factors.append(0.1)
    factor = rng.choice(factors)
    edit_some_block(row, rng, _moved(lambda xyz, _: (xyz - xyz.mean(axis=0)) * factor))
    return index


@fault("torn-bond-{}", "{}.geometry", WITH_BLOCKS, also=[*RMD17, "chirality.rmsd"], code="bond-length")
def _tear(draft: Draft, config: str, rng: Random) -> int:
    """A terminal atom is 4 Å from its neighbour (a warning)."""

    def pull(xyz: Floats, molecule: Chem.Mol) -> Floats:
        end, neighbour, _ = rng.choice(molecule.GetSubstructMatches(TERMINAL))
        xyz[end] = xyz[neighbour] + 4 * (xyz[end] - xyz[neighbour]) / np.linalg.norm(
            xyz[end] - xyz[neighbour]
        )
        return xyz

    index, row = pick(draft, config, rng, lambda row: _first_molecule(row).HasSubstructMatch(TERMINAL))
    edit_some_block(row, rng, _moved(pull))
    return index


@fault("clash", "rotation.geometry", code="clash")
def _fold(draft: Draft, config: str, rng: Random) -> int:
    """A substituent is folded onto the next atom of its ring (a warning)."""

    def fold(xyz: Floats, molecule: Chem.Mol) -> Floats:
        end, joint, other = rng.choice(molecule.GetSubstructMatches(HEAVY_TERMINAL))
        length, direction = np.linalg.norm(xyz[end] - xyz[joint]), xyz[other] - xyz[joint] + [0.1, 0.1, 0.1]
        xyz[end] = xyz[joint] + length * direction / np.linalg.norm(direction)
        return xyz

    index, row = pick(draft, config, rng, lambda row: _first_molecule(row).HasSubstructMatch(HEAVY_TERMINAL))
    edit_some_block(row, rng, _moved(fold))
    return index


@fault("lifted-substituent", "rotation.geometry", code="not-planar")
def _lift(draft: Draft, config: str, rng: Random) -> int:
    """A terminal atom stands at a right angle to the plane of its neighbour (a warning)."""

    def lifted(_: Floats, molecule: Chem.Mol) -> Floats:
        return (
            lift(molecule, molecule.GetSubstructMatch(ON_A_TRIGONAL_ATOM), 90).GetConformer().GetPositions()
        )

    index, row = pick(
        draft, config, rng, lambda row: _first_molecule(row).HasSubstructMatch(ON_A_TRIGONAL_ATOM)
    )
    edit_some_block(row, rng, _moved(lifted))
    return index


@fault("hydrogens-at-origin", "chirality.geometry", also=["chirality.cip"], code="widespread")
def _drop_hydrogen_coordinates(draft: Draft, config: str, _: Random) -> None:
    """Every hydrogen was added without coordinates."""
    heavy_only = _moved(
        lambda xyz, molecule: xyz * [[atom.GetAtomicNum() > 1] for atom in molecule.GetAtoms()]
    )
    _edit_every_block(draft, config, heavy_only)


@fault("shuffled-atoms", "rotation.geometry", also=["rotation.torsions"])
def _shuffle_atoms(draft: Draft, config: str, rng: Random) -> None:
    """The coordinates are in another order than the atoms and bonds."""
    _edit_every_block(draft, config, _moved(lambda xyz, _: rng.permutation(xyz)))


def _with_triple_bonds(block: str) -> str:
    first = FIRST_ATOM + atom_count(block)
    for line in range(first, first + int(block.split("\n")[3][3:6])):
        block = overwritten(block, line, 6, "  3")
    return block


@fault("overfull-atom", "rotation.geometry", code="valence")
def _overfill(draft: Draft, config: str, rng: Random) -> int:
    """A molecule's bonds are all triple (a warning)."""
    index, row = pick(draft, config, rng)
    row["mol_blocks"] = list(map(_with_triple_bonds, row["mol_blocks"]))
    return index


@fault("triple-bonds", "rotation.geometry", code="widespread")
def _overfill_all(draft: Draft, config: str, _: Random) -> None:
    """Every bond of every molecule is triple."""
    _edit_every_block(draft, config, _with_triple_bonds)


@fault("tilted-drawing", "chirality.molblocks", code="flat")
def _flatten(draft: Draft, config: str, rng: Random) -> int:
    """A conformer is flat, in another plane than z = 0."""
    index, row = pick(draft, config, rng, lambda row: atom_count(row["mol_blocks"][0]) >= 8)
    turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    edit_some_block(row, rng, _moved(lambda xyz, _: (xyz * [1, 1, 0] + [0, 0, 0.5]) @ turn))
    return index


@fault("second-key-{}", "{}.duplicates", ("chirality", "rotation"), code="same-structure")
def _copy_row(draft: Draft, config: str, rng: Random) -> int:
    """A row comes again under another key (a warning)."""
    row = dict(pick(draft, config, rng)[1])
    if config == "rotation":
        return _append(
            draft, config, row | {"key": f"{row['key']}9", "shard": draft.rows[config][-1]["shard"]}
        )
    return _append(
        draft, config, row | {"key": row["key"].replace(row["mol_id"], "CHEMBL7"), "mol_id": "CHEMBL7"}
    )


@fault("mixed-double-bond", "chirality.cip", code="double-bond-differs")
def _mix_e_and_z(draft: Draft, config: str, rng: Random) -> int:
    """A row holds both the E and the Z form (a warning)."""
    (row,) = recipes.stereoisomer_rows("CHEMBL8", "CCC=CC(O)CCC", rng, most=1)
    molecule = read_for_queries(row["mol_blocks"][0])
    conformer = molecule.GetConformer()
    rdMolTransforms.SetDihedralDeg(
        conformer, 1, 2, 3, 4, rdMolTransforms.GetDihedralDeg(conformer, 1, 2, 3, 4) + 180
    )
    row["mol_blocks"].append(with_coordinates(row["mol_blocks"][0], conformer.GetPositions()))
    return _append(draft, config, row)


@fault(
    "one-hydrogen", "chirality.hydrogens", also=["chirality.cip", "chirality.molblocks"], code="widespread"
)
def _keep_one_hydrogen(draft: Draft, config: str, _: Random) -> None:
    """Every conformer keeps only one of its hydrogens."""

    def strip(block: str) -> str:
        molecule = Chem.RWMol(read_molecule(block))
        for atom in [atom.GetIdx() for atom in molecule.GetAtoms() if atom.GetAtomicNum() == 1][:0:-1]:
            molecule.RemoveAtom(atom)
        molecule.UpdatePropertyCache(strict=False)
        return str(Chem.MolToMolBlock(molecule, kekulize=False))

    _edit_every_block(draft, config, strip)


@fault("first-centre-only", "chirality.cip", code="widespread")
def _keep_first_centre(draft: Draft, config: str, _: Random) -> None:
    """Every key keeps only its first centre."""
    for row in draft.rows[config]:
        row["key"] = row["key"].partition(";")[0]


@fault("radians", "rotation.torsions", code="widespread")
def _to_radians(draft: Draft, config: str, _: Random) -> None:
    """The angles are in radians."""
    for row in draft.rows[config]:
        row["torsion_deg"] = np.radians(row["torsion_deg"]).tolist()


@fault("slipped-energies", "traj_energies.alignment", also=["traj_energies.rmd17"], code="not-aligned")
def _slip(draft: Draft, config: str, rng: Random) -> int:
    """A molecule's energies are reversed, or one frame off from some frame on."""
    index, row = pick(draft, config, rng, lambda row: row["n_frames"] >= 1000)
    start = int(rng.integers(2) * rng.integers(len(row["energies"]) - 100))
    tail = row["energies"][start:]
    row["energies"][start:] = (
        tail[::-1] if rng.random() < 0.3 else np.roll(tail, rng.choice([1, -1])).tolist()
    )
    return index
