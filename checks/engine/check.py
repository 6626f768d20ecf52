"""A check consists of a claim and of the steps that test it.

Each `on_*` decorator takes a step of one input type, so mypy refuses a step that expects another.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from checks.engine.batch import Batch, ValidatedRows
from checks.engine.claim import Claim, WhyNotRun
from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.recorder import Recorder, Totals, TotalsT
from checks.engine.row_digests import RowDigests
from schemas.loading.parts import Lost

Input = TypeVar("Input")
Step = Callable[[Input, Recorder[TotalsT]], None]


@dataclass(eq=False)
class Check(Claim, Generic[TotalsT]):
    totals: Callable[[], TotalsT] = Totals  # type: ignore[assignment]
    """Creates the object in which each task adds up what the step at the end needs."""
    unless: Callable[[Context, str], WhyNotRun | None] | None = None
    """Takes the context and the check's config, and returns the reason not to run the check, or None."""
    judged_at_end: bool = False
    """Whether the tasks only gather totals, so that no single task can pass or fail."""

    release_step: Step[Context, TotalsT] | None = None
    batch_step: Step[Batch, TotalsT] | None = None
    damage_step: Step[Lost, TotalsT] | None = None
    rows_step: Step[ValidatedRows, TotalsT] | None = None
    index_step: Step[ValidatedRows, TotalsT] | None = None
    end_step: Step[Context, TotalsT] | None = None
    identity_step: Step[Identity, TotalsT] | None = None

    def on_release(self, step: Step[Context, TotalsT]) -> Step[Context, TotalsT]:
        """Register a step that is called once for the whole release."""
        self.release_step = step
        return step

    def on_batch(self, step: Step[Batch, TotalsT]) -> Step[Batch, TotalsT]:
        """Register a step that is called for every few megabytes of rows, with their MolBlocks."""
        self.batch_step = step
        return step

    def on_damage(self, step: Step[Lost, TotalsT]) -> Step[Lost, TotalsT]:
        """Register a step that is called for rows that cannot be decoded.

        A check without such a step counts those rows as unexamined.
        """
        self.damage_step = step
        return step

    def at_end(self, step: Step[Context, TotalsT]) -> Step[Context, TotalsT]:
        """Register a step that is called once, when the recorder holds the totals of all tasks."""
        self.end_step = step
        return step

    def on_identity(self, step: Step[Identity, TotalsT]) -> Step[Identity, TotalsT]:
        """Register a step that is called once, at the end, and may ask for the digests of files and rows."""
        self.identity_step, self.judged_at_end = step, True
        return step

    def for_config(self, config: str) -> Self:
        """Return a copy of a kind's check that runs on this config, and is reported under its name."""
        return replace(self, id=f"{config}.{self.name}")

    def recorder(self, context: Context, row_digests: RowDigests) -> Recorder[TotalsT]:
        return Recorder(self, self.totals(), context, row_digests)
