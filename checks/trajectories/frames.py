"""`traj_energies.frames`: the two configs against each other."""

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, lacking, skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder
from schemas.loading.parts import read_index
from schemas.loading.rows import Place


def without_frames(context: Context) -> WhyNotRun | None:
    if "traj_frames" not in context.configs:
        return skipped("traj_frames was left out by --config")
    frames = context.source.configs.get("traj_frames")
    reason = frames.shortfall if frames else "the source has no traj_frames"
    return lacking(reason) if reason else None


FRAMES = Check(
    "traj_energies.frames",
    unit="molecules",
    claim="`traj_energies` has the molecules and frame counts of `traj_frames`.",
    errors={
        "count-differs": "Frames were dropped from, or added to, one of the two configs.",
        "no-frames": "A molecule was dropped from `traj_frames`.",
        "no-energies": "A molecule was dropped from `traj_energies`.",
    },
    unless=without_frames,
)


@FRAMES.on_release
def check_each_frame_has_an_energy(context: Context, out: Recorder) -> None:
    configs = context.source.configs
    (energies, lost), (frames, lost_frames) = (
        read_index(configs["traj_energies"]),
        read_index(configs["traj_frames"]),
    )
    named = all(rows.model.accepts("mol_type", rows.column("mol_type")).all() for rows in (energies, frames))
    if lost or lost_frames or configs["traj_energies"].shortfall or not named:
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
            out.report("no-frames", f"traj_frames has no rows of {mol_type}", energies.place(row))
        elif counts[mol_type] != stated:
            message = f"n_frames is {stated:,}, but traj_frames has {counts[mol_type]:,} rows of {mol_type}"
            out.report("count-differs", message, energies.place(row))
    for mol_type in (mol_type for mol_type in counts if mol_type not in molecules):
        out.count_examined(1)
        message = f"traj_frames has {counts[mol_type]:,} rows of {mol_type}, but traj_energies has none"
        out.report("no-energies", message, Place("traj_energies", key=mol_type))
