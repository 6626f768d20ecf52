"""`traj_energies.frames` and `traj_energies.alignment`: each frame has an energy, and it is its own.

Neither check needs a reference.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from xxhash import xxh3_128_hexdigest

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.plan import why_absent
from checks.engine.recorder import Recorder
from checks.rules.shared.geometry import RELAXED
from checks.rules.shared.trajectories import atoms_of, energies_of, frames_with_right_atoms, molecules_in
from molblocks.blocks import Floats
from molblocks.elements import atomic_numbers
from molblocks.energy_fit import LAGS, better_stretch, feature_count, predict_energies
from molblocks.geometry import have_sound_bonds, with_guessed_bonds
from schemas.loading.parts import decodable_rows, read_index
from schemas.loading.rows import Place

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
)


@FRAMES.on_release
def check_each_frame_has_an_energy(context: Context, out: Recorder) -> None:
    configs, own_name = context.source.configs, out.check.subject
    frames_name = frames_config(context, own_name)
    energies, lost = read_index(configs[own_name])
    frames, lost_frames = read_index(configs[frames_name])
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


ALIGNMENT = Check(
    "traj_energies.alignment",
    claim="The energies follow the geometries: a cross-validated fit on the atoms' distances has R² of 0.5 "
    "or more, and no stretch fits better one frame off.",
    unit="molecules",
    errors={
        "not-aligned": "Frames or energies were dropped, shifted, sorted or reversed apart from each other."
    },
    unless=without_frames,
)


def _trajectories(
    context: Context, config: str, lengths: dict[str, int]
) -> Iterator[tuple[str, Coordinates]]:
    """Yield the coordinates of each named molecule that has exactly the given number of frames.

    A faulty frame is NaN. Only one trajectory is in memory at a time.
    """

    def pieces() -> Iterator[tuple[str, Batch, NDArray[np.bool_]]]:
        for batch in (Batch(context, rows) for rows in decodable_rows(context.source.configs[config])):
            yield from ((name, batch, among) for name, among in molecules_in(batch) if name in lengths)

    for mol_type, run in groupby(pieces(), lambda piece: piece[0]):
        xyz = np.full(
            (lengths[mol_type], len(atomic_numbers(atoms_of(context)[mol_type])), 3), np.nan, np.float32
        )
        frames = 0
        for _, batch, among in run:
            # One torn or rescaled frame would ruin the fit, and `traj_frames.geometry` names it.
            whole = have_sound_bonds(with_guessed_bonds(batch.blocks.molecules), RELAXED)
            rows, atoms = frames_with_right_atoms(
                batch, mol_type, among & whole & batch.rows.present("frame_idx")
            )
            indices = batch.rows.integers("frame_idx")[rows]
            inside = (indices >= 0) & (indices < len(xyz))
            xyz[indices[inside]] = batch.blocks.molecules.xyz.take(atoms[inside], axis=0)
            frames += int(among.sum())
        if frames == len(xyz):
            yield mol_type, xyz


@ALIGNMENT.on_release
def check_energies_follow_the_frames(context: Context, out: Recorder) -> None:
    waiting: dict[str, tuple[Place, Floats]] = {}
    for rows in decodable_rows(context.source.configs[out.check.subject]):
        for row, mol_type in enumerate(rows.column("mol_type").to_pylist()):
            energies, atoms = energies_of(rows, row), len(atomic_numbers(atoms_of(context).get(mol_type, "")))
            if 0 < len(energies) < max(MIN_FRAMES, FRAMES_PER_FEATURE * feature_count(atoms)):
                out.why_not_run = skipped(
                    f"a fit needs {MIN_FRAMES:,} frames of a molecule, and more for over 24 atoms"
                )
            elif atoms > MAX_ATOMS or 12 * atoms * len(energies) > MAX_BYTES:
                out.count_unexamined(
                    1, f"some molecules have over {MAX_ATOMS} atoms, or too many frames to hold"
                )
            elif not atoms or not len(energies) or not np.isfinite(energies).all() or mol_type in waiting:
                out.count_unexamined(1, "some rows lack a known molecule of their own, or finite energies")
            else:
                waiting[mol_type] = rows.place(row), energies
    lengths = {mol_type: len(energies) for mol_type, (_, energies) in waiting.items()}
    for mol_type, xyz in (
        _trajectories(context, frames_config(context, out.check.subject), lengths) if waiting else ()
    ):
        # A few faulty frames have findings of their own, and need not cost the fit.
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
    with threadpool_limits(1):  # Threads round sums differently, and a report must not depend on the cores.
        r_squared, predicted = predict_energies(xyz, energies)
    fit = out.measurements[f"{place.key}"] = r_squared[0] if energies.any() else 0.0
    errors = energies - predicted
    slips = {
        lag: found
        for lag in LAGS[1:]
        if (found := better_stretch(errors, np.roll(energies, -lag) - predicted))
    }
    # A fit that has learnt nothing makes any stretch look better by chance.
    if slips and max(r_squared.values()) > 0:
        lag, stretch = max(slips.items(), key=lambda slip: slip[1].gain)
        how = f"each frame fits the {'next' if lag > 0 else 'previous'} energy better than its own"
    elif fit < MIN_R_SQUARED:
        message = f"the geometries do not explain the energies: R² is {fit:.2f}, under {MIN_R_SQUARED}"
        return out.report("not-aligned", message, place, value=fit, extent=xxh3_128_hexdigest(xyz.tobytes()))
    elif found := better_stretch(errors, energies):
        stretch, how = found, "the geometries predict the energies worse than their mean does"
    else:
        return None
    start, last = int(frames[stretch.start]), int(frames[stretch.stop - 1])
    message = f"from about frame {start:,} to {last:,}, {how}; R² is {fit:.2f} over all frames"
    return out.report(
        "not-aligned", message, place, start, value=fit, extent=xxh3_128_hexdigest(xyz.tobytes())
    )
