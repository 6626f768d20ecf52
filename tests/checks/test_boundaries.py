"""Each limit that the manual states, with one case just inside it and one just outside."""

import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

import checks
from checks.rules.chirality import rmsd
from checks.sample.faults import coordinates, with_coordinates
from molblocks.elements import COVALENT_RADII
from schemas.precision import precision_of
from tests.checks.test_chirality import one_row
from tests.faults import plant
from tests.helpers import found, waiver_file


def codes(bench, draft, check):
    return [finding.code for finding in bench.check(draft, check).findings]


def put_on_a_line(draft, config, smiles, positions):
    """Make the config's only row a molecule whose atoms lie at these distances along a line."""
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    molecule.UpdatePropertyCache()
    xyz = np.column_stack([positions, np.zeros(len(positions)), np.ones(len(positions))])
    block = with_coordinates(Chem.MolToMolBlock(molecule), xyz)
    draft.rows = {config: [draft.rows[config][0] | {"mol_blocks": [block]}]}


@pytest.mark.parametrize(
    ("config", "smiles", "low", "high"),
    [
        ("rotation", "C[H]", 0.75, 1.3),
        ("chirality", "CC", 0.35, 1.6),
        ("chirality", "C[H]", 0.3, 1.8),
    ],
)
def test_bond_lengths(bench, draft, config, smiles, low, high):
    radii = COVALENT_RADII[[6, 1 if "H" in smiles else 6]].sum()
    for ratio, is_sound in (
        (low - 0.01, False),
        (low + 0.01, True),
        (high - 0.01, True),
        (high + 0.01, False),
    ):
        put_on_a_line(draft, config, smiles, [0, ratio * radii])
        assert codes(bench, draft, f"{config}.geometry") == ([] if is_sound else ["bond-length"])


@pytest.mark.parametrize(
    ("bonds", "ratio", "expected"),
    [(5, 0.69, ["scale"]), (5, 0.71, []), (5, 1.39, []), (5, 1.41, ["scale"]), (4, 1.41, [])],
)
def test_scale(bench, draft, bonds, ratio, expected):
    put_on_a_line(draft, "chirality", "C" * (bonds + 1), np.arange(bonds + 1) * ratio * 2 * COVALENT_RADII[6])
    assert codes(bench, draft, "chirality.geometry") == expected


@pytest.mark.parametrize(("height", "expected"), [(0.009, ["flat"]), (0.011, [])])
def test_flat_conformers(bench, draft, height, expected):
    blocks = one_row(draft, "CC")["mol_blocks"]
    turns = np.arange(8) * np.pi / 4
    crown = np.column_stack([2 * np.cos(turns), 2 * np.sin(turns), height * np.cos(4 * turns)])
    blocks[0] = with_coordinates(blocks[0], crown)
    assert codes(bench, draft, "chirality.molblocks") == expected


@pytest.mark.parametrize(("cis", "trans", "differs"), [(44, 136, True), (46, 180, False), (0, 134, False)])
def test_double_bonds(bench, draft, cis, trans, differs):
    blocks = one_row(draft, "C/C=C/C")["mol_blocks"]
    molecule = Chem.MolFromMolBlock(blocks[0], removeHs=False)
    template = blocks.pop()
    for angle in (cis, trans):
        rdMolTransforms.SetDihedralDeg(molecule.GetConformer(), 0, 1, 2, 3, angle)
        blocks.append(with_coordinates(template, molecule.GetConformer().GetPositions()))
    assert codes(bench, draft, "chirality.cip") == (["double-bond-differs"] if differs else [])


@pytest.mark.parametrize(
    ("sigma", "expected"), [(0.069, ["sigma"]), (0.071, []), (0.109, []), (0.111, ["sigma"])]
)
def test_noise(bench, draft, sigma, expected):
    put_on_a_line(draft, "chirality", "CC", [0, 1.5])
    blocks = draft.rows["chirality"][0]["mol_blocks"]
    # Two lengths that differ by 2σ have the variance 2σ², as the noise of two atoms would give them.
    blocks.append(with_coordinates(blocks[0], np.array([[0, 0, 1], [1.5 + 2 * sigma, 0, 1]])))
    assert codes(bench, draft, "chirality.noise") == expected


