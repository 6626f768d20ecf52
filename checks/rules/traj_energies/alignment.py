"""`traj_energies.frames` and `traj_energies.alignment`: each frame has an energy, and it is its own.

Neither check needs a reference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from xxhash import xxh3_128_hexdigest

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.gathered import Gathered
from checks.engine.plan import why_absent
from checks.engine.recorder import Recorder, Totals
from checks.rules.shared.geometry import RELAXED
from checks.rules.shared.trajectories import atoms_of, energies_of, frames_with_right_atoms, molecules_in
from molblocks.blocks import Floats
from molblocks.elements import atomic_numbers
from molblocks.energy_fit import LAGS, better_stretch, feature_count, predict_energies
from molblocks.geometry import have_sound_bonds, with_guessed_bonds
from schemas.loading.rows import Place
from schemas.validation.columns import Integers

Coordinates = NDArray[np.float32]

MIN_FRAMES, MIN_R_SQUARED = 1000, 0.5
FRAMES_PER_FEATURE = 1.8
"""The fewest frames that a fit needs for each feature.

This is the ratio for azobenzene with 1,000 frames, the poorest case in which real data was seen to fit.
"""
MAX_ATOMS, MAX_BYTES = 45, 256 << 20


def frames_config(context: Context, config: str) -> str:
    """Return the config that holds the frames of this config's energies."""
    frames = context.card.shape.frames_of(config)
    assert frames is not None, "only configs of energies come here"
    return frames


def without_frames(context: Context, config: str) -> WhyNotRun | None:
    name = frames_config(context, config)
    if name not in context.configs:
        return skipped(f"{name} was left out by --config")
    if name not in context.source.configs:
        return why_absent(context, name)
    shortfall = context.source.configs[name].shortfall
    return lacking(shortfall) if shortfall else None


FRAMES = Check(
    "traj_energies.frames",
    unit="molecules",
    claim="The energies have the same molecules and frame counts as the frames.",
    errors={
        "count-differs": "Frames were dropped from, or added to, one of the two configs.",
        "no-frames": "A molecule was dropped from the config of frames.",
        "no-energies": "A molecule was dropped from the config of energies.",
    },
    unless=without_frames,
    needs=lambda context, config: Needs(index=[config, frames_config(context, config)]),
    judged_at_end=True,
)


@FRAMES.at_end
def check_each_frame_has_an_energy(gathered: Gathered, out: Recorder) -> None:
    configs, own_name = gathered.context.source.configs, out.check.subject
    frames_name = frames_config(gathered.context, own_name)
    energies, lost = gathered.index(own_name)
    frames, lost_frames = gathered.index(frames_name)
    named = all(rows.model.accepts("mol_type", rows.column("mol_type")).all() for rows in (energies, frames))
    if lost or lost_frames or configs[own_name].shortfall or not named:
        out.count_unexamined(max(len(energies), 1), "some rows cannot be read, or name no known molecule")
        return
    counts = frames.value_counts("mol_type")
    molecules = energies.column("mol_type").to_pylist()
    for row, (mol_type, stated) in enumerate(
        zip(molecules, energies.column("n_frames").to_pylist(), strict=True)
    ):
        if stated is None:
            out.count_unexamined(1, "some rows have no n_frames")
            continue
        out.count_examined(1)
        if mol_type not in counts:
            out.report("no-frames", f"{frames_name} has no rows of {mol_type}", energies.place(row))
        elif counts[mol_type] != stated:
            message = f"n_frames is {stated:,}, but {frames_name} has {counts[mol_type]:,} rows of {mol_type}"
            out.report("count-differs", message, energies.place(row), extent=counts[mol_type])
    for mol_type in (mol_type for mol_type in counts if mol_type not in molecules):
        out.count_examined(1)
        message = f"{frames_name} has {counts[mol_type]:,} rows of {mol_type}, but {own_name} has none"
        out.report("no-energies", message, Place(own_name, key=mol_type), extent=counts[mol_type])


class _Frames(NamedTuple):
    """The frames of one molecule in one batch."""

    mol_type: str
    rows: int
    indices: Integers
    xyz: Coordinates
    """The coordinates of the frames that have no fault. `indices` has the `frame_idx` of each."""


@dataclass
class _Trajectories(Totals):
    energies: list[tuple[Place, Floats]] = field(default_factory=list)
    frames: list[_Frames] = field(default_factory=list)


ALIGNMENT = Check(
    "traj_energies.alignment",
    claim="The energies follow the geometries: a cross-validated fit on the atoms' distances has R² of 0.5 "
    "or more, and no stretch fits better one frame off.",
    unit="molecules",
    errors={
        "not-aligned": "Frames or energies were dropped, shifted, sorted or reversed apart from each other."
    },
    unless=without_frames,
    needs=lambda context, config: Needs(batches=[frames_config(context, config)]),
    judged_at_end=True,
    counts_lost_rows=True,
    worst={"not-aligned": np.negative},
    totals=_Trajectories,
)


@ALIGNMENT.on_batch
def gather_energies_and_frames(batch: Batch, out: Recorder[_Trajectories]) -> None:
    rows = batch.rows
    if rows.config == out.check.subject:
        out.totals.energies += [(rows.place(row), energies_of(rows, row)) for row in range(len(rows))]
        return
    # One torn or rescaled frame would ruin the fit, and `traj_frames.geometry` names it.
    sound = have_sound_bonds(with_guessed_bonds(batch.blocks.molecules), RELAXED) & rows.present("frame_idx")
    for mol_type, among in molecules_in(batch):
        frames, atoms = frames_with_right_atoms(batch, mol_type, among & sound)
        if atoms.shape[1] <= MAX_ATOMS:
            xyz = batch.blocks.molecules.xyz.take(atoms, axis=0).astype(np.float32)
            out.totals.frames.append(
                _Frames(mol_type, int(among.sum()), rows.integers("frame_idx")[frames], xyz)
            )


