"""The rules on a conformer's shape: the code of each, and the words for a breach.

`molblocks.limits` has the limits themselves.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from molblocks.blocks import ASK_RDKIT, HYDROGEN, Blocks, Floats, Mask, Molecules
from molblocks.contacts import ONE_POINT, Contacts, find_contacts
from molblocks.elements import CONTACT_RADII, IS_METAL, SYMBOLS
from molblocks.ensembles import NONE
from molblocks.geometry import Bonds, Limits, measure_bonds, without_hydrogen_bonds
from molblocks.limits import (
    ANGLE,
    AROMATIC_RING,
    DOUBLE_BOND,
    LIMITS,
    LOOSE,
    SATURATED_RING,
    STRETCH_RANGE,
    STRETCH_RANGE_TO_HYDROGEN,
    TETRAHEDRAL_SUM,
    TRIGONAL_SUM,
)
from molblocks.strain import WorstSites, worst_sites
from molblocks.topology import CASE, Topologies, topologies_of
from molblocks.valence import Valences, judge_valences
from threedcs_common.output import in_words

Breach = tuple[str, list[int]]
"""A finding's message, and the atoms that it is about."""


class SiteRule(NamedTuple):
    number: int
    """The rule's number in `molblocks.limits`."""
    decimals: int
    message: str
    cause: str


SITE_RULES = {
    "bond-angle": SiteRule(
        ANGLE,
        1,
        "the angle of {atoms} is {value}°, {side} {limit:g}°",
        "An atom was misplaced, a bond order is wrong, or a bond that closes a small ring is missing.",
    ),
    "not-planar": SiteRule(
        TRIGONAL_SUM,
        1,
        "{centre} should be planar, but its angles among {neighbours} sum to {value}°, under {limit:g}°",
        "The atom was built as a saturated one, or a substituent was bent out of its plane.",
    ),
    "not-tetrahedral": SiteRule(
        TETRAHEDRAL_SUM,
        1,
        "{centre} should be tetrahedral, but its angles among {neighbours} sum to {value}°, over {limit:g}°",
        "The atom was built as a planar one, or its double bond or its charge was lost.",
    ),
    "ring-not-flat": SiteRule(
        AROMATIC_RING,
        3,
        "the aromatic ring of {atoms} has an atom {value} Å from its plane, over {limit:g} Å",
        "The ring was built as a saturated one, or its bond orders are wrong.",
    ),
    "ring-flat": SiteRule(
        SATURATED_RING,
        3,
        "the saturated ring of {atoms} has every atom within {value} Å of its plane, under {limit:g} Å",
        "The ring was built as an aromatic one, or its double bonds were lost.",
    ),
    "double-bond-twisted": SiteRule(
        DOUBLE_BOND,
        1,
        "the double bond of {atoms} is twisted by {value}°, over {limit:g}°",
        "The bond was turned like a single one, or the block has another tautomer than was built.",
    ),
}
SHAPE_CODES = (
    "bond-length", "bond-angle", "ring-not-flat", "ring-flat", "double-bond-twisted", "clash", "not-planar",
    "not-tetrahedral",
)  # fmt: skip
"""All rules on shape, in the order of the columns of `--table`.

Add new ones at the end, because some programs read CSV by position.
"""


def _distance_from(usual: float, value: Any) -> Any:
    return abs(value - usual)


SEVERITIES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("scale", "bond-length"), partial(_distance_from, 1)),
    "bond-angle": partial(_distance_from, 115),
    **dict.fromkeys(("not-planar", "ring-flat", "clash"), np.negative),
}
"""Functions that rank findings, for the codes whose largest value is not the worst one."""
MOST_DECIMALS = 12


class Measured(NamedTuple):
    """What one rule found in every block of a batch."""

    values: Floats
    """Each block's worst value, or NaN."""
    is_broken: Mask
    describe: Callable[[int], Breach]


class Shapes(NamedTuple):
    bonds: Bonds
    valences: Valences
    rules: dict[str, Measured]
    """Each rule on shape, by its code."""


