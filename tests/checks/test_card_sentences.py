"""Break each statement of the dataset card, in every row and again in one file, and audit with no flags.

A breach must fail the audit, give a warning that the manual explains, or be one that the manual says is not
checked.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

import checks
from checks.sample import recipes
from checks.sample.faults import coordinates, mirrored, with_coordinates
from tests.builders.trials import draft_of
from tests.faults.block_edits import without_hydrogens
from tests.helpers import CHECKOUT

MANUAL = (CHECKOUT / "docs/checks.md").read_text(encoding="utf-8")
NOT_CHECKED = MANUAL.partition("## What is not checked")[2].partition("\n## ")[0]
FILES = {"chirality": 2, "rotation": 3, "traj_frames": 2, "traj_energies": 2}


class Fails(NamedTuple):
    check: str


class Warns(NamedTuple):
    code: str


class Unchecked(NamedTuple):
    words: str


class Incomplete:
    """A config with no file at all cannot be told from one that was not downloaded."""


Outcome = Fails | Warns | Unchecked | Incomplete


class Breach(NamedTuple):
    config: str
    edit: Callable
    """A function of the draft, its config and the numbers of the files in which to break the statement."""
    outcome: Outcome
    in_one_file: Outcome | None = None
    """The outcome if only the last file is broken, where that differs."""


def rows_in(draft, config, files):
    rows = draft.rows[config]
    return rows[len(rows) * files[0] // FILES[config] :]


def all_rows(edit):
    """Let `edit` change the list of the rows in the files."""
    return lambda draft, config, files: edit(rows_in(draft, config, files))


def each_row(edit):
    """Update each row with the values that `edit` returns for it."""
    return all_rows(lambda rows: [row.update(edit(row)) for row in rows])


def recounted(edit, *, new_card=False):
    """Mend the counts and offsets after the edit, so that they do not give it away."""

    def apply(draft, config, files):
        edit(draft, config, files)
        draft.recount(config)
        if new_card:
            draft.settle_card()

    return apply


def each_block(edit):
    def of_row(row):
        if "mol_block" in row:
            return {"mol_block": edit(row["mol_block"])}
        return {"mol_blocks": list(map(edit, row["mol_blocks"]))}

    return each_row(of_row)


def each_geometry(move):
    return each_block(lambda block: with_coordinates(block, move(coordinates(block))))


def each_list(column, edit):
    return each_row(lambda row: {column: edit(np.array(row[column])).tolist()})


def each_path(edit):
    def apply(draft, config, files):
        names = draft.file_names(config)
        draft.folder_edits.append(lambda folder: [edit(folder / names[number]) for number in files])

    return apply


def each_table(edit):
    return each_path(lambda path: pq.write_table(edit(pq.read_table(path)), path))


def retyped(column, kind):
    return each_table(lambda t: t.set_column(t.schema.get_field_index(column), column, t[column].cast(kind)))


def read(block):
    return Chem.MolFromMolBlock(block, removeHs=False)


def as_v3000(block):
    return Chem.MolToV3KMolBlock(read(block))


def with_hydrogens(block):
    return Chem.MolToMolBlock(Chem.AddHs(read(block), addCoords=True))


def atoms_reversed(block):
    molecule = read(block)
    return Chem.MolToMolBlock(Chem.RenumberAtoms(molecule, list(range(molecule.GetNumAtoms()))[::-1]))


def key_counted_from_1(row):
    start, _, stereo = row["key"].rpartition("_")
    centres = (centre[1:].split(":") for centre in stereo.split(";") if ":" in centre)
    return {"key": f"{start}_{';'.join(f'A{int(atom) + 1}:{label}' for atom, label in centres) or stereo}"}


def renamed(row, mol_id=None, en_id=None):
    mol_id, en_id = mol_id or row["mol_id"], en_id or row["en_id"]
    return {"mol_id": mol_id, "en_id": en_id, "key": f"{mol_id}::en{en_id}_{row['key'].rpartition('_')[2]}"}


def noise(seed, sigma, shape):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def one_stereoisomer_per_parent(rows):
    firsts = {}
    for number, row in enumerate(rows):
        first = firsts.setdefault(row["mol_id"], row)
        if len(first["mol_blocks"]) >= len(row["mol_blocks"]):
            blocks = first["mol_blocks"][: len(row["mol_blocks"])]
            row["mol_blocks"] = [with_coordinates(block, coordinates(block) + number) for block in blocks]
            row["key"] = renamed(first, en_id=row["en_id"])["key"]


def turned_copies(row, angle):
    """The row's first conformer again and again, turned further each time about its rotatable bonds."""
    molecule, blocks = read(row["mol_blocks"][0]), []
    bonds = {frozenset(match[1:3]): match for match in molecule.GetSubstructMatches(recipes.ROTATABLE)}
    for _ in row["mol_blocks"]:
        blocks.append(with_coordinates(row["mol_blocks"][0], molecule.GetConformer().GetPositions()))
        for atoms in bonds.values():
            now = rdMolTransforms.GetDihedralDeg(molecule.GetConformer(), *atoms)
            rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *atoms, now + angle)
    return {"mol_blocks": blocks}


