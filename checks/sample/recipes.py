"""Rows made by the dataset card's recipes, with MMFF in place of xTB.

Labels and RMSDs come from RDKit directly and not from `molblocks`, so that the sample tests the checks."""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import (
    rdCIPLabeler,
    rdDistGeom,
    rdEnumerateStereoisomers,
    rdForceFieldHelpers,
    rdMolTransforms,
)
from rdkit.Numerics import rdAlignment

from molblocks.blocks import Floats
from molblocks.cip import MAX_CIP_ITERATIONS, pinned_stereo_settings
from molblocks.elements import atomic_numbers
from schemas.dataset import RMD17_ATOMS
from schemas.keys import chirality_key

PARENTS = {
    "ibuprofen": "CC(C)Cc1ccc(cc1)C(C)C(=O)O",
    "ephedrine": "CNC(C)C(O)c1ccccc1",
    "threonine": "CC(O)C(N)C(=O)O",
    "menthol": "CC(C)C1CCC(C)CC1O",
    "nicotine": "CN1CCCC1c1cccnc1",
    "amphetamine hydrochloride, a salt": "CC(N)Cc1ccccc1.Cl",
    "methyl tolyl sulfoxide, chiral at sulfur": "CS(=O)c1ccc(C)cc1",
    "tartaric acid, with a meso form": "OC(C(O)C(=O)O)C(=O)O",
    "4-ethylcyclohexanol, pseudo-asymmetric": "CCC1CCC(O)CC1",
    "3-methylcyclohexanone, rigid": "CC1CCCC(=O)C1",
    "lactide, rigid": "CC1OC(=O)C(C)OC1=O",
    "phenacetin, achiral": "CCOc1ccc(NC(C)=O)cc1",
}
FIRST_PARENT_ID = 900_000_001
"""The sample's ids start far above the real ChEMBL ids, so that they cannot be confused with them."""

# Each ring is joined to the other by its first atom, and {} takes a substituent.
RINGS = ("c1ccc({})cc1", "c1cccc({})c1", "c1ccc({})cn1", "c1ccc({})s1", "c1cnc({})nc1", "c1ccc({})o1")
SUBSTITUENTS = ("C", "F", "Cl", "OC", "C#N", "C(F)(F)F", "[N+](=O)[O-]", "C(=O)O")

TRAJECTORIES = {
    "rmd17_aspirin": ("CC(=O)Oc1ccccc1C(=O)O", -406_300.0),
    "rmd17_azobenzene": ("c1ccccc1/N=N/c1ccccc1", -358_700.0),
    "rmd17_benzene": ("c1ccccc1", -145_400.0),
    "rmd17_ethanol": ("CCO", -97_100.0),
    "rmd17_malonaldehyde": ("O=CCC=O", -167_300.0),
    "rmd17_naphthalene": ("c1ccc2ccccc2c1", -241_600.0),
    "rmd17_paracetamol": ("CC(=O)Nc1ccc(O)cc1", -322_800.0),
    "rmd17_salicylic": ("OC(=O)c1ccccc1O", -310_700.0),
    "rmd17_toluene": ("Cc1ccccc1", -170_000.0),
    "rmd17_uracil": ("O=c1cc[nH]c(=O)[nH]1", -259_800.0),
}
"""Each molecule's SMILES, and a made-up energy in kcal/mol that is large enough for float32 to harm it."""


Row = dict[str, Any]
Random = np.random.Generator

# These figures are the dataset card's. They are not taken from the models, so that the sample tests those.
MAX_CONFORMERS, MAX_STEREOISOMERS, SHARDS, RMSD_SPACING, NOISE = 20, 5, 16, 0.350, 0.09
TORSION_SIGMA = 16.0
"""The standard deviation of a random turn, in degrees. It gives the card's median turn of 11°."""
THERMAL_MOTION, BOND_STIFFNESS = 0.04, 350.0
"""The standard deviation of an atom's motion in Å, and a bond's spring constant in kcal/mol/Å²."""
ROTATABLE = Chem.MolFromSmarts("[!#1]~[!#1]-&!@[!#1]~[!#1]")
INTER_RING = Chem.MolFromSmarts("[a]:[a]-&!@[a]:[a]")


