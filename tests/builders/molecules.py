"""Small molecules with coordinates, and a way to run `conformers` on them."""

from functools import cache

import numpy as np
from rdkit import Chem
from rdkit.Chem import AllChem

import checks


@cache
def embedded(smiles, hydrogens=True, seed=1):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    assert AllChem.EmbedMolecule(molecule, randomSeed=seed) == 0
    molecule = molecule if hydrogens else Chem.RemoveHs(molecule)
    return Chem.RenumberAtoms(
        molecule, np.random.default_rng(seed).permutation(molecule.GetNumAtoms()).tolist()
    )


def drawn(smiles, hydrogens=False, header="3D"):
    molecule = Chem.MolFromSmiles(smiles)
    molecule = Chem.AddHs(molecule) if hydrogens else molecule
    AllChem.Compute2DCoords(molecule)
    molecule.GetConformer().Set3D(header == "3D")
    return molecule


def placed(smiles, *positions):
    molecule = Chem.MolFromSmiles(smiles)
    conformer = Chem.Conformer(len(positions))
    conformer.SetPositions(np.array(positions, float))
    molecule.AddConformer(conformer)
    return molecule


def with_positions(molecule, xyz):
    copy = Chem.Mol(molecule)
    copy.GetConformer().SetPositions(np.asarray(xyz, float))
    return copy


def audit_molecules(folder, *molecules, smiles=None, v3000=False, **options):
    """Audit molecules, or the text of blocks, each with an optional SMILES."""
    write = Chem.MolToV3KMolBlock if v3000 else Chem.MolToMolBlock
    blocks = [one if isinstance(one, str) else write(one) for one in molecules]
    fields = [f"> <SMILES>\n{one}\n\n" for one in smiles] if smiles else [""] * len(blocks)
    (folder / "all.sdf").write_text("".join(f"{b}{f}$$$$\n" for b, f in zip(blocks, fields, strict=True)))
    return checks.audit_conformers(folder / "all.sdf", smiles=smiles and "SMILES", jobs=1, **options)


def codes(report):
    return [finding.code for check in report.checks for finding in check.findings]
