"""The checks named `revision.*`. They have no step here, because a gate judges them from two audits."""

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context


def without_baseline(context: Context, _: str) -> WhyNotRun | None:
    return None if context.has_baseline else skipped("no baseline was named (gate --baseline)")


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
    unless=without_baseline,
)
REGRESSIONS = Check(
    "revision.regressions",
    claim="No row has a warning that the baseline does not have.",
    unit="rows",
    errors={
        "new-warning": "The step that made this revision harmed a row, or added one that nobody reviewed."
    },
    unless=without_baseline,
)
