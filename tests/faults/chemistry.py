"""Defects of structures and energies."""

import numpy as np

from checks.sample.draft import Draft
from checks.sample.faults import (
    FIRST_ATOM,
    Random,
    atom_count,
    coordinates,
    edit_some_block,
    has_one_centre,
    has_several_conformers,
    mirrored,
    pick,
    with_coordinates,
)
from checks.sample.recipes import ROTATABLE, Row
from molblocks.slow_grammar import read_molecule
from tests.faults.block_edits import BREAKAGES, overwritten, with_loose_hydrogen, without_hydrogens
from tests.faults.fault import WITH_BLOCKS, fault

RMD17, ALIGNMENT, LEVEL = "traj_energies.rmd17", "traj_energies.alignment", "traj_energies.level"


@fault("broken-block-{}", "{}.molblocks", WITH_BLOCKS)
def _break_block(draft: Draft, config: str, rng: Random) -> int:
    """A MolBlock is malformed."""
    index, row = pick(draft, config, rng)
    breakage = list(BREAKAGES.values())[int(rng.integers(len(BREAKAGES)))]
    edit_some_block(row, rng, lambda block: breakage(block, rng))
    return index


@fault("other-element-{}", "{}.molblocks", WITH_BLOCKS)
def _other_element(draft: Draft, config: str, rng: Random) -> int:
    """One conformer has another element."""
    index, row = pick(draft, config, rng, lambda row: config == "traj_frames" or has_several_conformers(row))
    edit_some_block(row, rng, lambda block: overwritten(block, FIRST_ATOM + int(rng.integers(3)), 31, "Si "))
    return index


@fault("no-hydrogens", "chirality.hydrogens")
def _remove_hydrogens(draft: Draft, config: str, rng: Random) -> int:
    """A conformer lost its hydrogens."""
    index, row = pick(draft, config, rng)
    edit_some_block(row, rng, without_hydrogens)
    return index


@fault("no-hydrogens-frames", "traj_frames.molblocks")
def _remove_a_frames_hydrogens(draft: Draft, config: str, rng: Random) -> int | None:
    """A frame lost its hydrogens."""
    return _remove_hydrogens(draft, config, rng)


@fault("explicit-hydrogen", "rotation.counts")
def _add_hydrogen(draft: Draft, config: str, rng: Random) -> None:
    """One more block than the card says has a hydrogen."""
    edit_some_block(pick(draft, config, rng)[1], rng, with_loose_hydrogen)


@fault("mirrored-row", "chirality.cip")
def _mirror_row(draft: Draft, config: str, rng: Random) -> int:
    """All conformers of a row are their mirror images."""
    index, row = pick(draft, config, rng, has_one_centre)
    row["mol_blocks"] = list(map(mirrored, row["mol_blocks"]))
    return index


@fault("wrong-centre", "chirality.cip")
def _wrong_centre(draft: Draft, config: str, rng: Random) -> int:
    """A key lists an atom that is no centre, or does not exist."""
    index, row = pick(draft, config, rng, lambda row: "_A" in row["key"])
    row["key"] += f";A{atom_count(row['mol_blocks'][0]) - int(rng.integers(2))}:R"
    return index


@fault("rigid-conformers", "chirality.rigid", also=["chirality.counts"])
def _inflate_rigid(draft: Draft, config: str, rng: Random) -> int:
    """A rigid molecule has a second conformer."""

    def is_rigid(row: Row) -> bool:
        molecule = read_molecule(row["mol_blocks"][0] or "")
        if molecule:
            molecule.UpdatePropertyCache(strict=False)
        return bool(molecule and not molecule.HasSubstructMatch(ROTATABLE))

    index, row = pick(draft, config, rng, is_rigid)
    row["mol_blocks"].append(with_coordinates(row["mol_blocks"][0], coordinates(row["mol_blocks"][0]) * 1.25))
    draft.recount(config)
    return index


@fault("other-parent", "chirality.parents")
def _other_parent(draft: Draft, config: str, rng: Random) -> int:
    """A stereoisomer is another molecule than its siblings (a warning)."""
    index, row = pick(draft, config, rng, lambda row: row["en_id"] == "2")
    # Renaming an atom could change priorities, so the change is a loose ion.
    loose = [with_loose_hydrogen(block) for block in row["mol_blocks"]]
    row["mol_blocks"] = [overwritten(b, FIRST_ATOM + atom_count(b) - 1, 31, "Ar ") for b in loose]
    return index