@pytest.mark.parametrize(("count", "expected"), [(3, []), (4, ["not-compared"])])
def test_conformers_compared(bench, draft, monkeypatch, count, expected):
    monkeypatch.setattr(rmsd, "MAX_COMPARED", 3)
    blocks = one_row(draft, "CCCC")["mol_blocks"]
    blocks += [with_coordinates(blocks[0], coordinates(blocks[0]) * size) for size in range(2, count + 1)]
    assert codes(bench, draft, "chirality.rmsd") == expected


@pytest.mark.parametrize("config", ["chirality", "rotation"])
def test_a_row_without_conformers(bench, draft, config):
    draft.rows[config][3]["mol_blocks"] = []
    draft.recount(config)
    assert found(bench.check(draft, f"{config}.schema")) == [("out-of-range", 3)]


@pytest.mark.parametrize(("shift", "share"), [(0.009, 1), (0.011, 0)])
def test_the_grid_of_angles(bench, draft, shift, share):
    for row in draft.rows["rotation"]:
        row["torsion_deg"] = [angle + shift for angle in row["torsion_deg"]]
    assert bench.check(draft, "rotation.torsions").measurements["share_on_grid"] == share


@pytest.mark.parametrize(("negated", "expected"), [(20, []), (21, ["sign-differs"])])
def test_the_share_of_the_other_sign(bench, draft, negated, expected):
    row = max(draft.rows["rotation"], key=lambda row: row["n_conformers"])
    opposite = row | {"torsion_deg": [-angle for angle in row["torsion_deg"]]}
    draft.rows = {"rotation": [opposite] * negated + [row] * (3 * 80 - negated)}
    assert codes(bench, draft, "rotation.torsions") == expected


@pytest.mark.parametrize(("cast", "is_float32"), [(10, False), (11, True)])
def test_the_share_of_float32_values(cast, is_float32):
    energies = np.random.default_rng(0).normal(-97_000, 5, 1000)
    energies[:cast] = energies[:cast].astype(np.float32)
    assert precision_of(energies).is_reduced == is_float32


@pytest.mark.parametrize(("noise", "fit", "errors"), [(0.85, 0.55, 0), (0.98, 0.45, 1)])
def test_the_fit_of_the_energies(bench, draft, noise, fit, errors):
    row = draft.rows["traj_energies"][9]
    row["energies"] = (
        np.random.default_rng(0).normal(row["energies"], noise * np.std(row["energies"])).tolist()
    )
    result = bench.check(draft, "traj_energies.alignment")
    assert result.errors == errors
    assert result.measurements["rmd17_uracil"] == pytest.approx(fit, abs=0.05)


@pytest.mark.parametrize(("faulty", "examined"), [(9, 1), (10, 0)])
def test_the_faulty_frames_that_a_fit_can_spare(bench, draft, faulty, examined):
    for row in draft.rows["traj_frames"][-faulty:]:
        row["mol_block"] = ""
    assert bench.check(draft, "traj_energies.alignment").examined == examined


@pytest.mark.parametrize("index", [-1, 200])
def test_a_frame_that_rmd17_lacks(bench, draft, index):
    draft.rows["traj_frames"][5]["frame_idx"] = index
    assert found(bench.check(draft, "traj_frames.rmd17")) == [("no-such-frame", 5)]


@pytest.mark.parametrize("frames", [199, 201])
def test_fewer_or_more_energies_than_frames(bench, draft, frames):
    draft.rows["traj_energies"][0]["n_frames"] = frames
    assert found(bench.check(draft, "traj_energies.frames")) == [("count-differs", 0)]


def test_a_new_warning_that_is_waived_does_not_block_a_gate(bench, draft, sample, tmp_path):
    key = draft.rows["rotation"][plant(draft, "clash").row]["key"]
    options = {
        "baseline": sample.folder,
        "card": sample.card,
        "configs": ["rotation"],
        "skip": ["files.mirror"],
    }
    candidate = bench.write(draft).folder
    of_the_fault = ("clash", "bond-angle", "not-planar", "not-tetrahedral")
    waivers = waiver_file(tmp_path, *(("rotation.geometry", code, key) for code in of_the_fault))
    verdicts = [checks.gate(candidate, waivers=file, jobs=1, **options).verdict for file in (None, waivers)]
    assert verdicts == ["fail", "pass"]
