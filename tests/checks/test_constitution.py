"""Whether the conformers of a row are one molecule, however their bonds and charges are drawn."""

import numpy as np
import pytest
from rdkit import Chem

import checks
from tests.helpers import found


def drawn(smiles, xyz):
    """Return a block with exactly the SMILES's bonds and charges."""
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    molecule.UpdatePropertyCache(strict=False)
    conformer = Chem.Conformer(molecule.GetNumAtoms())
    conformer.SetPositions(xyz)
    molecule.AddConformer(conformer)
    return Chem.MolToMolBlock(molecule, kekulize=False)


def findings_for(bench, draft, *forms, edit=str):
    """Check a row with a conformer for each SMILES. `edit` changes the first one's text."""
    rng, atoms = np.random.default_rng(0), Chem.MolFromSmiles(forms[0]).GetNumAtoms()
    blocks = [drawn(smiles, rng.normal(size=(atoms, 3))) for smiles in forms]
    draft.rows["rotation"][0]["mol_blocks"] = [edit(blocks[0]), *blocks[1:]]
    return bench.check(draft, "rotation.molblocks").findings


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("CC1=C(N)C=CC=C1", "CC1C(N)=CC=CC=1"),
        ("C1=CC2=CC=CC=C2C=C1", "C1C=C2C=CC=CC2=CC=1"),
        ("C1=COC=C1", "c1cocc1"),
        ("CC(=O)[O-]", "CC([O-])=O"),
        ("C[N+](=O)[O-]", "CN(=O)=O"),
        ("C[N+]1=CN(C)C=C1", "CN1C=[N+](C)C=C1"),
    ],
    ids=["Kekulé", "fused rings", "aromatic bonds", "carboxylate", "nitro", "imidazolium"],
)
def test_another_drawing_of_the_same_molecule_has_no_finding(bench, draft, usual, other):
    assert findings_for(bench, draft, other, usual, usual, usual) == ()


def test_a_block_that_only_rdkit_reads_keeps_its_charges(bench, draft):
    def with_blank_line(text):
        return text + "\n"

    assert findings_for(bench, draft, *["CC(=O)[O-]"] * 3, edit=with_blank_line) == ()
    (finding,) = findings_for(bench, draft, "CC(=O)O", *["CC(=O)[O-]"] * 2, edit=with_blank_line)
    assert finding.conformer == 0


@pytest.mark.parametrize(
    ("usual", "other", "message", "atoms"),
    [
        ("CC(=O)[O-]", "CC(=O)O", "atom 3 (O) has a charge of 0, but -1", (3,)),
        ("CC(=O)[O-]", "CC(O)=O", "atom 2 (O) has 1 implicit H, but 0", (2,)),
        ("CO.[Fe+2]", "CO.[Fe+3]", "atom 2 (Fe) has a charge of 3, but 2", (2,)),
        ("CO.[Te-]", "CO.[Te-2]", "atom 2 (Te) has a charge of -2, but -1", (2,)),
        ("CC=CO", "CCC=O", "atom 1 (C) has 2 implicit H, but 1", (1,)),
        ("C1CCC1", "CCCC", "atom 0 (C) and atom 3 (C) are not bonded, but they are", (0, 3)),
        ("CCCC", "C1CCC1", "atom 0 (C) and atom 3 (C) are bonded, but not", (0, 3)),
        (
            "C1=CC=CC=C1C=O",
            "C1C=CC=CC=1CO",
            "the bond of atom 6 (C) and atom 7 (O) is single, but double",
            (6, 7),
        ),
    ],
)
def test_a_true_difference_is_named_at_the_odd_conformer(bench, draft, usual, other, message, atoms):
    (finding,) = findings_for(bench, draft, other, usual, usual, usual)
    assert finding.code == "bonds-differ"
    assert finding.conformer == 0
    assert finding.depiction.atoms == atoms
    assert finding.message == f"{message} in conformer 1"


@pytest.mark.parametrize("config", ["chirality", "rotation"])
def test_another_kekule_form_does_not_block_a_gate(bench, draft, config):
    baseline, redrawn = bench.write(draft), 0
    for row in draft.rows[config]:
        molecule = Chem.MolFromMolBlock(row["mol_blocks"][-1], sanitize=False, removeHs=False)
        ring = molecule.GetSubstructMatch(Chem.MolFromSmarts("*1=*-*=*-*=*-1"))
        if ring and row["n_conformers"] > 1:
            for position, atom in enumerate(ring):
                kind = Chem.BondType.SINGLE if position % 2 else Chem.BondType.DOUBLE
                molecule.GetBondBetweenAtoms(ring[position - 1], atom).SetBondType(kind)
            molecule.UpdatePropertyCache()
            row["mol_blocks"][-1] = Chem.MolToMolBlock(molecule, kekulize=False)
            redrawn += 1
    candidate = bench.write(draft)
    options = {"card": candidate.card, "configs": [config], "skip": ["files.mirror"], "jobs": 1}
    report = checks.gate(candidate.folder, baseline=baseline.folder, **options)
    assert report.verdict == "pass"
    assert found(report[f"{config}.molblocks"]) == []
    assert report.diff.configs[0].conformers.changed == redrawn > 3