def stretched_copies(row, count):
    block = row["mol_blocks"][0]
    return {"mol_blocks": [with_coordinates(block, coordinates(block) * (1 + n / 4)) for n in range(count)]}


def one_molecule_turned(rows):
    model = max(rows, key=lambda row: row["n_conformers"]).copy()
    for number, row in enumerate(rows):
        turn = np.linalg.qr(noise(number, 1, (3, 3)))[0]
        turn *= np.linalg.det(turn)
        blocks = [with_coordinates(block, coordinates(block) @ turn) for block in model["mol_blocks"]]
        row["mol_blocks"] = list(map(atoms_reversed, blocks)) if number % 2 else blocks
        row["torsion_deg"] = model["torsion_deg"]


@cache
def octanol():
    molecule = recipes.embedded(Chem.MolFromSmiles("CCCCCCCCO"), np.random.default_rng(0))
    return Chem.MolToMolBlock(Chem.RemoveHs(molecule))


def as_octanol(block):
    return with_coordinates(
        octanol(), coordinates(octanol()) + coordinates(block).sum(axis=0) + len(block) / 99
    )


def rescanned(row, angles):
    molecule, blocks = read(row["mol_blocks"][0]), []
    for angle in angles:
        atoms = molecule.GetSubstructMatch(recipes.INTER_RING)
        rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), *atoms, float(angle))
        blocks.append(Chem.MolToMolBlock(molecule))
    return {"mol_blocks": blocks, "torsion_deg": list(angles)}


def column_of(name, values):
    """Give the rows the values that `values` makes of their column."""
    return all_rows(
        lambda rows: [
            row.update({name: value})
            for row, value in zip(rows, values([row[name] for row in rows]), strict=True)
        ]
    )


def without_every_other_row(draft, config, files):
    kept = len(draft.rows[config]) - len(rows_in(draft, config, files))
    del draft.rows[config][kept::2]


def other_licence(draft, config, files):
    def edit(folder):
        (folder / "README.md").write_text((folder / "README.md").read_text().replace("cc-by-sa-4.0", "mit"))

    draft.folder_edits.append(edit)


def wrapped(angles):
    return (angles + 180) % 360 - 180


def chirality(edit, outcome, in_one_file=None):
    return Breach("chirality", edit, outcome, in_one_file)


def rotation(edit, outcome, in_one_file=None):
    return Breach("rotation", edit, outcome, in_one_file)


def frames(edit, outcome, in_one_file=None):
    return Breach("traj_frames", edit, outcome, in_one_file)


def energies(edit, outcome, in_one_file=None):
    return Breach("traj_energies", edit, outcome, in_one_file)