def embedded(molecule: Chem.Mol, rng: Random, retries: int = 200, *, plain: bool = False) -> Chem.Mol | None:
    """Return the molecule with hydrogens and one relaxed geometry, or None if the stereoisomer cannot exist.

    With `plain`, the embedding does without ETKDG's torsion preferences, which take most of the time.
    """
    molecule = Chem.AddHs(molecule)
    settings = rdDistGeom.EmbedParameters() if plain else rdDistGeom.ETKDGv3()
    settings.randomSeed, settings.maxIterations = int(rng.integers(1, 2**30)), 8
    if rdDistGeom.EmbedMolecule(molecule, settings) < 0:
        settings.useRandomCoords, settings.maxIterations = True, retries
        if not retries or rdDistGeom.EmbedMolecule(molecule, settings) < 0:
            return None
    if rdForceFieldHelpers.MMFFHasAllMoleculeParams(molecule):
        rdForceFieldHelpers.MMFFOptimizeMolecule(molecule, maxIters=100)
    return molecule


def block_of(molecule: Chem.Mol, xyz: Floats) -> str:
    placed = Chem.Mol(molecule)
    placed.GetConformer().SetPositions(xyz)
    return str(Chem.MolToMolBlock(placed))


def cip_labels(molecule: Chem.Mol, xyz: Floats) -> dict[int, str]:
    """Return the R/S labels that RDKit gives the molecule in this geometry, by atom."""
    placed = Chem.Mol(molecule)
    placed.GetConformer().SetPositions(xyz)
    Chem.RemoveStereochemistry(placed)
    possible = [found.centeredOn for found in Chem.FindPotentialStereo(placed) if "Atom" in str(found.type)]
    if not possible:
        return {}
    Chem.AssignAtomChiralTagsFromStructure(placed)
    rdCIPLabeler.AssignCIPLabels(placed, atomsToLabel=possible, maxRecursiveIterations=MAX_CIP_ITERATIONS)
    atoms = map(placed.GetAtomWithIdx, possible)
    return {atom.GetIdx(): atom.GetProp("_CIPCode").upper() for atom in atoms if atom.HasProp("_CIPCode")}


def _rmsd(first: Floats, second: Floats) -> float:
    return float(np.sqrt(max(rdAlignment.GetAlignmentTransform(first, second)[0], 0) / len(first)))


def _conformers(molecule: Chem.Mol, labels: dict[int, str], rng: Random, attempts: int) -> list[Floats]:
    heavy = [atom.GetIdx() for atom in molecule.GetAtoms() if atom.GetAtomicNum() > 1]
    torsions = {frozenset(match[1:3]): match for match in molecule.GetSubstructMatches(ROTATABLE)}
    kept: list[Floats] = []
    for _ in range(attempts):
        conformer = Chem.Conformer(molecule.GetConformer())
        for atoms in torsions.values():
            angle = rdMolTransforms.GetDihedralDeg(conformer, *atoms) + rng.normal(0, TORSION_SIGMA)
            rdMolTransforms.SetDihedralDeg(conformer, *atoms, angle)
        xyz = np.round(conformer.GetPositions() + rng.normal(0, NOISE, (molecule.GetNumAtoms(), 3)), 4)
        spaced = all(_rmsd(xyz[heavy], other[heavy]) > RMSD_SPACING for other in kept)
        if spaced and np.isfinite(xyz).all() and cip_labels(molecule, xyz) == labels:
            kept.append(xyz)
        if len(kept) == (MAX_CONFORMERS if torsions else 1):
            break
    return kept


