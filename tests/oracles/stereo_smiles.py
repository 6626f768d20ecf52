"""Try `conformers.smiles` on embedded molecules and on their mirror images, with InChI as the judge."""

import csv
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from rdkit import Chem, rdBase
from rdkit.Chem import AllChem

import checks


def shuffled_conformer(smiles, rng):
    """Return the molecule embedded with its atoms in random order, or None if ETKDG finds no conformer."""
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    if AllChem.EmbedMolecule(molecule, randomSeed=int(rng.integers(1, 2**31)), maxAttempts=20) < 0:
        return None
    molecule = Chem.RemoveHs(molecule) if rng.integers(2) else molecule
    return Chem.RenumberAtoms(molecule, rng.permutation(molecule.GetNumAtoms()).tolist())


def mirror_image(molecule):
    mirrored = Chem.Mol(molecule)
    mirrored.GetConformer().SetPositions(molecule.GetConformer().GetPositions() * [-1, 1, 1])
    return mirrored


def is_another_stereoisomer(smiles):
    """Say whether the SMILES with every centre inverted is another molecule, by comparing InChIs."""
    molecule = Chem.MolFromSmiles(smiles)
    inverted = Chem.Mol(molecule)
    for atom in inverted.GetAtoms():
        atom.InvertChirality()
    return Chem.MolToInchi(molecule) != Chem.MolToInchi(inverted)


def record(molecule, smiles):
    return f"{Chem.MolToMolBlock(molecule)}> <smiles>\n{smiles}\n\n$$$$\n"


def trial(csv_path, count, most_atoms=1000):
    """Return the tally of outcomes, and a line for each that is wrong."""
    rng = np.random.default_rng(0)
    with csv_path.open() as stream:
        candidates = rng.permutation([row["smiles"] for row in csv.DictReader(stream)]).tolist()
    pairs = []
    with rdBase.BlockLogs(), tempfile.TemporaryDirectory() as scratch:
        for smiles in (one for one in candidates if Chem.MolFromSmiles(one).GetNumAtoms() <= most_atoms):
            if len(pairs) < count and (molecule := shuffled_conformer(smiles, rng)):
                pairs.append((molecule, smiles))
        path, failures = Path(scratch, "both.sdf"), Path(scratch, "failures.parquet")
        path.write_text(
            "".join(record(one, smiles) + record(mirror_image(one), smiles) for one, smiles in pairs)
        )
        checks.audit_conformers(path, smiles="smiles", only=["*.smiles"], failures=failures, jobs=1)
        codes = {row["row"]: row["code"] for row in pq.read_table(failures).to_pylist()}
        tally, wrong = Counter(), []
        for number, (_, smiles) in enumerate(pairs):
            due = "other-stereo" if is_another_stereoisomer(smiles) else None
            for kind, row, expected in (("original", 2 * number, None), ("mirrored", 2 * number + 1, due)):
                tally[kind, expected] += 1
                if codes.get(row) != expected:
                    wrong.append(f"{kind} {smiles}: {codes.get(row)}, not {expected}")
    return tally, wrong
