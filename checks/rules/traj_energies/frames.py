"""`traj_energies.frames`: the energies and the frames have the same molecules and the same counts."""

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.plan import why_absent
from checks.engine.recorder import Recorder
from schemas.loading.parts import read_index
from schemas.loading.rows import Place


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