def stereoisomer_rows(
    mol_id: str, smiles: str, rng: Random, *, attempts: int = 12, most: int = MAX_STEREOISOMERS
) -> list[Row]:
    """Return the `chirality` rows of one parent, without offsets."""
    rows: list[Row] = []
    with pinned_stereo_settings():
        options = rdEnumerateStereoisomers.StereoEnumerationOptions()
        options.onlyUnassigned, options.maxIsomers, options.randomSeed = False, 32, 1
        isomers = rdEnumerateStereoisomers.StereoisomerEnumerator(Chem.MolFromSmiles(smiles), options)
        for isomer in islice(iter(isomers.next, None), most):
            molecule = embedded(isomer, rng, retries=0)
            if molecule is None:
                continue
            try:
                labels = cip_labels(molecule, molecule.GetConformer().GetPositions())
            except RuntimeError:
                continue  # The molecule is a cage that exceeds the labeller's iteration limit.
            if conformers := _conformers(molecule, labels, rng, attempts):
                rows.append(
                    {
                        "key": chirality_key(mol_id, len(rows), labels),
                        "mol_id": mol_id,
                        "en_id": str(len(rows)),
                        "mol_blocks": [block_of(molecule, xyz) for xyz in conformers],
                    }
                )
    return rows


def biaryls(rng: Random) -> Iterator[tuple[str, str]]:
    """Yield bi-aryls in random order, each as a key that is shaped like a real one, and a SMILES."""
    halves = [(ring, group) for ring in range(len(RINGS)) for group in range(len(SUBSTITUENTS))]
    for pair in rng.permutation(len(halves) ** 2):
        (left, right), names, smiles = divmod(int(pair), len(halves)), [], []
        for half in (left, right):
            ring, group = halves[half]
            names.append(f"{half}-R{ring}B0G{group}")
            smiles.append(RINGS[ring].format(SUBSTITUENTS[group]))
        yield f"{'_'.join(names)}_0_0", f"c1(-{smiles[0].replace('1', '2')}){smiles[1][2:]}"


def scan_row(key: str, smiles: str, count: int, rng: Random) -> Row:
    """Return a `rotation` row without shard and offset. It is a rigid scan on the 2.5° grid."""
    with pinned_stereo_settings():
        molecule = Chem.RemoveHs(embedded(Chem.MolFromSmiles(smiles), rng, plain=True))
    atoms, conformer = molecule.GetSubstructMatch(INTER_RING), molecule.GetConformer()
    angles = np.sort(rng.choice(144, count, replace=False)) * 2.5 - 180
    blocks = []
    for angle in angles:
        rdMolTransforms.SetDihedralDeg(conformer, *atoms, float(angle))
        blocks.append(Chem.MolToMolBlock(molecule))
    return {"key": key, "mol_blocks": blocks, "torsion_deg": angles.tolist()}


def _strain(molecule: Chem.Mol, coords: Floats) -> Floats:
    """Return each frame's energy from springs between all atoms, which are softer for distant pairs."""
    at_rest, bonds_apart = molecule.GetConformer().GetPositions(), Chem.GetDistanceMatrix(molecule)
    energies = np.zeros(len(coords))
    for a, b in combinations(range(len(at_rest)), 2):
        stretch = np.linalg.norm(coords[:, a] - coords[:, b], axis=1) - np.linalg.norm(
            at_rest[a] - at_rest[b]
        )
        energies += BOND_STIFFNESS / bonds_apart[a, b] ** 3 * np.square(stretch)
    return energies


def trajectory(mol_type: str, frames: int, rng: Random) -> tuple[Chem.Mol, dict[str, NDArray[Any]]]:
    """Return a molecule whose elements are in rMD17's order, and arrays like those of its .npz file."""
    smiles, energy = TRAJECTORIES[mol_type]
    with pinned_stereo_settings():
        molecule = embedded(Chem.MolFromSmiles(smiles), rng)
    assert molecule is not None
    charges = np.array(atomic_numbers(RMD17_ATOMS[mol_type]), np.uint8)
    order = np.empty(len(charges), np.int64)
    order[np.argsort(charges, kind="stable")] = np.argsort(
        [a.GetAtomicNum() for a in molecule.GetAtoms()], kind="stable"
    )
    molecule = Chem.RenumberAtoms(molecule, order.tolist())
    at_rest = molecule.GetConformer().GetPositions()
    coords = at_rest + rng.normal(0, THERMAL_MOTION, (frames, len(charges), 3))
    energies = energy + _strain(molecule, coords)
    return molecule, {
        "nuclear_charges": charges,
        "coords": coords,
        "energies": energies,
        "old_energies": energies - 300 + rng.normal(0, 0.5, frames),
    }
