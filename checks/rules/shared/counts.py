"""`<config>.counts`: measure the figures that a card file can state, and compare them with the card's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import skipped
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.engine.review import FindingKey
from checks.engine.tasks import cannot_be_decoded
from schemas.card import Figure, figure_names, paired_figures
from schemas.loading.rows import Place
from schemas.models import limits_of, model_for
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import Mask

SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE = 0.05, 0.001
"""Sizes may differ by this much, because the dataset card gives them to three or four digits."""


@dataclass
class Counts(Totals):
    """The figures that every kind has. A kind with figures of its own adds them in a subclass."""

    in_words: ClassVar[str] = "rows, conformers and files"
    """The names of the figures, as they appear in the check's claim."""
    table_columns: ClassVar[tuple[tuple[str, str], ...]] = ()
    """The figures that count the values of a column, as pairs of the field's name and the column's."""

    rows: int = 0
    conformers: int = 0
    conformers_per_row: Counter[int] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    """The figures that cannot be known because of a faulty value.

    That value has a finding of its own, and must not cause a second one here.
    """

    def count(self, batch: Batch, out: Recorder) -> None:
        """Add a batch of rows to the totals."""
        lengths = np.diff(batch.starts)
        self.rows += len(lengths)
        self.conformers += int(lengths.sum())
        self.unknown_unless(batch.rows.present(batch.traits.items), "conformers")
        if batch.traits.mol_blocks and batch.traits.count:
            self.conformers_per_row.update(lengths.tolist())

    def figures(self, rows: int) -> dict[str, Any]:
        """Return the figures by name, given the config's number of rows. A table is a mapping."""
        return {"conformers": self.conformers} | {name: getattr(self, name) for name, _ in self.table_columns}

    def blame_for(self, figure: str, stated: Figure, gathered: "Gathered[Self]") -> FindingKey | None:
        """Return a finding whose waiver would make this unknown figure hold, if there is one."""
        return None

    def unknown_unless(self, known: Mask, *figures: str) -> None:
        if not known.all():
            self.unknown.update(figures)


def counts_check(config: str, counts: type[Counts]) -> Check[Counts]:
    return Check(
        f"{config}.counts",
        claim=f"The totals are the card file's: {counts.in_words}.",
        unit="figures",
        errors={
            "differs": "The release is not the revision that the card file describes, or is a subset of it. "
            "Name its own card file with --card, or pass --card none."
        },
        warnings={"size": "The files were written again, or the card's size is stale."},
        totals=counts,
        judged_at_end=True,
        counts_lost_rows=True,
        batch_step=_count,
        end_step=check_totals_are_the_cards,
    )


def _count(batch: Batch, out: Recorder[Counts]) -> None:
    out.totals.count(batch, out)


def _sorted_table(counts: Mapping[Any, int]) -> dict[str, int]:
    return {str(name): counts[name] for name in sorted(counts)}


def measured_figures(files: ConfigFiles, counts: Counts) -> dict[str, Figure]:
    figures: dict[str, Any] = {"rows": files.rows}
    if files.is_parquet:
        figures |= {"files": len(files.files), "size_mb": sum(file.size for file in files.files) / 1e6}
    if files.rows:
        figures |= counts.figures(files.rows)
        model = model_for(files.config, files.shape)
        for name, column in counts.table_columns:
            entries = pa.array(list(figures[name]))
            if entries.null_count or (len(entries) and not model.accepts(column, entries).all()):
                del figures[name]  # The value that the model refuses has a finding of its own.
    return {
        name: _sorted_table(figures[name]) if isinstance(figures[name], Mapping) else figures[name]
        for name in figure_names(files.config, files.shape)
        if name in figures and name not in counts.unknown
    }


def check_totals_are_the_cards(gathered: Gathered[Counts], out: Recorder) -> None:
    card, totals = gathered.context.card, gathered.totals
    files = gathered.context.source.configs[out.check.subject]
    stated = card.figures.get(files.config, {})
    if not files.is_parquet:
        stated = {name: figure for name, figure in stated.items() if name not in ("files", "size_mb")}
    if not stated:
        out.skip(skipped(f"the card ({card.name}) has no figures for {files.config}"))
    if files.shortfall or totals.rows != files.rows:
        decoded = Counter({name: counts.rows for name, counts in gathered.by_file().items()})
        reasons = [cannot_be_decoded(file.name) for file in files.files if decoded[file.name] != file.rows]
        out.count_unexamined(
            len(stated), "; ".join([*reasons[:2], files.shortfall or "the totals are unknown"])
        )
        return
    measured = measured_figures(files, totals)
    out.measure("figures", measured)
    if totals.conformers_per_row:
        out.measure("conformers_per_row", _sorted_table(totals.conformers_per_row))
        out.measure("most_conformers", limits_of(files.shape)["conformers_per_row"])
    for name in (name for name in stated if name not in measured):
        blame = totals.blame_for(name, stated[name], gathered)
        out.count_unexamined(1, "faulty values leave some totals unknown", blame)
    for name, expected, found in paired_figures(stated, measured):
        out.count_examined(1)
        place = Place(files.config, key=name)
        if name == "size_mb":
            if abs(found - expected) > max(SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE * expected) + 1e-9:
                message = f"the files are {found:,.1f} MB, but the card says {expected:,.1f}"
                out.report("size", message, place, extent=(round(found, 1), expected))
        # Counts must be exact. The half allows for the rounding of a percentage.
        elif abs(found - expected) > 0.5:
            message = f"{name} is {round(found, 1):,}, but the card says {expected:,}"
            out.report("differs", message, place, extent=(round(found, 1), expected))
