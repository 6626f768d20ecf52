"""The checks named `revision.*`, which judge a candidate against its baseline."""

from collections.abc import Iterator

from checks.comparing.comparison import Comparison, Matched, schema_changes
from checks.engine.check import Check
from checks.engine.claim import RELEASE_SUBJECTS, lacking, skipped
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from schemas.loading.rows import Place
from threedcs_common.output import counted

NO_BASELINE = skipped("no baseline was named (gate --baseline)")

COMPATIBLE = Check(
    "revision.compatible",
    unit="rows",
    claim="The schema is the baseline's, and every conformer keeps its place in the flat order.",
    errors={
        "row-added": "Embeddings of the baseline lack this row.",
        "row-removed": "Embeddings of the baseline have surplus rows.",
        "row-moved": "Embeddings of the baseline would be given to other molecules.",
        "conformer-count": "Embeddings of the baseline would be shifted from this row on.",
        "conformer-moved": "Embeddings of the baseline would be given to other conformers.",
        "schema-changed": "Code that reads the baseline may break.",
    },
    warnings={
        "schema-repaired": "The baseline departed from the card, and the candidate does not.",
        "column-added": "The card file declares a column that the baseline does not have.",
        "new-config": "The baseline does not have this config.",
    },
    unless=lambda context, _: None if context.has_baseline else NO_BASELINE,
)
REGRESSIONS = Check(
    "revision.regressions",
    claim="No row has a warning that the baseline does not have.",
    unit="rows",
    errors={
        "new-warning": "The step that made this revision harmed a row, or added one that nobody reviewed."
    },
    unless=lambda context, _: None if context.gating else NO_BASELINE,
)


def _count_rows(comparison: Comparison, out: Recorder) -> None:
    if comparison.config:
        rows = comparison.candidate.plan.context.source.configs[comparison.config].rows
        if comparison.obstacle:
            out.count_unexamined(max(rows, 1), comparison.obstacle)
        else:
            out.count_examined(rows)


@COMPATIBLE.on_comparison
def check_embeddings_still_line_up(comparison: Comparison, out: Recorder) -> None:
    """Report the changes that misalign embeddings. Those that the user allows only warn."""
    _count_rows(comparison, out)
    if comparison.state == "new":
        place = Place(comparison.config, key=comparison.config)
        out.report("new-config", "the baseline does not have this config", place)
    for code, message, place, extent in _breaking_changes(comparison.matched) if comparison.matched else ():
        out.report(
            code, message, place, level="warning" if code in comparison.allowed else None, extent=extent
        )


def _breaking_changes(matched: Matched) -> Iterator[tuple[str, str, Place, object]]:
    """Yield the code, the message, the place and the extent of each change."""
    ours, theirs, rows, conformers = matched
    config, place_of = ours.files.config, ours.index.place
    for column, message, code in schema_changes(ours.files, theirs.files):
        yield code, message, Place(config, key=column), None
    for row in map(int, rows.added):
        yield "row-added", "the baseline does not have this row", place_of(row), None
    for row in map(int, rows.removed):
        yield (
            "row-removed",
            f"row {row} of the baseline is gone",
            Place(config, key=theirs.index.key(row)),
            None,
        )
    for row in map(int, rows.moved):
        yield (
            "row-moved",
            f"it was row {rows.match[row]} of the baseline",
            place_of(row),
            row - rows.match[row],
        )
    for row in map(int, rows.resized):
        now, before = ours.lengths[row], theirs.lengths[rows.match[row]]
        message = f"it has {now:,} {ours.index.model.traits().item_name}, but {before:,} in the baseline"
        yield "conformer-count", message, place_of(row), before
    for row in map(int, conformers.reshuffled):
        message = "it holds a conformer that the baseline has in another place, perhaps turned or shifted"
        yield "conformer-moved", message, place_of(row), None


@REGRESSIONS.on_comparison
def check_no_warning_is_new(comparison: Comparison, out: Recorder) -> None:
    """Report each warning of the config's own checks that is neither in the baseline nor waived."""
    _count_rows(comparison, out)
    for new, _ in comparison.findings if comparison.state in ("compared", "new") else ():
        for check, found in () if new.are_errors else new.among.marked(new.marks & ~new.among.are_waived()):
            if check.startswith(f"{comparison.config}."):
                message = (
                    f"the baseline does not have this warning of {check}: {found.message} [{found.code}]"
                )
                out.report("new-warning", message, found.place, found.conformer, value=found.value)


@REGRESSIONS.at_end
def check_warnings_have_a_baseline(gathered: Gathered, out: Recorder) -> None:
    """Without a baseline, any warning of a row may be new, and so it blocks the release."""
    if gathered.context.has_baseline:
        return
    of_configs = (
        one for name, one in gathered.tallies.items() if name.partition(".")[0] not in RELEASE_SUBJECTS
    )
    warnings = sum(
        counts.total()
        for tally in of_configs
        for cause, counts in tally.findings.counts.items()
        if cause.kind == "warning" and tally.findings.rows_with(cause).total()
    )
    advice = "name a --baseline, review and `waive` them, or pass --skip revision.regressions"
    unreviewed = lacking(f"the rows have {counted(warnings, 'warnings')} that may be new; {advice}")
    out.skip(unreviewed if warnings else NO_BASELINE)
