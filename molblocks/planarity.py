"""Tell a two-dimensional drawing from a molecule that truly lies in a plane."""

from rdkit import Chem

from molblocks.slow_grammar import read_for_queries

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


def why_not_planar(text: str) -> str | None:
    """Name an atom that keeps the block's atoms from lying in one plane, or return None if there is none."""
    molecule = read_for_queries(text)
    for reason, pattern in NEVER_PLANAR.items():
        if match := molecule.GetSubstructMatch(pattern):
            return f"atom {match[0]} ({molecule.GetAtomWithIdx(match[0]).GetSymbol()}) {reason}"
    return None
