"""What models score that use a shortcut instead of the property that a metric names, as a Markdown table.

    python -m benchmarks.evaluator_shortcuts DATASET [FLAG ...]

DATASET has `chirality` and `rotation`. Any further flags go to `gce-eval run`. The last three models do read
handedness from the coordinates, and show what the scores should reward.
"""

import io
import itertools
import sys
import tempfile
import zlib
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
from rdkit import Chem
from rdkit.Chem.rdMolTransforms import GetDihedralRad

from gce_eval import results
from gce_eval.arrays import mean_and_median
from gce_eval.cli import main as command
from tests.evaluator import models

COLUMNS = {
    "chirality": ["mirror_acc", "ESA_AUC", "NN1_acc", "sil_sup", "DBI"],
    "rotation": ["A1_spearman (euclidean)", "torsion_sp (euclidean)"],
}
CALLS = itertools.count(1)


def hashed(describe):
    """Make a model that gives each distinct description a random vector of its own."""
    return lambda molecules: [
        np.random.default_rng(zlib.crc32(repr(describe(one)).encode())).normal(size=16) for one in molecules
    ]


def properties(molecule):
    parts = [molecule, molecule.GetConformer(), *molecule.GetAtoms(), *molecule.GetBonds()]
    return [part.GetPropsAsDict(True) for part in parts], molecule.GetConformer().GetId()


def first_centre(molecule):
    Chem.AssignStereochemistryFrom3D(molecule)
    return min((label for _, label in Chem.FindMolChiralCenters(molecule)), default="")


def helicity(molecules):
    """Return the sum of the sines of the torsions, which knows the twist but not the stereocentres."""
    paths = Chem.MolFromSmarts("[!#1]~[!#1]~[!#1]~[!#1]")
    angles = (
        [GetDihedralRad(one.GetConformer(), *path) for path in one.GetSubstructMatches(paths)]
        for one in molecules
    )
    return [[np.sin(some).sum(), np.sin(2 * np.array(some)).sum(), 1] for some in angles]


def count_of_calls(molecules):
    return [[next(CALLS), 1] for _ in molecules]


def size_of_the_batch(molecules):
    return [[sum(one.GetNumAtoms() for one in molecules), 1]] * len(molecules)


def address_in_memory(molecules):
    return [[id(one) % 2**32, 1] for one in molecules]


chiral_tags, methylene_volumes, place_in_batch = (
    models.with_tags(models.usr),
    models.methylenes,
    models.places,
)
stored_properties = hashed(properties)
header_lines = hashed(lambda one: one.GetPropsAsDict(True))
wedges = hashed(lambda one: [(bond.GetBondDir(), bond.GetStereo()) for bond in one.GetBonds()])
order_of_atoms = hashed(lambda one: [atom.GetAtomicNum() for atom in one.GetAtoms()])
order_of_bonds = hashed(lambda one: [(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in one.GetBonds()])
any_r_centre, cip_labels = hashed(first_centre), models.cip_labels
MODELS = """chiral_tags methylene_volumes place_in_batch count_of_calls size_of_the_batch address_in_memory
    header_lines stored_properties wedges order_of_atoms order_of_bonds any_r_centre helicity cip_labels"""


def main(dataset, *flags):
    allowed = ["--allow", "constant-vectors", "--allow", "zero-vectors", "--unsup-kmax", "2", *flags]
    print("| Model |", " | ".join(itertools.chain(*COLUMNS.values())), "| Warnings on chirality |")
    for name in MODELS.split():
        with tempfile.TemporaryDirectory() as folder:
            usual = ["run", "--model", f"{__spec__.name}:{name}", "--dataset-dir", dataset]
            unseen = io.StringIO()
            with redirect_stdout(unseen), redirect_stderr(unseen), suppress(SystemExit):
                command([*usual, "--output-dir", folder, *allowed])
            found = {task: results.read(Path(folder, task)) for task in COLUMNS}
        values = [dict(found[task].metrics())[label] for task in COLUMNS for label in COLUMNS[task]]
        codes = ", ".join(warning["code"] for warning in found["chirality"].config["warnings"])
        print(f"| {name} |", " | ".join(f"{mean_and_median(one)[0]:.3f}" for one in values), f"| {codes} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
