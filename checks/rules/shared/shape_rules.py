"""The rules on a conformer's shape: what each measures, its limit, and the words for a breach."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import HYDROGEN, Blocks, Floats, Molecules
from molblocks.contacts import ONE_POINT, Contacts, find_contacts
from molblocks.elements import CONTACT_RADII, IS_METAL, SYMBOLS
from molblocks.ensembles import NONE
from molblocks.geometry import STRETCH_RANGE, Bonds, Limits, measure_bonds
from molblocks.strain import worst_sites
from molblocks.topology import (
    ANGLE,
    AROMATIC_RING,
    DOUBLE_BOND,
    LOOSE,
    SATURATED_RING,
    Topologies,
    topologies_of,
)
from threedcs_common.output import in_words

Breach = tuple[str, list[int]]
"""A finding's message, and the atoms that it is about."""


class SiteRule(NamedTuple):
    kind: int
    is_broken: np.ufunc
    limit: float
    message: str
    cause: str


SITE_RULES = {
    "bond-angle": SiteRule(
        ANGLE,
        np.less,
        80,
        "the angle of {atoms} is {value:.1f}°, under {limit}°",
        "An atom was misplaced, or a bond that closes a small ring is missing.",
    ),
    "ring-not-flat": SiteRule(
        AROMATIC_RING,
        np.greater,
        0.2,
        "the aromatic ring of {atoms} has an atom {value:.3f} Å from its plane, over {limit} Å",
        "The ring was built as a saturated one, or its bond orders are wrong.",
    ),
    "ring-flat": SiteRule(
        SATURATED_RING,
        np.less,
        0.06,
        "the saturated ring of {atoms} has every atom within {value:.3f} Å of its plane, under {limit} Å",
        "The ring was built as an aromatic one, or its double bonds were lost.",
    ),
    "double-bond-twisted": SiteRule(
        DOUBLE_BOND,
        np.greater,
        50,
        "the double bond of {atoms} is twisted by {value:.1f}°, over {limit}°",
        "The bond was turned like a single one, or the block has another tautomer than was built.",
    ),
}
SHAPE_CODES = ("bond-length", *SITE_RULES, "clash")


class Measured(NamedTuple):
    """What one rule found in every block of a batch."""

    values: Floats
    """Each block's worst value, or NaN."""
    is_broken: NDArray[np.bool_]
    describe: Callable[[int], Breach]


def measure_shapes(
    blocks: Blocks, molecules: Molecules, limits: Limits, *, every_value: bool = False
) -> tuple[Bonds, dict[str, Measured]]:
    """Measure the bonds, and apply each rule that the limits ask for. `molecules` may have guessed bonds.

    A sound block gets its value for `clash` only with `every_value`, because that takes much longer.
    """
    topologies = topologies_of(molecules, limits.judges_shape)
    bonds = measure_bonds(molecules, topologies, limits)
    describe_bond = partial(_describe_bond, blocks, molecules, topologies, bonds, limits)
    rules = {"bond-length": Measured(bonds.stretch, bonds.outside > 0, describe_bond)}
    for code, rule in SITE_RULES.items() if limits.judges_shape else ():
        values, sites = worst_sites(molecules, topologies, rule.kind)
        describe = partial(_describe_site, blocks, topologies, rule, values, sites)
        rules[code] = Measured(values, rule.is_broken(values, rule.limit), describe)
    contacts = find_contacts(
        molecules, topologies, judges_shape=limits.judges_shape, of_sound_blocks=every_value
    )
    ratios, found = contacts.distance.copy(), np.isfinite(contacts.distance)
    elements = molecules.elements[molecules.atom_start[:-1][found, None] + contacts.atoms[found]]
    ratios[found] /= CONTACT_RADII[elements].sum(axis=1)
    rules["clash"] = Measured(
        ratios, contacts.distance < contacts.limit, partial(_describe_clash, blocks, contacts)
    )
    return bonds, rules


def named(blocks: Blocks, block: int, atoms: Iterable[int]) -> str:
    """Name some atoms, as in `atoms 3 (C) and 7 (N)`. No atoms stand for the whole molecule."""
    names = [f"{atom} ({SYMBOLS[blocks.elements(block)[atom]]})" for atom in atoms]
    if len(names) > 1:
        return f"atoms {in_words(names)}"
    return f"atom {names[0]}" if names else "the molecule"


def _describe_site(
    blocks: Blocks,
    topologies: Topologies,
    rule: SiteRule,
    values: Floats,
    sites: NDArray[np.int64],
    block: int,
) -> Breach:
    site = topologies.sites[rule.kind, sites[block]]
    atoms = (site[::3] if rule.kind == DOUBLE_BOND else site[site != NONE]).tolist()
    return rule.message.format(
        atoms=named(blocks, block, atoms), value=values[block], limit=rule.limit
    ), atoms


def _describe_bond(
    blocks: Blocks, molecules: Molecules, topologies: Topologies, bonds: Bonds, limits: Limits, block: int
) -> Breach:
    pair = molecules.bonds[molecules.bond_start[block] + bonds.worst[block], :2].tolist()
    elements, xyz = blocks.elements(block), blocks.xyz(block)
    measure, (low, high) = "its usual length", STRETCH_RANGE
    if topologies.usual_length[molecules.bond_start[topologies.model[block]] + bonds.worst[block]] == LOOSE:
        measure = "the sum of covalent radii"
        low, high = limits.bond_to_hydrogen if HYDROGEN in elements[pair] else limits.bond
    message = (
        f"the bond of {named(blocks, block, pair)} is {np.linalg.norm(np.subtract(*xyz[pair])):.2f} Å long, "
        f"{bonds.stretch[block]:.2f} times {measure}, outside {low:.2f} to {high:.2f}"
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
        apart = f"{distance:.2f} Å apart, under {limit:.1f} Å"
    else:
        radii = "radii (covalent for a metal)" if IS_METAL[elements].any() else "van der Waals radii"
        size = CONTACT_RADII[elements].sum()
        apart = f"{distance:.2f} Å apart, {distance / size:.2f} times the sum of {radii}"
        apart += f", under {limit / size:.2g}"
    return f"{named(blocks, block, pair)} are not bonded, but {apart}", pair
