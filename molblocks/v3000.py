"""Read a V3000 block with RDKit, after checks for what RDKit would let through."""

import hashlib
import re

from rdkit import Chem

from molblocks.slow_grammar import (
    CUT_SHORT,
    Faulty,
    Parsed,
    elements_of,
    read_molecule,
    refuse_one_point,
    text_of,
)

MAX_ATOMS = 32_767
"""The limit follows from our bond arrays, which name atoms by 16-bit numbers."""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
ATOM_TABLE = re.compile(r"^M  V30 BEGIN ATOM.*?\n(.*?)^M  V30 END ATOM", re.DOTALL | re.MULTILINE)
BOND_TYPES = {
    Chem.BondType.SINGLE: 1,
    Chem.BondType.DOUBLE: 2,
    Chem.BondType.TRIPLE: 3,
    Chem.BondType.AROMATIC: 4,
}
OTHER_BOND_TYPE = 9
"""This type stands for a dative bond, and for any other bond that has no plain order."""


def parse_v3000(raw: bytes) -> Parsed:
    """Read one V3000 block, or raise `Faulty`."""
    text = text_of(raw).replace("\r\n", "\n")
    body, end, rest = text.partition("\nM  END")
    if not end:
        raise Faulty("malformed", CUT_SHORT)
    if rest.strip():
        raise Faulty("text-after-end", f"text follows 'M  END': {rest.strip()[:40]!r}")
    body = body.replace("-\nM  V30 ", "")  # A line that ends in a hyphen goes on in the next.
    table = ATOM_TABLE.search(body)
    atom_lines = [line.split()[2:] for line in table[1].splitlines()] if table else []
    if not atom_lines:
        raise Faulty("no-atoms", "it has no atoms")
    if len(atom_lines) > MAX_ATOMS:
        raise Faulty("too-large", f"it has {len(atom_lines):,} atoms; the limit is {MAX_ATOMS:,}")
    xyz = [_coordinates(fields, atom) for atom, fields in enumerate(atom_lines)]
    refuse_one_point(xyz)
    molecule = read_molecule(text)
    if molecule is None or molecule.GetNumAtoms() != len(xyz):
        raise Faulty("malformed", "RDKit cannot read it")
    bonds = [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), BOND_TYPES.get(bond.GetBondType(), OTHER_BOND_TYPE))
        for atom in molecule.GetAtoms()
        for bond in atom.GetBonds()
        if bond.GetBeginAtomIdx() == atom.GetIdx()
    ]
    identity = [fields[1:2] + fields[5:] for fields in atom_lines], body.partition("END ATOM")[2]
    digest = hashlib.blake2b(repr(identity).encode(), digest_size=8)
    return Parsed(elements_of(molecule), xyz, bonds, int.from_bytes(digest.digest()))


def _coordinates(fields: list[str], atom: int) -> list[float]:
    """Return x, y and z, which follow an atom's number and its symbol."""
    if len(fields) < 5:
        raise Faulty("malformed", f"the line of atom {atom} is too short")
    if fields[1].startswith(("[", "NOT", '"')):
        raise Faulty("not-an-element", f"atom {atom} is a list of elements")
    for axis, field in zip("xyz", fields[2:5], strict=True):
        if not NUMBER.fullmatch(field):
            raise Faulty("bad-number", f"atom {atom} has {field[:20]!r} as its {axis} coordinate")
    return [float(field) for field in fields[2:5]]