def _trajectories(
    gathered: Gathered[_Trajectories], lengths: dict[str, int]
) -> Iterator[tuple[str, Coordinates]]:
    """Yield the coordinates of each named molecule that has exactly the given number of frames.

    A faulty frame is NaN. Only one trajectory is in memory at a time.
    """
    pieces = (one for _, part in gathered.by_part() for one in part.frames if one.mol_type in lengths)
    for mol_type, run in groupby(pieces, attrgetter("mol_type")):
        atoms = len(atomic_numbers(atoms_of(gathered.context)[mol_type]))
        xyz, rows = np.full((lengths[mol_type], atoms, 3), np.nan, np.float32), 0
        for piece in run:
            inside = (piece.indices >= 0) & (piece.indices < len(xyz))
            xyz[piece.indices[inside]] = piece.xyz[inside]
            rows += piece.rows
        if rows == len(xyz):
            yield mol_type, xyz


def _energies_to_fit(gathered: Gathered[_Trajectories], out: Recorder) -> dict[str, tuple[Place, Floats]]:
    """Return the row and the energies of each molecule that can be fitted, and account for the others."""
    waiting: dict[str, tuple[Place, Floats]] = {}
    known, molecules, too_short = atoms_of(gathered.context), 0, 0
    for part, trajectories in gathered.by_part():
        molecules += len(trajectories.energies)
        for place, energies in trajectories.energies:
            mol_type = f"{place.key}"
            atoms = len(atomic_numbers(known.get(mol_type, "")))
            if 0 < len(energies) < max(MIN_FRAMES, FRAMES_PER_FEATURE * feature_count(atoms)):
                too_short += 1
            elif atoms > MAX_ATOMS or 12 * atoms * len(energies) > MAX_BYTES:
                out.count_unexamined(
                    1, f"some molecules have over {MAX_ATOMS} atoms, or too many frames to hold"
                )
            elif not atoms or not len(energies) or not np.isfinite(energies).all() or mol_type in waiting:
                out.count_unexamined(1, "some rows lack a known molecule of their own, or finite energies")
            else:
                waiting[mol_type] = part.locate(place), energies
    if too_short:
        need = f"a fit needs {MIN_FRAMES:,} frames of a molecule, and more for over 24 atoms"
        out.skip(skipped(f"only {molecules - too_short:,} of {molecules:,} molecules can be judged: {need}"))
    return waiting


@ALIGNMENT.at_end
def check_energies_follow_the_frames(gathered: Gathered[_Trajectories], out: Recorder) -> None:
    files = gathered.context.source.configs[out.check.subject]
    out.count_unexamined(bool(files.shortfall) and not files.is_excerpt, f"{files.shortfall}")
    waiting = _energies_to_fit(gathered, out)
    lengths = {mol_type: len(energies) for mol_type, (_, energies) in waiting.items()}
    for mol_type, xyz in _trajectories(gathered, lengths) if waiting else ():
        # The fit goes ahead without a few faulty frames, which have findings of their own.
        if mol_type in waiting and (sound := np.isfinite(xyz[:, 0, 0])).mean() > 0.99:
            place, energies = waiting.pop(mol_type)
            out.count_examined(1)
            _judge(out, place, xyz if sound.all() else xyz[sound], energies[sound], np.flatnonzero(sound))
    out.count_unexamined(len(waiting), "some molecules lack a sound frame for each energy")


def _judge(
    out: Recorder, place: Place, xyz: Coordinates, energies: Floats, frames: NDArray[np.int64]
) -> None:
    """Fit one molecule's energies to its geometries, and report if they are out of step.

    `frames` has the index of each given frame in the whole trajectory.
    """
    # Without this scaling, the squares of absurd values would overflow.
    energies = energies / (np.abs(energies).max() or 1)
    energies = (energies - energies.mean()) / (energies.std() or 1)
    # Sums are rounded differently with more threads, and a report must not depend on the number of cores.
    with threadpool_limits(1):
        r_squared, predicted = predict_energies(xyz, energies)
    out.measure(f"{place.key}", fit := r_squared[0] if energies.any() else 0.0)
    errors = energies - predicted
    slips = {
        lag: found
        for lag in LAGS[1:]
        if (found := better_stretch(errors, np.roll(energies, -lag) - predicted))
    }
    # A shifted stretch counts only if some fit explains the energies. Otherwise it fits better by chance.
    if slips and max(r_squared.values()) > 0:
        lag, stretch = max(slips.items(), key=lambda slip: slip[1].gain)
        how = f"each frame fits the {'next' if lag > 0 else 'previous'} energy better than its own"
    elif fit < MIN_R_SQUARED:
        message = f"the geometries do not explain the energies: R² is {fit:.2f}, under {MIN_R_SQUARED}"
        out.report("not-aligned", message, place, value=fit, extent=xxh3_128_hexdigest(xyz.tobytes()))
        return
    elif found := better_stretch(errors, energies):
        stretch, how = found, "the geometries predict the energies worse than their mean does"
    else:
        return
    start, last = int(frames[stretch.start]), int(frames[stretch.stop - 1])
    message = f"from about frame {start:,} to {last:,}, {how}; R² is {fit:.2f} over all frames"
    out.report("not-aligned", message, place, start, value=fit, extent=xxh3_128_hexdigest(xyz.tobytes()))
