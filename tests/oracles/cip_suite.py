"""Label molecules from 3D, and compare with the answers of the `centres` validation suite."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from checks.sample.recipes import embedded
from molblocks.blocks import MAX_ATOMS
from molblocks.cip import Structure, Unlabelled, pinned_stereo_settings
from molblocks.scanner import scan

RIGHT, WRONG = "right", "wrong"


def judge(smiles, answer):
    """RIGHT, WRONG, or the kind of molecule that the check does not judge."""
    labels = [re.sub(r"^A?\d+", "", label) for label in answer.split(",")]
    expected = [label.upper() for label in labels if label in ("R", "S", "r", "s")]
    if not answer:
        return "no answer is given"
    if any(label in ("M", "P", "m", "p") for label in labels) or re.search(r"=\[C@@?\]=", smiles):
        return "axial chirality"
    if not expected and "U" not in labels:
        return "double bonds only"
    if "*" in smiles:
        return "placeholder atoms"
    settings = Chem.SmilesParserParams()
    settings.removeHs = settings.sanitize = False  # Sanitising the usual way would drop some of the centres.
    molecule = Chem.MolFromSmiles(smiles, settings)
    if molecule is None or Chem.SanitizeMol(molecule, catchErrors=True):
        return "RDKit cannot sanitise it"
    Chem.SetBondStereoFromDirections(molecule)
    centres = [atom.GetIdx() for atom in molecule.GetAtoms() if atom.GetChiralTag()]
    if Chem.AddHs(molecule).GetNumAtoms() > MAX_ATOMS:
        return "too many atoms for V2000"
    placed = embedded(molecule, np.random.default_rng(0), retries=8)
    if placed is None:
        return "no 3D geometry was found"
    blocks = scan(pa.array([Chem.MolToMolBlock(placed)]))
    if not blocks.ok[0]:
        return "it has no V2000 form"
    structure = Structure(blocks.text(0))
    if any(map(structure.is_pyramidal, centres)):
        return "three-coordinate N or P"
    try:
        found = structure.labels(blocks.xyz(0), centres)
    except Unlabelled:
        return "the labeller's bound is exceeded"
    return RIGHT if list(found.values()) == expected else WRONG


def judge_file(path):
    outcomes = defaultdict(list)
    with pinned_stereo_settings(), rdBase.BlockLogs():
        for line in Path(path).read_text().splitlines():
            if line.strip() and not line.startswith("#"):
                smiles, answer, *_ = (*line.split(), "")
                outcomes[judge(smiles, answer)].append(line)
    return outcomes
