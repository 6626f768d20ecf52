"""A check consists of a claim and of the steps that test it.

Most checks have a step on each batch of rows, and some have a step at the end. Each decorator takes a step of
one input type, so mypy refuses a step that expects another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from checks.engine.batch import Batch, ValidatedRows
from checks.engine.claim import Claim, WhyNotRun
from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals, TotalsT
from checks.engine.review import Reviewer
from schemas.loading.parts import Lost

if TYPE_CHECKING:
    from checks.comparing.comparison import Comparison

Input = TypeVar("Input")
Step = Callable[[Input, Recorder[TotalsT]], None]


@dataclass(eq=False)
class Check(Claim, Generic[TotalsT]):
    totals: Callable[[], TotalsT] = Totals  # type: ignore[assignment]
    """Creates the object in which each task gathers what the step at the end needs."""
    unless: Callable[[Context, str], WhyNotRun | None] | None = None
    """Takes the context and the check's config, and returns the reason not to run the check, or None."""
    needs: Callable[[Context, str], Needs] | None = None
    """Takes the same, and returns what has to be taken from the files for the step at the end."""
    judged_at_end: bool = False
    """Whether the tasks only gather totals, so that no single task can pass or fail."""
    counts_lost_rows: bool = False
    """Whether the step at the end accounts for missing and unreadable rows. If not, the engine does."""

    batch_step: Step[Batch, TotalsT] | None = None
    end_step: Step[Gathered[TotalsT]] | None = None
    release_step: Step[Context] | None = None
    comparison_step: "Step[Comparison] | None" = None

    rows_step: Step[ValidatedRows] | None = None
    index_step: Step[ValidatedRows] | None = None
    """These two are for the checks that are derived from a model."""
    damage_step: Step[Lost] | None = None
    """This is for `files.readable`, and is called for rows that cannot be decoded."""

    def on_batch(self, step: Step[Batch, TotalsT]) -> Step[Batch, TotalsT]:
        """Register a step that is called for every few megabytes of rows, with their MolBlocks."""
        self.batch_step = step
        return step

    def at_end(self, step: Step[Gathered[TotalsT]]) -> Step[Gathered[TotalsT]]:
        """Register a step that is called once, when all rows that the check needs have been read."""
        self.end_step = step
        return step

    def on_release(self, step: Step[Context]) -> Step[Context]:
        """Register a step that is called once before any row is read. It knows the footers and the README."""
        self.release_step = step
        return step

    def on_comparison(self, step: "Step[Comparison]") -> "Step[Comparison]":
        """Register a step that a gate calls for each config, and once for the rest of the release."""
        self.comparison_step = step
        return step

    def for_config(self, config: str) -> Self:
        """Return a copy of a kind's check that runs on this config, and is reported under its name."""
        return replace(self, id=f"{config}.{self.name}")

    def needs_in(self, context: Context) -> Needs:
        return self.needs(context, self.subject) if self.needs else Needs()

    def recorder(self, context: Context, reviewer: Reviewer) -> Recorder[TotalsT]:
        return Recorder(self, self.totals(), context.card.shape, reviewer)
