"""The checks that report the pandera rules of `schemas`. The rules themselves are written there."""

import numpy as np

from checks.context import Context
from checks.declaration import Stage, check, step
from checks.subjects import Columns
from checks.tally import Tally
from schemas.configs import CONFIGS
from schemas.loading.rows import Place


def report_broken_rules(columns: Columns, out: Tally, *, count: bool = True) -> None:
    rows = columns.rows
    unjudged = np.zeros(len(rows), np.bool_)
    for rule, judgement in columns.judgements.items():
        if rule.check == out.id:
            for row in map(int, np.flatnonzero(judgement.broken)):
                code, message, conformer = judgement.explain(row)
                out.report(code, message, rows.place(row), conformer)
            if judgement.unjudged is not None:
                unjudged |= judgement.unjudged
    if count:
        out.examine(np.count_nonzero(~unjudged))
        out.miss(
            np.count_nonzero(unjudged),
            "some rows lack a valid value that it needs, or follow such a row or a gap",
        )


SCHEMA_CLAIMS = {
    "chirality": "`n_conformers` is 1 to 20, and `en_id` '0' to '4'",
    "rotation": "`n_conformers` is 1 to 20, `shard` 0 to 15, and `torsion_deg` -180 to 180",
    "traj_frames": "`mol_type` is one of the ten rMD17 molecules",
    "traj_energies": "`mol_type` is one of the ten rMD17 molecules",
}
for config in CONFIGS:
    check(
        f"{config}.schema",
        Stage.ROWS,
        unit="rows",
        claim=f"The columns and types are the card's, nothing is null or NaN, {SCHEMA_CLAIMS[config]}.",
        errors={
            "missing-column": "A column was dropped or renamed.",
            "repeated-column": "A join kept both sides' columns.",
            "extra-column": "A tool added a column, as pandas does for its index.",
            "wrong-width": "The rows passed through a tool with other default types.",
            "wrong-type": "A column was parsed or serialised on the way.",
            "no-rows": "A filter removed everything, or the writer stopped early.",
            "null": "A value was lost, as in a failed join or conversion.",
            "not-finite": "A calculation failed.",
            "out-of-range": "The value is in another unit or convention, or is a placeholder.",
            "unknown-value": "A name is misspelt, or the release has grown beyond the card.",
        },
    )(report_broken_rules)


@step([f"{config}.schema" for config in CONFIGS], Stage.RELEASE)
def check_types_are_the_cards(context: Context, out: Tally) -> None:
    files = context.source.configs[f"{out.check.config}"]
    for file in files.files:
        for fault in file.type_faults:
            out.report(fault.code, fault.message, Place(files.config, file.name, key=fault.column))
    if not files.rows and not files.shortfall:
        out.report("no-rows", "it has no rows", Place(files.config))


DUPLICATE = {"duplicate": "A row was appended twice, or two rows were given one name."}
LENGTH_MISMATCH = {"length-mismatch": "A list was filtered or extended, and its count was not updated."}
NOT_RUNNING_SUM = {
    "not-running-sum": "Rows were dropped, added or reordered after the offsets were computed."
}
SPLIT_RUN = {"split-run": "Rows were shuffled or sorted, or files were joined in another order."}

check(
    "chirality.key",
    Stage.CONFIG,
    unit="rows",
    claim="Keys are unique, read `<mol_id>::en<en_id>_<stereo>`, and agree with `mol_id` and `en_id`.",
    errors={
        "malformed": "The key was built by other code, or edited.",
        "disagrees": "A column was changed or reordered without the keys.",
        "repeated-atom": "Two lists of centres were joined.",
        **DUPLICATE,
        "duplicate-pair": "Two stereoisomers of a parent were given one index.",
    },
)(report_broken_rules)
check(
    "chirality.lengths",
    Stage.ROWS,
    unit="rows",
    claim="`n_conformers` is the length of `mol_blocks`.",
    errors=LENGTH_MISMATCH,
)(report_broken_rules)
check(
    "chirality.offsets",
    Stage.CONFIG,
    unit="rows",
    claim="`offset` is the sum of `n_conformers` over all earlier rows.",
    errors=NOT_RUNNING_SUM,
)(report_broken_rules)
check(
    "rotation.key",
    Stage.CONFIG,
    unit="rows",
    claim="Keys are unique and not blank.",
    errors={**DUPLICATE, "blank": "A missing name was filled with an empty one."},
    warnings={"unusual": "The key was built by other code, or edited."},
)(report_broken_rules)
check(
    "rotation.lengths",
    Stage.ROWS,
    unit="rows",
    claim="`n_conformers` is the length of `mol_blocks` and of `torsion_deg`.",
    errors=LENGTH_MISMATCH,
)(report_broken_rules)
check(
    "rotation.shards",
    Stage.CONFIG,
    unit="rows",
    claim="Each shard is one run of rows; the shards may come in any order.",
    errors=SPLIT_RUN,
)(report_broken_rules)
check(
    "rotation.offsets",
    Stage.CONFIG,
    unit="rows",
    claim="`offset` is the sum of `n_conformers` over the earlier rows of the same shard, across files.",
    errors={**NOT_RUNNING_SUM, "global-offsets": "The offsets were computed again over the whole config."},
)(report_broken_rules)
check(
    "traj_frames.order",
    Stage.CONFIG,
    unit="rows",
    claim="Each molecule is one run of rows, with `frame_idx` counting from 0.",
    errors={**SPLIT_RUN, "out-of-order": "Frames were dropped, repeated or reordered."},
)(report_broken_rules)
check(
    "traj_energies.lengths",
    Stage.ROWS,
    unit="rows",
    claim="Each molecule has one row, and `n_frames` is the length of `energies`.",
    errors={**LENGTH_MISMATCH, **DUPLICATE},
)(report_broken_rules)
check(
    "traj_energies.float64",
    Stage.ROWS,
    unit="rows",
    claim="The energies have float64 precision: at most 1% survive a float32 round trip, and half or "
    "more are distinct.",
    errors={
        "float32-values": "This is revision 40c6cfa or earlier, or current data that other code cast "
        "to float32. Get the current revision; `3dcs-check cache` finds stale copies.",
        "few-distinct": "The energies were rounded, or cast to float32 and then shifted or converted.",
    },
)(report_broken_rules)


@step(["traj_energies.lengths"], Stage.CONFIG)
def report_repeated_molecules(columns: Columns, out: Tally) -> None:
    report_broken_rules(columns, out, count=False)  # The parts have counted these rows.
