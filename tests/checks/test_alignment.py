"""Energies against geometries, with no reference."""

from itertools import cycle

import numpy as np
import pytest
from rdkit import Chem

from checks.sample.draft import trajectory_rows
from checks.sample.faults import with_coordinates
from schemas.dataset import MOL_TYPES
from tests.shared_data import shared

CHECK = "traj_energies.alignment"
SLIPS = {
    "shifted": (lambda e: np.roll(e, 1), 0),
    "shifted back": (lambda e: np.roll(e, -1), 0),
    "reversed": (lambda e: e[::-1], None),
    "slipped half way": (lambda e: np.append(e[:500], np.roll(e[500:], 1)), 500),
    "slipped near the end": (lambda e: np.append(e[:880], np.roll(e[880:], -1)), 880),
    "slipped by five": (lambda e: np.append(e[:850], np.roll(e[850:], 5)), None),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_found_where_it_starts(bench, draft, slip):
    edit, start = SLIPS[slip]
    row = draft.rows["traj_energies"][9]
    row["energies"] = edit(np.array(row["energies"])).tolist()
    (finding,) = bench.check(draft, CHECK, rmd17=None).findings
    assert finding.code == "not-aligned"
    assert finding.row == 9
    assert start is None or abs(finding.conformer - start) < 15


def test_short_trajectories_are_skipped_and_a_lost_frame_is_unexamined(bench, draft):
    result = bench.check(draft, CHECK)
    assert result.examined == 1
    assert "only 1 of 10 molecules can be judged: a fit needs 1,000 frames" in result.reason
    del draft.rows["traj_frames"][-1]
    assert bench.check(draft, CHECK).status == "not_run"
    del draft.rows["traj_energies"][9]
    assert bench.check(draft, CHECK).status == "skipped"


def test_each_slip_of_real_frames_fails(bench, draft):
    draft.rows, draft.reference = {"traj_frames": [], "traj_energies": []}, {}
    for mol_type in MOL_TYPES[-len(SLIPS) :]:
        arrays, molecule = np.load(shared(f"real/rmd17/{mol_type}.npz")), Chem.RWMol()
        for number in arrays["nuclear_charges"].tolist():
            molecule.AddAtom(Chem.Atom(number))
        molecule.UpdatePropertyCache()
        template = Chem.MolToMolBlock(molecule).replace("2D", "3D")
        frames, energies = trajectory_rows(
            mol_type, [with_coordinates(template, xyz) for xyz in arrays["coords"]], arrays["energies"]
        )
        draft.rows["traj_frames"] += frames
        draft.rows["traj_energies"].append(energies)
    sound = [np.array(row["energies"]) for row in draft.rows["traj_energies"]]
    for row, energies, (edit, _) in zip(draft.rows["traj_energies"], sound, cycle(SLIPS.values())):
        row["energies"] = edit(energies).tolist()
    assert [finding.row for finding in bench.check(draft, CHECK, rmd17=None).findings] == list(
        range(len(SLIPS))
    )