@fault("too-much-noise", "chirality.noise", also=["chirality.geometry"])
def _stretch(draft: Draft, config: str, rng: Random) -> None:
    """Bond lengths scatter more than the card's noise explains (a warning)."""
    for row in draft.rows[config]:
        row["mol_blocks"] = [
            with_coordinates(block, coordinates(block) * (1 + number % 2 * rng.uniform(0.15, 0.155)))
            for number, block in enumerate(row["mol_blocks"])
        ]


@fault("wrong-torsion", "rotation.torsions")
def _wrong_torsion(draft: Draft, config: str, rng: Random) -> int:
    """An angle is not its conformer's (a warning)."""
    # A few angles can fit by chance with the opposite sign.
    index, row = pick(draft, config, rng, lambda row: len(row["mol_blocks"]) > 5)
    conformer = int(rng.integers(len(row["torsion_deg"])))
    row["torsion_deg"][conformer] = (row["torsion_deg"][conformer] + 180 + rng.uniform(150, 210)) % 360 - 180
    return index


@fault("moved-atom", "traj_frames.rmd17")
def _move_atom(draft: Draft, config: str, rng: Random) -> int:
    """A coordinate is off, by as little as 0.0002 Å."""
    index, row = pick(draft, config, rng)
    xyz = coordinates(row["mol_block"])
    xyz[rng.integers(len(xyz)), rng.integers(3)] += rng.choice([0.0002, -0.0002, 0.01, 1.0])
    row["mol_block"] = with_coordinates(row["mol_block"], xyz)
    return index


@fault("rounded-energies", "traj_energies.float64", also=[RMD17])
def _round(draft: Draft, config: str, rng: Random) -> int:
    """A molecule's energies are rounded to a coarse grid."""
    index, row = pick(draft, config, rng)
    row["energies"] = (np.round(np.array(row["energies"], np.float64) / 0.7) * 0.7 + 0.01).tolist()
    return index


@fault("last-bit", RMD17)
def _last_bit(draft: Draft, config: str, rng: Random) -> int:
    """One energy differs in its last bit."""
    index, row = pick(draft, config, rng)
    frame = int(rng.integers(len(row["energies"])))
    row["energies"][frame] = float(np.nextafter(row["energies"][frame], 0))
    return index


@fault("other-energies", RMD17, also=[ALIGNMENT, LEVEL])
def _other_energies(draft: Draft, config: str, rng: Random) -> int:
    """A molecule's energies are in eV, shifted, sorted, or the old ones."""
    index, row = pick(draft, config, rng, lambda row: row["mol_type"] in draft.reference)
    energies, old = np.array(row["energies"], np.float64), draft.reference[row["mol_type"]]["old_energies"]
    row["energies"] = [energies * 0.0433641, energies + 1000, np.sort(energies), old][
        int(rng.integers(4))
    ].tolist()
    return index


@fault("other-level", LEVEL, also=[RMD17, ALIGNMENT])
def _other_level(draft: Draft, config: str, rng: Random) -> int:
    """A molecule's energies are in eV or kJ/mol, negated, or relative to their mean."""
    index, row = pick(draft, config, rng)
    energies = np.array(row["energies"], np.float64)
    edited = [energies * 0.0433641, energies * 4.184, -energies, energies - energies.mean()]
    row["energies"] = edited[int(rng.integers(4))].tolist()
    return index


@fault("other-zero", "rotation.torsions", code="not-the-dihedral")
def _other_zero(draft: Draft, config: str, rng: Random) -> None:
    """All angles count from another zero (a warning)."""
    zero = rng.uniform(45, 135)
    for row in draft.rows[config]:
        row["torsion_deg"] = [(angle + zero + 180) % 360 - 180 for angle in row["torsion_deg"]]


@fault("molecule-twice", "rotation.duplicates", code="repeated-molecules")
def _scan_twice(draft: Draft, config: str, rng: Random) -> None:
    """A molecule comes again under another key, in another place (a warning)."""
    row, last = pick(draft, config, rng)[1], draft.rows[config][-1]
    blocks = [with_coordinates(block, coordinates(block) + 1) for block in row["mol_blocks"]]
    draft.rows[config].append(row | {"key": f"{row['key']}9", "shard": last["shard"], "mol_blocks": blocks})
    draft.recount(config)
    draft.settle_card()
