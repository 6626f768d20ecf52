"""What the scanner promises about a block, checked against RDKit."""

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from molblocks.scanner import scan, scan_fast
from molblocks.slow_grammar import Faulty, parse

BOND_TYPES = {1: "SINGLE", 2: "DOUBLE", 3: "TRIPLE", 4: "AROMATIC"}


def alone(*raws):
    """In a buffer of exactly their size, so that a bounds check sees any read past its end."""
    offsets = pa.py_buffer(np.cumsum([0, *map(len, raws)], dtype=np.int32))
    return pa.StringArray.from_buffers(len(raws), offsets, pa.py_buffer(b"".join(raws)))


def kernel_readings(*raws):
    """Everything that the kernels say of each block."""
    molecules, declared_2d = scan_fast(alone(*raws))
    for block, ok in enumerate(molecules.ok):
        atoms, bonds = (slice(*at[block : block + 2]) for at in (molecules.atom_start, molecules.bond_start))
        arrays = (
            molecules.elements[atoms],
            molecules.charges[atoms],
            molecules.xyz[atoms],
            molecules.bonds[bonds],
        )
        content = [molecules.chemistry[block], *map(np.ndarray.tobytes, arrays)] if ok else None
        yield declared_2d[block], atoms.stop - atoms.start, bonds.stop - bonds.start, content


def assert_order_changes_nothing(first, second):
    """The kernels take a short cut for a block that is much like the one before."""
    (one,), (other,) = kernel_readings(first), kernel_readings(second)
    assert list(kernel_readings(first, second, second, first)) == [one, other, other, one], (
        "a neighbour counts"
    )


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