BREACHES = {
    "the configs and their files": energies(
        each_path(lambda path: path.unlink()), Incomplete(), Fails("files.complete")
    ),
    "the standalone copies": rotation(each_table(lambda table: table), Unchecked("standalone copies")),
    "the one split": rotation(
        each_path(lambda path: path.rename(path.with_name(path.name.replace("train", "test")))),
        Fails("files.complete"),
    ),
    "the licence": rotation(other_licence, Warns("licence")),
    "chirality: the rows": chirality(recounted(without_every_other_row), Fails("chirality.counts")),
    "chirality: the conformers": chirality(
        recounted(each_row(lambda row: {"mol_blocks": row["mol_blocks"][:2]})), Fails("chirality.counts")
    ),
    "chirality: one row per stereoisomer": chirality(
        all_rows(one_stereoisomer_per_parent), Unchecked("different stereoisomers")
    ),
    "chirality: the parents": chirality(
        each_row(lambda row: renamed(row, row["mol_id"] + row["en_id"])), Fails("chirality.counts")
    ),
    "chirality: V2000": chirality(each_block(as_v3000), Fails("chirality.molblocks")),
    "chirality: 3D": chirality(each_geometry(lambda xyz: xyz * [0, 1, 1]), Fails("chirality.molblocks")),
    "chirality: the form of a key": chirality(
        each_row(lambda row: {"key": row["key"].replace("::", ":")}), Fails("chirality.key")
    ),
    "chirality: atoms counted from 0": chirality(each_row(key_counted_from_1), Fails("chirality.cip")),
    "chirality: the centres listed": chirality(
        each_row(lambda row: {"key": row["key"].partition(";")[0]}),
        Fails("chirality.cip"),
        Warns("omitted-centre"),
    ),
    "chirality: the achiral rows": chirality(
        each_row(lambda row: {"key": row["key"].rpartition("_")[0] + "_achiral"}), Fails("chirality.counts")
    ),
    "chirality: unique keys": chirality(
        column_of("key", lambda keys: [keys[0]] * len(keys)), Fails("chirality.key")
    ),
    "chirality: mol_id is a ChEMBL id": chirality(
        each_row(lambda row: renamed(row, row["mol_id"].replace("CHEMBL", "ZINC"))), Fails("chirality.key")
    ),
    "chirality: mol_id is the parent's": chirality(
        each_row(lambda row: renamed(row, row["mol_id"] + "0")),
        Unchecked("ChEMBL"),
        Fails("chirality.counts"),  # One parent has rows in both files.
    ),
    "chirality: en_id from 0 to 4": chirality(
        each_row(lambda row: renamed(row, en_id=str(int(row["en_id"]) + 5))), Fails("chirality.schema")
    ),
    "chirality: en_id as in the key": chirality(
        each_row(lambda row: {"en_id": str((int(row["en_id"]) + 1) % 5)}), Fails("chirality.key")
    ),
    "chirality: up to 20 conformers": chirality(
        recounted(each_row(lambda row: stretched_copies(row, 21)), new_card=True), Fails("chirality.schema")
    ),
    "chirality: n_conformers": chirality(
        each_row(lambda row: {"n_conformers": row["n_conformers"] + 1}), Fails("chirality.lengths")
    ),
    "chirality: offset": chirality(
        each_row(lambda row: {"offset": row["offset"] + 1}), Fails("chirality.offsets")
    ),
    "chirality: the types": chirality(retyped("en_id", pa.int64()), Fails("chirality.schema")),
    "chirality: explicit hydrogens": chirality(each_block(without_hydrogens), Fails("chirality.hydrogens")),
    "chirality: noise on every atom": chirality(
        each_row(lambda row: turned_copies(row, 97)), Fails("chirality.noise"), Warns("no-noise")
    ),
    "chirality: the size of the noise": chirality(
        each_geometry(lambda xyz: xyz + noise(int(abs(xyz.sum()) * 1e4), 0.12, xyz.shape)), Warns("sigma")
    ),
    "chirality: isotropic noise": chirality(
        each_geometry(lambda xyz: xyz + noise(int(abs(xyz.sum()) * 1e4), 0.03, xyz.shape) * [1, 0, 0]),
        Unchecked("isotropic"),
    ),
    "chirality: the spacing": chirality(each_row(lambda row: turned_copies(row, 2)), Fails("chirality.rmsd")),
    "chirality: one conformer if rigid": chirality(
        recounted(each_row(lambda row: stretched_copies(row, 2)), new_card=True), Fails("chirality.rigid")
    ),
    "chirality: the CIP labels": chirality(each_block(mirrored), Fails("chirality.cip")),
    "rotation: the rows": rotation(recounted(without_every_other_row), Fails("rotation.counts")),
    "rotation: one row per molecule": rotation(
        recounted(all_rows(one_molecule_turned), new_card=True), Warns("repeated-molecules")
    ),
    "rotation: V2000": rotation(each_block(as_v3000), Fails("rotation.molblocks")),
    "rotation: 3D": rotation(each_geometry(lambda xyz: xyz * [0, 1, 1]), Fails("rotation.geometry")),
    "rotation: unique keys": rotation(
        column_of("key", lambda keys: [keys[0]] * len(keys)), Fails("rotation.key")
    ),
    "rotation: shard from 0 to 15": rotation(
        each_row(lambda row: {"shard": row["shard"] + 16}), Fails("rotation.schema")
    ),
    "rotation: the rows of each shard": rotation(
        recounted(column_of("shard", lambda shards: [shards[0]] * len(shards))), Fails("rotation.counts")
    ),
    "rotation: grouped by shard": rotation(
        recounted(column_of("shard", lambda shards: shards[::2] + shards[1::2])), Fails("rotation.shards")
    ),
    "rotation: up to 20 conformers": rotation(
        recounted(each_row(lambda row: rescanned(row, np.arange(21) * 5.0)), new_card=True),
        Fails("rotation.schema"),
    ),
    "rotation: n_conformers": rotation(
        each_row(lambda row: {"torsion_deg": [*row["torsion_deg"], 0]}), Fails("rotation.lengths")
    ),
    "rotation: offset": rotation(each_row(lambda row: {"offset": 0}), Fails("rotation.offsets")),
    "rotation: the types": rotation(retyped("torsion_deg", pa.list_(pa.float64())), Fails("rotation.schema")),
    "rotation: implicit hydrogens": rotation(each_block(with_hydrogens), Fails("rotation.counts")),
    "rotation: torsion_deg is the angle": rotation(
        each_list("torsion_deg", lambda angles: wrapped(angles + 90)),
        Warns("not-the-dihedral"),
        Fails("rotation.torsions"),
    ),
    "rotation: torsion_deg in degrees": rotation(
        each_list("torsion_deg", np.radians), Fails("rotation.torsions")
    ),
    "rotation: torsion_deg is aligned": rotation(
        each_list("torsion_deg", lambda angles: np.roll(angles, 1)), Fails("rotation.torsions")
    ),
    "rotation: torsion_deg from -180 to 180": rotation(
        each_list("torsion_deg", lambda angles: angles % 360), Fails("rotation.schema")
    ),
    "rotation: no energies": rotation(
        each_table(lambda table: table.append_column("energies", table["torsion_deg"])),
        Fails("rotation.schema"),
    ),
    "rotation: bi-aryls": rotation(each_block(as_octanol), Fails("rotation.torsions")),
    "rotation: a scan": rotation(
        each_row(lambda row: rescanned(row, [row["torsion_deg"][0]] * row["n_conformers"])),
        Fails("rotation.molblocks"),
    ),
    "rotation: steps of 2.5 degrees": rotation(
        each_row(lambda row: rescanned(row, np.array(row["torsion_deg"]) * 0.987)), Unchecked("2.5°")
    ),
    "rotation: redundant conformers removed": rotation(
        each_row(lambda row: rescanned(row, 30 + np.arange(row["n_conformers"]) * 2.5)), Unchecked("DBSCAN")
    ),
    "traj_frames: the rows": frames(without_every_other_row, Fails("traj_frames.counts")),
    "traj_frames: V2000": frames(each_block(as_v3000), Fails("traj_frames.molblocks")),
    "traj_frames: 3D": frames(each_geometry(lambda xyz: xyz * [1, 1, 0]), Fails("traj_frames.molblocks")),
    "traj_frames: the ten names": frames(
        each_row(lambda row: {"mol_type": row["mol_type"][6:]}), Fails("traj_frames.schema")
    ),
    "traj_frames: frame_idx from 0": frames(
        each_row(lambda row: {"frame_idx": row["frame_idx"] + 1}), Fails("traj_frames.order")
    ),
    "traj_frames: one block in order": frames(
        column_of("frame_idx", lambda indices: indices[::-1]), Fails("traj_frames.order")
    ),
    "traj_frames: the types": frames(retyped("frame_idx", pa.int64()), Fails("traj_frames.schema")),
    "traj_frames: explicit hydrogens": frames(each_block(without_hydrogens), Fails("traj_frames.molblocks")),
    "traj_frames: in Å": frames(each_geometry(lambda xyz: xyz * 1.8897), Fails("traj_frames.geometry")),
    "traj_frames: the order of atoms": frames(each_block(atoms_reversed), Fails("traj_frames.molblocks")),
    "traj_frames: rMD17's coordinates": frames(each_geometry(lambda xyz: xyz + 1), Unchecked("`--rmd17`")),
    "traj_energies: the rows": energies(without_every_other_row, Fails("traj_energies.counts")),
    "traj_energies: the names": energies(
        column_of("mol_type", lambda names: [*names[1:], names[0]]), Fails("traj_energies.level")
    ),
    "traj_energies: n_frames": energies(
        each_row(lambda row: {"n_frames": row["n_frames"] - 1, "energies": row["energies"][:-1]}),
        Fails("traj_energies.frames"),
    ),
    "traj_energies: the types": energies(retyped("n_frames", pa.int32()), Fails("traj_energies.schema")),
    "traj_energies: totals": energies(
        each_list("energies", lambda values: values - values.mean()), Fails("traj_energies.level")
    ),
    "traj_energies: in kcal/mol": energies(
        each_list("energies", lambda values: values * 0.0433641), Fails("traj_energies.level")
    ),
    "traj_energies: aligned": energies(each_list("energies", np.flip), Fails("traj_energies.alignment")),
    "traj_energies: float64": energies(each_list("energies", np.float32), Fails("traj_energies.float64")),
    "traj_energies: rMD17's values": energies(
        each_list("energies", lambda values: values + 0.001), Unchecked("`--rmd17`")
    ),
}


@pytest.mark.parametrize("where", ["every row", "one file"])
@pytest.mark.parametrize("subject", BREACHES)
def test_a_breach_of_the_card_is_found_or_disclosed(tmp_path, subject, where):
    config, edit, outcome, in_one_file = BREACHES[subject]
    draft, files = draft_of(config), range(FILES[config])
    draft.reference, draft.files = {}, dict(FILES)
    draft.settle_card()
    if where == "one file":
        files, outcome = files[-1:], in_one_file or outcome
    edit(draft, config, files)
    draft.write(tmp_path)

    report = checks.audit(tmp_path, card=tmp_path / "card.toml", jobs=1)
    match outcome:
        case Fails(check):
            assert report[check].status == "failed"
            assert report.exit_code == 1
        case Warns(code):
            assert code in [cause.code for result in report.checks for cause in result.by_cause]
            assert f"`{code}`" in MANUAL
        case Incomplete():
            assert report.exit_code == 2
        case Unchecked(words):
            assert report.exit_code == 0
            assert words in NOT_CHECKED
