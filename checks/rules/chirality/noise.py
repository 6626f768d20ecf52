"""`chirality.noise`: estimate the noise on the atoms from the scatter of bond lengths within rows."""

import math
from dataclasses import dataclass

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.rules.shared.geometry import NOISY
from checks.rules.shared.structures import count_compared_rows, skip_if_nothing_was_compared
from molblocks.ensembles import bond_length_scatter
from molblocks.geometry import have_sound_bonds
from schemas.loading.rows import Place

NOISE_RANGE = (0.07, 0.11)
"""The accepted range of the noise's standard deviation, in Å. The card says "about 0.09"."""

LEAST_ROW_NOISE, LEAST_FREEDOM = 0.02, 20
"""A row has no noise if its estimate is under 0.02 Å and rests on at least 20 degrees of freedom.

The lowest estimate among 325 valid rows was 0.072 Å.
"""
LEAST_FILE_FREEDOM = 200
"""The degrees of freedom that one file needs for an estimate of its own.

With this many, the accepted range is four standard errors wide on either side.
"""


@dataclass
class _Scatter(Totals):
    squares: float = 0.0
    freedom: int = 0


NOISE = Check(
    "chirality.noise",
    unit="rows",
    claim="Atoms carry Gaussian noise of about 0.09 Å, as the scatter of bond lengths within rows shows.",
    warnings={
        "sigma": "The conformers were optimised afterwards, or made by another recipe.",
        "no-noise": "The row was added without the card's noise, or was optimised afterwards.",
    },
    widespread=("no-noise",),
    worst={"sigma": lambda sigma: np.abs(sigma - np.mean(NOISE_RANGE)), "no-noise": np.negative},
    totals=_Scatter,
)


@NOISE.on_batch
def check_rows_have_noise(batch: Batch, out: Recorder[_Scatter]) -> None:
    # Torn or rescaled conformers would distort the estimate, and `chirality.geometry` reports them.
    counted = batch.like_typical & have_sound_bonds(batch.blocks.molecules, NOISY)
    squares, freedom = bond_length_scatter(batch.blocks.molecules, batch.starts, batch.typical, counted)
    out.totals.add(_Scatter(float(squares.sum()), int(freedom.sum())))
    count_compared_rows(batch, out, freedom > 0)
    for row in np.flatnonzero(freedom >= LEAST_FREEDOM).tolist():
        out.count_at_risk(1)
        if (sigma := _noise(squares[row], freedom[row])) < LEAST_ROW_NOISE:
            message = (
                f"its bond lengths imply a noise of {sigma:.3f} Å, under {LEAST_ROW_NOISE}; "
                "the card says about 0.09"
            )
            out.report("no-noise", message, batch.rows.place(row), value=sigma)


def _noise(squares: float, freedom: int) -> float:
    """Return the standard deviation of one coordinate. A bond's variance is that of both its atoms."""
    return math.sqrt(squares / freedom / 2)


@NOISE.at_end
def check_noise_is_the_cards(gathered: Gathered[_Scatter], out: Recorder) -> None:
    totals = gathered.totals
    skip_if_nothing_was_compared(gathered, out, "no row has two plausible conformers to compare")
    if not totals.freedom:
        return
    out.measure("sigma", _noise(totals.squares, totals.freedom))
    files = [(file, one) for file, one in gathered.by_file().items() if one.freedom >= LEAST_FILE_FREEDOM]
    low, high = NOISE_RANGE
    for file, scatter in ((None, totals), *files):
        if not low <= (sigma := _noise(scatter.squares, scatter.freedom)) <= high:
            message = (
                f"bond lengths imply a noise of {sigma:.3f} Å, outside {low} to {high}; "
                "the card says about 0.09"
            )
            out.report("sigma", message, Place(out.check.config, file), value=sigma, extent=f"{sigma:.3f}")
            if file is None:
                break
