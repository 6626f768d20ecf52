"""The limits on a molecule's shape. docs/geometry.md gives the same tables to users."""

import numpy as np

from molblocks.elements import is_among

LOOSE = 0.0
USUAL_LENGTHS = np.array([LOOSE, 1.0, 0.87, 0.78, 0.92])
"""The usual length of each V2000 type of bond, as a share of the summed covalent radii."""
_ELECTRONEGATIVE, _ELECTROPOSITIVE = is_among("N O F"), is_among("Si P S")
SINGLE_LENGTHS = np.ones((119, 119))
"""The usual length of a single bond between two elements.

Lone pairs lengthen it between N, O and F, to 1.25 in F2 and N2O4. Polarity shortens it from those to Si, P
and S, where the medians of the PDB's experimental components are 0.88 to 0.94.
"""
SINGLE_LENGTHS[np.ix_(_ELECTRONEGATIVE, _ELECTRONEGATIVE)] = 1.02
SINGLE_LENGTHS[np.ix_(_ELECTRONEGATIVE, _ELECTROPOSITIVE)] = 0.92
SINGLE_LENGTHS[np.ix_(_ELECTROPOSITIVE, _ELECTRONEGATIVE)] = 0.92
STRETCH_RANGE, STRETCH_RANGE_TO_HYDROGEN = (0.78, 1.24), (0.75, 1.30)
"""The limits on a bond's length over its usual length. X-ray structures put hydrogens too close."""

LINEAR, LINEAR_IN_RING, TRIGONAL, TETRAHEDRAL, BENT, FLEXIBLE = ATOM_KINDS = range(6)
"""The kinds of atom, by the arrangement of their neighbours. `molblocks.atom_kinds` assigns them."""
ANGLE_LIMITS = {
    LINEAR: ((145, np.inf), (145, np.inf)),
    LINEAR_IN_RING: ((120, np.inf), (120, np.inf)),
    TRIGONAL: ((80, 155), (75, 155)),
    TETRAHEDRAL: ((80, 145), (75, 145)),
    BENT: ((80, 155), (75, 155)),
    FLEXIBLE: ((80, np.inf), (75, np.inf)),
}
"""The range in degrees of an angle at each kind of atom: between two heavy atoms, and to a hydrogen."""

ANGLE, TRIGONAL_SUM, TETRAHEDRAL_SUM, AROMATIC_RING, SATURATED_RING, DOUBLE_BOND = RULES = range(6)
RULE_COUNT = len(RULES)
LIMITS = np.empty((RULE_COUNT, 2 * len(ATOM_KINDS), 2))
"""The lowest and the highest value that each rule allows, in each case. Only the cases of ANGLE differ."""
LIMITS[ANGLE] = [limits for kind in ATOM_KINDS for limits in ANGLE_LIMITS[kind]]
LIMITS[TRIGONAL_SUM] = 340, np.inf  # The sum in degrees of the angles among three neighbours of an atom.
LIMITS[TETRAHEDRAL_SUM] = -np.inf, 355
LIMITS[AROMATIC_RING] = -np.inf, 0.2  # The distance in Å of a ring's farthest atom from its mean plane.
LIMITS[SATURATED_RING] = 0.06, np.inf
LIMITS[DOUBLE_BOND] = -np.inf, 50  # The twist in degrees.
