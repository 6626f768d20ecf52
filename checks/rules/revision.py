"""The checks named `revision.*`, which judge a candidate against its baseline."""

from collections.abc import Iterator

from checks.comparing.comparison import Comparison, schema_changes
from checks.comparing.conformers import Matched
from checks.engine.check import Check
from checks.engine.claim import lacking, skipped
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from schemas.loading.rows import Place
from threedcs_common.output import counted

NO_BASELINE = skipped("no baseline was named (gate --baseline)")
BLOCK_BY_THEMSELVES = ("unknown-file", "not-read", "not-modelled")
"""These warnings are about what was not examined, which stops a gate as `incomplete` and not as a fault."""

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
    claim="No conformer, row or file has a warning that the baseline does not have.",
    unit="rows",
    errors={
        "new-warning": "The step that made this revision harmed the data, or added some that nobody reviewed."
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
    """Report each warning that is neither excused by the baseline nor waived."""
    _count_rows(comparison, out)
    for new, _ in () if comparison.obstacle else comparison.findings:
        for check, found in () if new.are_errors else new.among.marked(new.marks & ~new.among.are_waived()):
            if found.code not in BLOCK_BY_THEMSELVES:
                message = (
                    f"the baseline does not have this warning of {check}: {found.message} [{found.code}]"
                )
                out.report("new-warning", message, found.place, found.conformer, value=found.value)


@REGRESSIONS.at_end
def check_warnings_have_a_baseline(gathered: Gathered, out: Recorder) -> None:
    """Without a baseline, any warning may be new, and so it blocks the release."""
    if gathered.context.has_baseline:
        return
    warnings = sum(tally.findings.total("warning") for tally in gathered.tallies.values())
    advice = "name a --baseline, review and `waive` them, or pass --skip revision.regressions"
    unreviewed = lacking(f"the revision has {counted(warnings, 'warnings')} that may be new; {advice}")
    out.skip(unreviewed if warnings else NO_BASELINE)
