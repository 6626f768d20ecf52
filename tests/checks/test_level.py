"""Energies against the level that rMD17's have, with no reference."""

import numpy as np
import pytest

from schemas.dataset import RMD17_LEVELS
from tests.helpers import found
from tests.shared_data import shared

CHECK = "traj_energies.level"


@pytest.mark.parametrize(
    ("edit", "ending"),
    [
        (lambda e: e * 0.0433641, "scaled by 0.0433641 (eV)"),
        (lambda e: e / 627.5095, "(hartree)"),
        (lambda e: e * -4.184, "negated, and scaled by 4.184 (kJ/mol)"),
        (lambda e: e * 23.0605, "(taken for eV, and converted to kcal/mol again)"),
        (lambda e: -e, "they are negated"),
        (lambda e: e - e.mean() + RMD17_LEVELS["rmd17_ethanol"] - 460, "shifted by about -460"),
        (lambda e: e - e.mean(), "shifted by about +97,076"),
        (lambda e: e - e.mean() + RMD17_LEVELS["rmd17_uracil"], "at the level of rmd17_uracil"),
        (lambda e: (e - e.mean()) * 1e306, "200 of 200 do not"),
    ],
)
def test_the_mistake_is_named(bench, draft, edit, ending):
    row = draft.rows["traj_energies"][3]
    row["energies"] = edit(np.array(row["energies"])).tolist()
    result = bench.check(draft, CHECK, rmd17=None)
    assert found(result) == [("wrong-level", 3)]
    assert result.findings[0].message.endswith(ending)


@pytest.mark.parametrize(("gap", "frames"), [(100, []), (100.01, [7])])
def test_one_stray_energy_is_found_at_its_frame(bench, draft, gap, frames):
    draft.rows["traj_energies"][3]["energies"][7] = RMD17_LEVELS["rmd17_ethanol"] + gap
    assert [finding.conformer for finding in bench.check(draft, CHECK, rmd17=None).findings] == frames


@pytest.mark.parametrize(("factor", "errors"), [(1, 0), (0.0433641, 10), (-1, 10)])
def test_real_energies_pass_only_as_they_are(bench, draft, factor, errors):
    for row in draft.rows["traj_energies"]:
        row["energies"] = (np.load(shared(f"real/rmd17/{row['mol_type']}.npz"))["energies"] * factor).tolist()
    result = bench.check(draft, CHECK, rmd17=None)
    assert result.examined == 10
    assert result.errors == errors