def measure_shapes(
    blocks: Blocks, molecules: Molecules, limits: Limits, *, every_value: bool = False
) -> Shapes:
    """Measure the bonds, and apply each rule that the limits ask for. `molecules` may have guessed bonds.

    A sound block gets its values only with `every_value`, because that takes much longer.
    """
    valences = judge_valences(blocks)
    charges = np.where(valences.is_radical, np.int8(ASK_RDKIT), valences.charges)
    molecules = without_hydrogen_bonds(molecules._replace(charges=charges))
    topologies = topologies_of(molecules, limits.judges_shape)
    bonds = measure_bonds(molecules, topologies, limits, every_value)
    describe_bond = partial(_describe_bond, blocks, molecules, topologies, bonds, limits)
    rules = {"bond-length": Measured(bonds.stretch, bonds.outside > 0, describe_bond)}
    if limits.judges_shape:
        worst = worst_sites(molecules, topologies, every_value)
        for code, rule in SITE_RULES.items():
            describe = partial(_describe_site, blocks, topologies, worst, rule)
            rules[code] = Measured(worst.value[rule.number], worst.is_broken[rule.number], describe)
    contacts = find_contacts(
        molecules, topologies, judges_shape=limits.judges_shape, of_sound_blocks=every_value
    )
    ratios, found = contacts.distance.copy(), np.isfinite(contacts.distance)
    elements = molecules.elements[molecules.atom_start[:-1][found, None] + contacts.atoms[found]]
    ratios[found] /= CONTACT_RADII[elements].sum(axis=1)
    rules["clash"] = Measured(
        ratios, contacts.distance < contacts.limit, partial(_describe_clash, blocks, contacts)
    )
    return Shapes(bonds, valences, rules)


def named(blocks: Blocks, block: int, atoms: Iterable[int]) -> str:
    """Name some atoms, as in `atoms 3 (C) and 7 (N)`. No atoms stand for the whole molecule."""
    names = [f"{atom} ({SYMBOLS[blocks.elements(block)[atom]]})" for atom in atoms]
    if len(names) > 1:
        return f"atoms {in_words(names)}"
    return f"atom {names[0]}" if names else "the molecule"


def apart_from(limits: Sequence[float], value: float, decimals: int = 2) -> str:
    """Format a value, adding decimals until it no longer looks equal to any of its limits."""
    while decimals < MOST_DECIMALS and round(value, decimals) in (round(one, decimals) for one in limits):
        decimals += 1
    return f"{value:.{decimals}f}"


def _describe_site(
    blocks: Blocks, topologies: Topologies, worst: WorstSites, rule: SiteRule, block: int
) -> Breach:
    site = topologies.sites[rule.number, worst.site[rule.number, block]]
    value = worst.value[rule.number, block]
    atoms = [atom for atom in site[: CASE : 3 if rule.number == DOUBLE_BOND else 1].tolist() if atom != NONE]
    low, high = LIMITS[rule.number, site[CASE]]
    message = rule.message.format(
        atoms=named(blocks, block, atoms),
        centre=named(blocks, block, atoms[:1]),
        neighbours=named(blocks, block, atoms[1:]),
        value=apart_from((low, high), value, rule.decimals),
        side="under" if value < low else "over",
        limit=low if value < low else high,
    )
    return message, atoms


def _describe_bond(
    blocks: Blocks, molecules: Molecules, topologies: Topologies, bonds: Bonds, limits: Limits, block: int
) -> Breach:
    pair = molecules.bonds[molecules.bond_start[block] + bonds.worst[block], :2].tolist()
    elements, xyz = blocks.elements(block), blocks.xyz(block)
    measure, to_hydrogen = "its usual length", HYDROGEN in elements[pair]
    low, high = STRETCH_RANGE_TO_HYDROGEN if to_hydrogen else STRETCH_RANGE
    if topologies.usual_length[molecules.bond_start[topologies.model[block]] + bonds.worst[block]] == LOOSE:
        measure = "the sum of covalent radii"
        low, high = limits.bond_to_hydrogen if to_hydrogen else limits.bond
    message = (
        f"the bond of {named(blocks, block, pair)} is {np.linalg.norm(np.subtract(*xyz[pair])):.2f} Å long, "
        f"{apart_from((low, high), bonds.stretch[block])} times {measure}, outside {low:.2f} to {high:.2f}"
    )
    if bonds.outside[block] > 1:
        message += f" (the worst of {bonds.outside[block]})"
        together = np.unique(xyz[elements == HYDROGEN], axis=0, return_counts=True)[1].max(initial=0)
        message += f"; {together} hydrogens sit at one point" if together > 1 else ""
    return message, pair


def _describe_clash(blocks: Blocks, contacts: Contacts, block: int) -> Breach:
    pair, distance, limit = contacts.atoms[block].tolist(), contacts.distance[block], contacts.limit[block]
    elements = blocks.elements(block)[pair]
    if distance < 2 * ONE_POINT:
        apart = "at one point"
    elif HYDROGEN in elements:
        apart = f"{apart_from([limit], distance)} Å apart, under {limit:.1f} Å"
    else:
        radii = "radii (covalent for a metal)" if IS_METAL[elements].any() else "van der Waals radii"
        size = CONTACT_RADII[elements].sum()
        apart = f"{distance:.2f} Å apart, {apart_from([limit / size], distance / size)} times "
        apart += f"the sum of {radii}, under {limit / size:.2g}"
    return f"{named(blocks, block, pair)} are not bonded, but {apart}", pair
