"""What the scanner promises about a block, checked against RDKit."""

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from molblocks.scanner import scan, scan_fast
from molblocks.slow_grammar import Faulty, parse

BOND_TYPES = {1: "SINGLE", 2: "DOUBLE", 3: "TRIPLE", 4: "AROMATIC"}


def alone(raw):
    """In a buffer of exactly its size, so that a bounds check sees any read past its end."""
    offsets = pa.py_buffer(np.array([0, len(raw)], np.int32))
    return pa.StringArray.from_buffers(1, offsets, pa.py_buffer(raw))


def verdict(raw):
    """`fast`, `slow` or the code of the problem. Raises AssertionError where the scanner is wrong."""
    blocks = scan(alone(raw))
    if not blocks.ok[0]:
        assert blocks.problems[0].detail
        return blocks.problems[0].code
    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(raw.decode(), removeHs=False, sanitize=False)
    assert molecule is not None, "RDKit refuses it"
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    assert [atom.GetAtomicNum() for atom in atoms] == blocks.elements(0).tolist(), "atoms differ"
    assert np.array_equal(molecule.GetConformer().GetPositions(), blocks.xyz(0)), "coordinates differ"
    assert molecule.GetNumBonds() == len(blocks.bonds(0)), "the number of bonds differs"
    for index, (first, second, kind) in enumerate(blocks.bonds(0).tolist()):
        bond = molecule.GetBondWithIdx(index)
        assert {bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()} == {first, second}, "bonds differ"
        assert kind not in BOND_TYPES or bond.GetBondType().name == BOND_TYPES[kind], "bond types differ"
    if not scan_fast(alone(raw))[0].ok[0]:
        return "slow"
    try:
        parse(raw)
    except Faulty as faulty:
        raise AssertionError(f"only the kernel accepts it: {faulty}") from None
    return "fast"
