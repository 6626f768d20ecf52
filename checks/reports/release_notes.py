"""A gate's differences as Markdown sentences, which can be pasted under the Versions of the dataset card."""

import re
from collections.abc import Iterator

from checks.reports import wording
from checks.reports.outcome import ConfigDiff, Diff, FigureChange, RowChanges
from schemas.support.output import counted, printable

KEYS_SHOWN = 5
FIGURES_SHOWN = 12
LONGEST_TEXT = 500


def code_span(text: str) -> str:
    """Put text from the data into a code span, the one place where markup, links and mentions are inert."""
    text = printable(text)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}..."
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" and text else f"{fence} {text} {fence}"


def release_notes(diff: Diff) -> Iterator[str]:
    """Yield the lines of two sections: what changed, and what that means for embeddings."""
    baseline = diff.baseline + (f" at {diff.commit[:12]}" if diff.commit else "")
    yield from ("### What changed", "", f"Since {code_span(baseline)}:", "")
    for config in diff.configs:
        yield f"- **{config.config}**: {' '.join(_config_sentences(config))}"
        yield from (f"  - {_figure_sentence(change)}" for change in config.figures[:FIGURES_SHOWN])
        if others := config.figures[FIGURES_SHOWN:]:
            yield f"  - {counted(len(others), 'more figures')} changed."
    for other in diff.other_configs:
        yield f"- {code_span(other.config)}: This config was {wording.other_config_change(other)}."

    yield from ("", "### If you have embeddings of the baseline", "")
    for config in diff.configs:
        if advice := wording.embedding_advice(config):
            yield f"- **{config.config}**: {advice}."
        elif wording.holds_energies(config) and config.changed.count:
            yield f"- **{config.config}** changed: score the energy axis again."
    if any("realign" in (wording.embedding_advice(config) or "") for config in diff.configs):
        yield from ("", "`gce-eval realign` does the realigning, with the file that `gate --remap` writes.")
    yield ""


def _config_sentences(diff: ConfigDiff) -> Iterator[str]:
    if diff.state != "compared":
        states = {"identical": "Its files are unchanged.", "new": "This config is new."}
        yield states.get(diff.state, "It could not be compared.")
        return
    columns = ", ".join(f"{code_span(name)} in {count:,}" for name, count in diff.changed_columns.items())
    changed = f"changed ({columns})" if columns else "changed"
    changes = {"added": diff.added, "removed": diff.removed, changed: diff.changed, "moved": diff.moved}
    sentences = [
        f"{counted(rows.count, 'rows were', 'row was')} {verb}: {_examples(rows)}."
        for verb, rows in changes.items()
        if rows.count
    ]
    yield from sentences or ["The files were written again, with the same rows."]
    yield from (f"The schema changed: {code_span(change)}." for change in diff.schema)
    if diff.precision:
        yield f"The precision of the energies went from {diff.precision.replace('->', 'to')}."


def _examples(rows: RowChanges) -> str:
    keys = [code_span(key) for key in rows.keys[:KEYS_SHOWN]]
    return ", ".join(keys) + (f" and {rows.count - len(keys):,} more" if rows.count > len(keys) else "")


def _figure_sentence(change: FigureChange) -> str:
    what = wording.figure_in_words(change.figure, code_span)
    measure = what if change.figure in wording.MEASURES else f"number of {what}"
    return f"The {measure} went from {change.baseline:,} to {change.candidate:,}."
