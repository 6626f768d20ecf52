"""`<config>.counts`: measure the figures that a card file states, and compare."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import skipped
from checks.engine.context import Context
from checks.engine.recorder import Recorder, Totals
from schemas.card import FIGURES, Figure, paired_figures
from schemas.loading.rows import Place
from schemas.model.columns import Mask
from schemas.models import limits_of, model_for
from schemas.sources.source import ConfigFiles

SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE = 0.05, 0.001
"""The card gives sizes to three or four digits."""


@dataclass
class Counts(Totals):
    conformers: int = 0
    conformers_per_row: Counter[int] = field(default_factory=Counter)
    rows_per_parent: Counter[str] = field(default_factory=Counter)
    achiral: int = 0
    rows_per_shard: Counter[int] = field(default_factory=Counter)
    blocks_with_hydrogen: int = 0
    frames_per_molecule: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    """Figures that a faulty value spoils. It has its own finding, and must not also turn them wrong."""

    def unknown_unless(self, known: Mask, *figures: str) -> None:
        self.unknown.update(() if known.all() else figures)


def counts_check(
    config: str, figures: str, count_own: Callable[[Batch, Recorder[Counts]], None]
) -> Check[Counts]:
    """`count_own` adds up the figures that only this config has."""
    return Check(
        f"{config}.counts",
        claim=f"The totals are the card file's: {figures}.",
        unit="figures",
        errors={
            "differs": "The release is not the revision that the card file describes, or is a subset of it. "
            "Name its own card file with --card, or pass --card none."
        },
        warnings={"size": "The files were written again, or the card's size is stale."},
        totals=Counts,
        judged_at_end=True,
        batch_step=partial(_count, count_own),
        end_step=check_totals_are_the_cards,
    )


def _count(count_own: Callable[[Batch, Recorder[Counts]], None], batch: Batch, out: Recorder[Counts]) -> None:
    lengths = np.diff(batch.starts)
    out.totals.conformers += int(lengths.sum())
    out.totals.unknown_unless(
        batch.rows.present(batch.traits.items), "conformers", "single_conformer_percent"
    )
    if batch.traits.mol_blocks and batch.traits.count:
        out.totals.conformers_per_row.update(lengths.tolist())
    count_own(batch, out)


def _sorted_table(counts: Mapping[Any, int]) -> dict[str, int]:
    return {str(name): counts[name] for name in sorted(counts)}


def _measured(files: ConfigFiles, counts: Counts) -> dict[str, Figure]:
    figures: dict[str, Any] = {"rows": files.rows}
    if files.is_parquet:
        figures |= {"files": len(files.files), "size_mb": sum(file.size for file in files.files) / 1e6}
    if files.rows:
        figures |= vars(counts) | {
            "parents": len(counts.rows_per_parent),
            "stereoisomers_per_parent": Counter(counts.rows_per_parent.values()),
            "single_conformer_percent": 100 * counts.conformers_per_row[1] / files.rows,
        }
    model, unknown = model_for(files.config, files.shape), set(counts.unknown)
    for name, column in (("rows_per_shard", "shard"), ("frames_per_molecule", "mol_type")):
        if (entries := list(figures.get(name, ()))) and (
            None in entries or not model.accepts(column, pa.array(entries)).all()
        ):
            unknown.add(name)
    known = (name for name in FIGURES[files.config] if name in figures and name not in unknown)
    return {
        name: _sorted_table(value) if isinstance(value := figures[name], Mapping) else value for name in known
    }


def check_totals_are_the_cards(context: Context, out: Recorder[Counts]) -> None:
    files = context.source.configs[out.check.subject]
    stated = context.card.figures.get(files.config, {})
    if not files.is_parquet:
        stated = {name: figure for name, figure in stated.items() if name not in ("files", "size_mb")}
    if not stated:
        out.why_not_run = skipped(f"the card ({context.card.name}) has no figures for {files.config}")
    if out.unexamined or files.shortfall:
        # So far it counted rows; its unit is figures, and no total can be known.
        out.unexamined = 0
        out.count_unexamined(len(stated), files.shortfall or "the totals are unknown")
        return
    measured = _measured(files, out.totals)
    out.measurements["figures"] = measured
    if out.totals.conformers_per_row:
        out.measurements["conformers_per_row"] = _sorted_table(out.totals.conformers_per_row)
        out.measurements["most_conformers"] = limits_of(files.shape)["conformers_per_row"]
    out.count_unexamined(len(set(stated) - set(measured)), "faulty values leave some totals unknown")
    for name, expected, found in paired_figures(stated, measured):
        out.count_examined(1)
        place = Place(files.config, key=name)
        if name == "size_mb":
            if abs(found - expected) > max(SIZE_ROUNDING_MB, SIZE_ROUNDING_SHARE * expected) + 1e-9:
                out.report("size", f"the files are {found:,.1f} MB, but the card says {expected:,.1f}", place)
        elif abs(found - expected) > 0.5:  # Exact for counts; for a percentage, its rounding.
            out.report("differs", f"{name} is {round(found, 1):,}, but the card says {expected:,}", place)
