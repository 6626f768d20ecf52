"""Read V3000 blocks and planar molecules, which are valid in a file of conformers but not in a release."""

import hashlib
import re

import numpy as np
from rdkit import Chem

from molblocks.graph import HYDROGEN_BOND, fragment_roots, ring_bonds
from molblocks.slow_grammar import (
    CUT_SHORT,
    DATIVE,
    Faulty,
    Parsed,
    checked_elements,
    parse,
    read_for_queries,
    read_molecule,
    refuse_one_point,
    text_of,
)

MAX_ATOMS = 32_767
"""The limit follows from our bond arrays, which name atoms by 16-bit numbers."""
MAX_BONDS_IN_RING_SYSTEM = 2000
"""RDKit perceives rings as it reads a block, at a cost that grows with the square of a ring system or faster.

At this limit it takes about half a second. A diamond of 8,000 atoms takes over 20 GB.
"""
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
MAX_COORDINATE = 1e9
"""Beyond this many Å, a coordinate is taken for damage. Far larger ones would overflow in the kernels."""
ATOM_TABLE = re.compile(r"^M  V30 BEGIN ATOM.*?\n(.*?)^M  V30 END ATOM", re.DOTALL | re.MULTILINE)
BOND_LINE = re.compile(r"^M  V30[ \t]+\S+[ \t]+\S+[ \t]+(\d{1,9})[ \t]+(\d{1,9})", re.MULTILINE | re.ASCII)
BOND_TYPES = {
    Chem.BondType.SINGLE: 1,
    Chem.BondType.DOUBLE: 2,
    Chem.BondType.TRIPLE: 3,
    Chem.BondType.AROMATIC: 4,
    Chem.BondType.HYDROGEN: HYDROGEN_BOND,
}
"""The V2000 number of each bond type. Any other type is stored as dative, which also has no bond order."""
_TETRAHEDRAL = "#5,#6,#7,#14,#15,#16"
_IN_A_LARGER_RING = "CX4;R;!r3;!r4;!r5"
NEVER_PLANAR = {
    "is tetrahedral": Chem.MolFromSmarts(f"[{_TETRAHEDRAL};X4;D3,D4]"),
    "is pyramidal": Chem.MolFromSmarts("[#15,#16;A;X3;D3;$(*(-*)(-*)-*),$([#16](=O)(-*)-*)]"),
    "is in a puckered ring": Chem.MolFromSmarts(f"[$([{_IN_A_LARGER_RING}]@[{_IN_A_LARGER_RING}])]"),
}
"""A tetrahedral atom lies in one plane with two neighbours, but not with three. Phosphines, sulfoxides
and sulfonium ions are pyramidal. Two saturated carbons next to each other pucker a ring of six or more.
Metals are left out, because they can be square planar."""


def parse_any_conformer(raw: bytes, declared_2d: bool) -> Parsed:
    """Read a block in either version of the format, and refuse a drawing."""
    try:
        parsed = parse(raw, any_conformer=True)
    except Faulty as faulty:
        if faulty.problem.code != "v3000":
            raise
        parsed = parse_v3000(raw)
    if not any(z for _, _, z in parsed.xyz):
        if declared_2d:
            raise Faulty("flat", "its header says 2D and every z is 0, so it is a drawing")
        if why := why_not_planar(raw.decode()):
            raise Faulty("flat", f"every z is 0, but {why}, so it is a drawing")
    return parsed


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
    _refuse_large_ring_system(body.partition("END ATOM")[2].partition("END BOND")[0])
    molecule = read_molecule(text)
    if molecule is None or molecule.GetNumAtoms() != len(xyz):
        raise Faulty("malformed", "RDKit cannot read it")
    bonds = [
        (bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), BOND_TYPES.get(bond.GetBondType(), DATIVE))
        for atom in molecule.GetAtoms()
        for bond in atom.GetBonds()
        if bond.GetBeginAtomIdx() == atom.GetIdx()
    ]
    identity = [fields[1:2] + fields[5:] for fields in atom_lines], body.partition("END ATOM")[2]
    digest = hashlib.blake2b(repr(identity).encode(), digest_size=8)
    return Parsed(checked_elements(molecule), xyz, bonds, int.from_bytes(digest.digest()))


def _refuse_large_ring_system(bond_table: str) -> None:
    """Measure the ring systems from the text, because RDKit must not be given one that is too large."""
    if bond_table.count("\n") <= MAX_BONDS_IN_RING_SYSTEM:
        return
    atoms, ends = np.unique(np.array(BOND_LINE.findall(bond_table), np.int64), return_inverse=True)
    if len(atoms) > MAX_ATOMS:
        raise Faulty("malformed", "its bonds join more atoms than it has")
    bonds = ends.reshape(-1, 2).astype(np.int16)
    bonds = bonds[ring_bonds(len(atoms), bonds)]
    largest = np.bincount(fragment_roots(len(atoms), bonds)[bonds[:, 0]]).max(initial=0)
    if largest > MAX_BONDS_IN_RING_SYSTEM:
        limit = f"the limit is {MAX_BONDS_IN_RING_SYSTEM:,}"
        raise Faulty("too-large", f"one of its ring systems has {largest:,} bonds; {limit}")


def _coordinates(fields: list[str], atom: int) -> list[float]:
    """Return x, y and z, which follow an atom's number and its symbol."""
    if len(fields) < 5:
        raise Faulty("malformed", f"the line of atom {atom} is too short")
    if fields[1].startswith(("[", "NOT", '"')):
        raise Faulty("not-an-element", f"atom {atom} is a list of elements")
    for axis, field in zip("xyz", fields[2:5], strict=True):
        if not NUMBER.fullmatch(field) or abs(float(field)) > MAX_COORDINATE:
            raise Faulty("bad-number", f"atom {atom} has {field[:20]!r} as its {axis} coordinate")
    return [float(field) for field in fields[2:5]]


def why_not_planar(text: str) -> str | None:
    """Name an atom that keeps the block's atoms from lying in one plane, or return None if there is none."""
    molecule = read_for_queries(text)
    for reason, pattern in NEVER_PLANAR.items():
        if match := molecule.GetSubstructMatch(pattern):
            return f"atom {match[0]} ({molecule.GetAtomWithIdx(match[0]).GetSymbol()}) {reason}"
    return None
